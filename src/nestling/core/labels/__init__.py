"""Reads label files, folders and zip files into examples. It opens no image and runs in Lambda.

Each format turns its records into `rows.Row`; `collecting` then applies the rules that they all share.
"""

from nestling.core.dataset.examples import Example
from nestling.core.labels.classes import similar_classes
from nestling.core.labels.files import SUFFIXES, read_labels
from nestling.core.labels.folders import read_folder
from nestling.core.labels.reading import Limits, PassedOver, Reading, Skipped
from nestling.core.labels.references import IMAGE_SUFFIXES
from nestling.core.labels.sources import open_path, why_no_image_exists
from nestling.core.labels.writing import manifest_line

__all__ = [
    "IMAGE_SUFFIXES",
    "SUFFIXES",
    "Example",
    "Limits",
    "PassedOver",
    "Reading",
    "Skipped",
    "manifest_line",
    "open_path",
    "read_folder",
    "read_labels",
    "similar_classes",
    "why_no_image_exists",
]
