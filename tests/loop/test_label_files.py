"""What `label` and `suggest` write."""

import json

import pytest

from nestling.core.labels.folders import open_path
from nestling.core.settings.schema import LabelSettings
from nestling.core.traffic.documents import SuggestedImage, SuggestionList
from nestling.pipeline import batch
from nestling.pipeline.batch import BatchAnswer
from nestling.pipeline.watch import suggestions


def answer(number, task, **prediction):
    return BatchAnswer.of(f"s3://b/{number}.jpg", prediction | {"unknown": False}, task)


CLASSES = [
    answer(1, "single-label", label="rust", confidence=0.9),
    answer(2, "single-label", label="fine", confidence=0.6),
]
TAGS = [
    answer(1, "multi-label", labels=["rust", "wet"], probabilities={"rust": 0.9, "wet": 0.95}),
    answer(2, "multi-label", labels=["wet"], probabilities={"rust": 0.1, "wet": 0.6}),
]


def test_an_unknown_image_comes_first_however_sure_the_answer():
    new, broken = (
        BatchAnswer("s3://b/3.jpg", "fine", 0.999, True),
        BatchAnswer("s3://b/4.jpg", error="It is empty."),
    )
    assert sorted([*CLASSES, new, broken], key=batch._urgency) == [broken, new, *CLASSES[::-1]]


@pytest.mark.parametrize("answers", [CLASSES, TAGS], ids=["classes", "tags"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        *({"attribute": name} for name in ("defect type", "confidence", "3", "rust,wet")),
        {"attribute": "defect", "group": "tile"},
    ],
    ids=str,
)
def test_both_files_go_back_in_under_the_projects_settings(tmp_path, answers, settings):
    labels = LabelSettings(**settings)
    (tmp_path / "a.csv").write_bytes(batch.to_csv(batch.with_files(answers, {}), labels))
    (tmp_path / "a.manifest").write_bytes(batch.to_manifest(answers, labels))
    for name in ("a.csv", "a.manifest"):
        with open_path(tmp_path / name, labels) as reading:
            assert [(each.uri, each.labels, each.confirmed) for each in reading.examples] == [
                (answer.uri, tuple(answer.probabilities), False) for answer in answers
            ]


def test_suggested_tags_go_back_in_though_an_image_has_none(tmp_path):
    tags, nowhere = [["rust", "wet"], ["wet"], []], {"shard": "", "offset": 0, "length": 0}
    about = {"label": "wet", "confidence": 0.5, "unknown": False, "kind": "unsure", "reason": "It is."}
    images = [
        SuggestedImage(uri=f"s3://b/{n}.jpg", labels=t, picture=nowhere, **about) for n, t in enumerate(tags)
    ]
    found = SuggestionList.model_construct(version=1, task="multi-label", images=images)
    (tmp_path / "a.csv").write_bytes(suggestions.to_csv(found, {}, LabelSettings()))
    tasks = json.loads(suggestions.to_tasks(found, {}, LabelSettings()))
    (tmp_path / "a.json").write_text(
        json.dumps([task | {"annotations": task["predictions"]} for task in tasks])
    )
    for name in ("a.csv", "a.json"):
        with open_path(tmp_path / name, LabelSettings()) as reading:
            assert [(list(each.tags), each.split) for each in reading.examples] == [
                (t, "train") for t in tags
            ]
