"""Made-up outputs of a backbone, with the classes showing in the one that a test names."""

import numpy as np

from training.heads.data import FeatureSet
from training.tasks import TASKS

PLACES, WIDTH = 16, 12


def made_up(shown_in, count=240, relatives=1, task="single-label", seed=0):
    """In the patches, a class other than the first shows at the place `row % PLACES`."""
    rng, objects = np.random.default_rng(seed), count // relatives
    if task == "multi-label":
        labels = (rng.random((objects, 3)) < 0.3).astype(np.int8)
    else:
        labels = rng.choice(3, objects, p=[0.5, 0.25, 0.25])
    signal = TASKS[task].targets(labels, 3) @ np.eye(3, WIDTH)
    outputs = {name: rng.normal(size=(objects, WIDTH)) for name in ("embedding", "features")}
    patches = rng.normal(size=(objects, PLACES, WIDTH))
    for name in set(shown_in) - {"patches"}:
        outputs[name] += 3 * signal
    if "patches" in shown_in:
        signal[:, 0] *= task == "multi-label"
        patches[np.arange(objects), np.arange(objects) % PLACES] += 6 * signal
    families, train = np.arange(count) % objects, count * 4 // 5
    vectors = {name: tuple(np.split(v[families].astype(np.float32), [train])) for name, v in outputs.items()}
    return FeatureSet(
        TASKS[task],
        3,
        labels[families],
        families,
        vectors,
        dict(enumerate(patches[families].astype(np.float16))),
    )


def of_embeddings(train, validation=None, task="single-label"):
    """Each split is its embeddings and their labels."""
    embeddings, labels = zip(train, validation or train, strict=True)
    labels = np.concatenate(labels)
    classes = len(TASKS[task].classes_present(labels))
    return FeatureSet(TASKS[task], classes, labels, np.arange(len(labels)), {"embedding": embeddings}, {})
