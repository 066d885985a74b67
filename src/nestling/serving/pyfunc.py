"""What `mlflow.pyfunc.load_model` runs. It travels with the model, in a copy of this package."""

from pathlib import Path

import pandas as pd

from .answers import GoodClass
from .classifier import Classifier
from .images import pixels_of


class PyfuncModel:
    def __init__(self, folder: Path) -> None:
        self._classifier = Classifier.load(folder)

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        """A row like the endpoint's prediction, for each image file's bytes in the column `image`."""
        card = self._classifier.card
        images = (pixels_of(bytes(data), card.preprocessing) for data in model_input["image"])
        rows = self._classifier.predict(images).predictions()
        added = card.answers.added_fields(GoodClass.of(card))
        columns = ["label", "confidence", "unknown", "review", "probabilities", *added]
        return pd.DataFrame(rows, model_input.index, columns)


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(Path(path))
