"""Splitting is stratified by every tag at once, starting from the rarest (iterative stratification)."""

from nestling.core.tasks.split_rules import NO_CLASS, ClassNames, SplitRules


class TagSplitRules(SplitRules):
    # The common tags can make up afterwards for where the rare ones went.
    rare_class_size = 30
    # An image without one of its tags still teaches the others.
    drops_images_with_class = False

    def strata(self, labels: ClassNames) -> ClassNames:
        return labels or (NO_CLASS,)


RULES = TagSplitRules()
