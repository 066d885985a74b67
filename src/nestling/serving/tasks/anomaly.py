"""A good part or an anomaly. The graph's two logits follow from its score, so costs move the threshold."""

from .single_label import MulticlassAnswers


class AnomalyAnswers(MulticlassAnswers):
    is_default = False
    names_defects = False


ANSWERS = AnomalyAnswers
