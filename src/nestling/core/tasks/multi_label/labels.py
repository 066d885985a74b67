"""An image's labels are a set of tags, and it is taken to lack every tag that is not among them."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nestling.core.dataset.examples import Example
from nestling.core.settings.schema import LabelSettings
from nestling.core.tasks.labels import LabelRules
from nestling.core.wording import quote_names


class TagLabelRules(LabelRules):
    task = "multi-label"
    meaning = "any number of tags"
    field = "labels"
    mismatch_advice = "set labels.task to single-label to leave out the images with several"

    def labelled(self, example: Example, names: Sequence[str]) -> Example:
        return example.with_tags(names)

    def as_cell(self, names: Sequence[str]) -> str:
        # As JSON, since a tag may hold any separator, and no tag must differ from no answer.
        return json.dumps(list(names), ensure_ascii=False)

    def predicted(self, prediction: Mapping[str, Any]) -> tuple[dict[str, float], float]:
        probabilities = prediction["probabilities"]
        given = {tag: probabilities[tag] for tag in prediction["labels"]}
        # The answer is as confident as its least sure choice, whether that gave a tag or withheld one.
        return given, min(each if tag in given else 1 - each for tag, each in probabilities.items())

    def settings(self, labels: LabelSettings) -> LabelSettings:
        # A few more tagged images may well have one tag each. A project of classes assumes nothing, since
        # reading tags as classes would leave out every image with several.
        return labels.model_copy(update={"task": "multi-label"}) if labels.task == "auto" else labels

    def manifest_warnings(self, manifest: str, examples: Sequence[Example]) -> list[str]:
        if any(len(example.labels) != 1 for example in examples):
            return []
        return [f"Every image in {manifest} has exactly one tag. Each is taken to lack all the other tags."]

    def new_class_doubts(self, manifest: str, new: Collection[str], older_images: int) -> list[str]:
        return [
            f"{manifest} is the first to use {quote_names(sorted(new))}, so the {older_images:,} images from "
            "earlier manifests are taken to lack those tags. List again any that should have them."
        ]


LABEL_RULES = TagLabelRules()
