"""Defects are split as a classifier's are, so no image moves when there are enough of them to learn."""

from nestling.core.tasks.single_label.split_rules import RULES

__all__ = ["RULES"]
