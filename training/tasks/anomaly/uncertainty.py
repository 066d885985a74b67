"""The margin between good and anomaly, which is least at the detector's threshold."""

from training.tasks.single_label.uncertainty import UNCERTAINTY

__all__ = ["UNCERTAINTY"]
