"""Splitting is stratified by class."""

from nestling.core.tasks.split_rules import ClassNames, SplitRules


class ClassSplitRules(SplitRules):
    drops_images_with_class = True

    def strata(self, labels: ClassNames) -> ClassNames:
        return labels


RULES = ClassSplitRules()
