"""Splitting is stratified by class. Beside a class of good parts, a single defect is enough to test on."""

from typing import Self

from nestling.core.tasks.split_rules import ClassNames, SplitRules


class ClassSplitRules(SplitRules):
    drops_images_with_class = True

    def __init__(self, normal: str | None = None) -> None:
        self._normal, self.min_classes = normal, 1 if normal else 2

    def strata(self, labels: ClassNames) -> ClassNames:
        return labels

    def with_normal(self, normal: str | None) -> Self:
        return type(self)(normal)

    def is_optional(self, name: str) -> bool:
        return self._normal not in (None, name)


RULES = ClassSplitRules()
