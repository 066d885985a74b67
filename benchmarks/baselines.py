"""What a competent user would write instead of nestling. Each prints its figures as JSON.

python -m benchmarks.baselines NAME ARGUMENT...
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from nestling.core.models.backbones import DEFAULT_CONFIG
from nestling.serving.images import decode, normalise, prepare, resize
from nestling.serving.sessions import cores, open_session
from training.backbones.prepared import preprocessing_for

Figures = dict[str, Any]
PREPROCESSING = preprocessing_for(DEFAULT_CONFIG)


def _dataset(splits_file: str) -> tuple[list[Path], Any, Any]:
    """The same split as nestling's run, so that accuracies compare."""
    splits = json.loads(Path(splits_file).read_text())
    files = [Path(name) for name in splits]
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return files, labels, np.array(list(splits.values()))


def bare(graph: str, splits_file: str) -> Figures:
    """The backbone in fp32 on ONNX Runtime, one single-thread stream a core, and then scikit-learn."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    files, labels, split = _dataset(splits_file)
    session = open_session(Path(graph))

    def embed(file: Path) -> Any:
        return session.run(None, {"image": prepare(file.read_bytes(), PREPROCESSING)[None]})[0][0]

    with ThreadPoolExecutor(cores()) as pool:
        features = np.stack(list(pool.map(embed, files)))
    train, validation = ((features[split == name], labels[split == name]) for name in ("train", "validation"))
    models = [make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000)) for c in (0.01, 0.1, 1)]
    model = max((model.fit(*train) for model in models), key=lambda model: model.score(*validation))
    return {"accuracy": model.score(features[split == "test"], labels[split == "test"])}


def _keras_model(name: str, classes: int, *, trainable: bool) -> Any:
    import keras

    from training.backbones.export import load_backbone
    from training.backbones.weights import locate

    backbone = load_backbone(name, locate(name, None)[0], PREPROCESSING.size)
    if trainable:
        backbone.unfreeze(len(backbone.blocks))
    image = keras.Input((3, PREPROCESSING.size, PREPROCESSING.size))
    return keras.Model(image, keras.layers.Dense(classes)(backbone(image)))


def finetune(splits_file: str) -> Figures:
    """All of ResNet-18 for ten epochs with `model.fit`, keeping the epoch that is best on validation."""
    import keras

    keras.utils.set_random_seed(0)
    files, labels, split = _dataset(splits_file)
    pixels = np.stack(
        [resize(decode(file.read_bytes(), PREPROCESSING.size), PREPROCESSING) for file in files]
    )
    parts = {
        name: (normalise(pixels[split == name], PREPROCESSING), labels[split == name]) for name in set(split)
    }
    model = _keras_model("resnet18", int(labels.max()) + 1, trainable=True)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-4), loss, metrics=["accuracy"])
    best = keras.callbacks.EarlyStopping("val_accuracy", patience=10, restore_best_weights=True)
    model.fit(*parts["train"], validation_data=parts["validation"], epochs=10, callbacks=[best], verbose=0)
    return {"accuracy": model.evaluate(*parts["test"], verbose=0)[1]}


def saved_model(*photos: str) -> Figures:
    """Seconds for each photo through the Keras SavedModel in this process, decoding included."""
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        _keras_model("dinov2-small", 20, trainable=False).export(folder, verbose=False)
        model, seconds = tf.saved_model.load(folder), []
        for data in (Path(photo).read_bytes() for photo in photos):
            began = time.perf_counter()
            model.serve(prepare(data, PREPROCESSING)[None]).numpy()
            seconds.append(time.perf_counter() - began)
    return {"seconds": seconds}


def throughput(graph: str, *photos: str) -> Figures:
    """Photos a second through ONNX Runtime alone, one single-thread stream a core, already decoded."""
    session = open_session(Path(graph))
    images = [prepare(Path(photo).read_bytes(), PREPROCESSING)[None] for photo in photos]
    session.run(None, {"image": images[0]})
    began = time.perf_counter()
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda image: session.run(None, {"image": image}), images))
    return {"per_second": len(images) / (time.perf_counter() - began)}


if __name__ == "__main__":
    baselines: dict[str, Any] = {each.__name__: each for each in (bare, finetune, saved_model, throughput)}
    print(json.dumps(baselines[sys.argv[1]](*sys.argv[2:])))
