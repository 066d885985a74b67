"""An exported model, run in this process by the endpoint's own code."""

from pathlib import Path
from typing import Any

from nestling.client.arguments import Images, PathLike, collect_images
from nestling.client.predictions import Predictions, predict_each
from nestling.core.errors import InputError, NotFoundError
from nestling.serving.card import ModelError
from nestling.serving.classifier import Classifier
from nestling.serving.images import ImageError
from nestling.serving.sessions import cores


class Model:
    """Any number of threads may share one."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not self.folder.is_dir():
            raise NotFoundError(f"{self.folder} is not a folder. Name one that `export` wrote.")
        try:
            self._classifier = Classifier.load(self.folder)
        except ModelError as error:
            raise InputError(f"{self.folder}: {error}") from error
        self.classes: list[str] = list(self._classifier.card.classes)

    def predict(self, images: Images) -> Predictions:
        """Answer as the endpoint would, but with no `version`."""
        return predict_each(collect_images(images), self._predict_one, at_once=2 * cores())

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    def _predict_one(self, image: bytes) -> dict[str, Any]:
        try:
            prediction = self._classifier.classify(image)
        except (ImageError, ModelError) as error:
            raise InputError(str(error)) from error
        return {"version": None, "compiler": self._classifier.compiler, "predictions": [prediction]}


def load(folder: PathLike) -> Model:
    """Open a folder that `export` wrote. It needs no stack, and runs none of the folder's own code."""
    return Model(folder)
