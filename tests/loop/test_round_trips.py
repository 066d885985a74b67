"""Whatever nestling writes, it reads back unchanged."""

import io
import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from nestling.core.labels.files import read_labels
from nestling.core.settings.schema import LabelSettings
from nestling.core.tasks.project import labels_for
from nestling.core.traffic.documents import SuggestedImage, SuggestionList
from nestling.pipeline import batch
from nestling.pipeline.batch import BatchAnswer
from nestling.pipeline.watch import suggestions

AWKWARD = [
    "+ve",
    "-1",
    "=1+1",
    "@home",
    "'-x",
    "'tis",
    "a",
    "b",
    "a|b",
    "a;b",
    "a, b",
    "a b",
    "[1]",
    "0",
    "1",
]
AWKWARD += ["1.5", "007", "NA", "train", "no", "x.jpg", '"q"', "é", "日本"]
NAMES = st.sampled_from(AWKWARD) | st.text("xyz'+-=,;|/ \"", min_size=1, max_size=4).map(
    lambda s: f"{s}q".strip()
)
CLASSES = st.lists(NAMES, min_size=2, max_size=5, unique_by=lambda name: "".join(filter(str.isalnum, name)))
SEEDED = settings(max_examples=80, derandomize=True, deadline=None, database=None)


def written(task, labels):
    """The files of `label` and `suggest`, for images with these labels."""
    plain, nowhere = LabelSettings(), {"shard": "", "offset": 0, "length": 0}
    about = {"confidence": 0.5, "unknown": False}
    answers, images = [], []
    for number, names in enumerate(labels):
        said = {"labels": names, "label": "-"} if task == "multi-label" else {"label": names[0]}
        uri, probabilities = f"s3://b/-{number}.jpg", dict.fromkeys(["-", *names], 0.5)
        answers.append(BatchAnswer.of(uri, said | about | {"probabilities": probabilities}, task))
        images.append(
            SuggestedImage(uri=uri, kind="unsure", reason="It is.", picture=nowhere, **said, **about)
        )
    found = SuggestionList.model_construct(version=1, task=task, images=images)
    tasks = json.loads(suggestions.to_tasks(found, {}, plain))
    return {
        "predictions.csv": batch.to_csv(batch.with_files(answers, {}), plain),
        "model-labelled.manifest": batch.to_manifest(answers, plain),
        "suggestions.csv": suggestions.to_csv(found, {}, plain),
        "label-studio.json": json.dumps([t | {"annotations": t["predictions"]} for t in tasks]).encode(),
    }


def assert_reads_back(task, labels):
    for name, data in written(task, labels).items():
        reading = read_labels(
            io.BytesIO(data), name, base="s3://b", settings=labels_for(task, LabelSettings())
        )
        assert (name, reading.task, [list(each.labels) for each in reading.examples]) == (name, task, labels)


@SEEDED
@given(CLASSES)
@example(["+ve", "-1", "'-x"])
@example(["a", "b", "a|b"])
def test_classes_read_back_unchanged(classes):
    assert_reads_back("single-label", [[name] for name in classes * 2])


@SEEDED
@given(CLASSES)
@example(["+ve", "-1", "1.5"])
def test_tags_read_back_unchanged(tags):
    assert_reads_back("multi-label", [sorted(tags[:count]) for count in range(len(tags) + 1)])
