"""Good or not: the graph's two logits follow from the anomaly score, and are decided as any classes' are."""

from nestling.portable.tasks.single_label import decide

__all__ = ["decide"]
