"""An image has one class, as for a classifier, so a project's labels need not change when it grows."""

from nestling.core.tasks.single_label.labels import LABEL_RULES

__all__ = ["LABEL_RULES"]
