"""Writing answers as JSON, CSV or NPY."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .answers import Answers

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Reply:
    answers: Answers
    classes: list[str]
    version: int | None = None
    compiler: str | None = None
    id: str | None = None

    def predictions(self) -> list[dict[str, Any]]:
        # Seven places are what float32 holds; further digits would be noise.
        rows = self.answers.probabilities.astype(np.float64).round(7).tolist()
        predictions = [
            {
                "label": self.classes[label],
                "confidence": row[label],
                "unknown": bool(unknown),
                "review": bool(review),
                "probabilities": dict(zip(self.classes, row, strict=True)),
            }
            for row, label, unknown, review in zip(
                rows, self.answers.labels, self.answers.unknown, self.answers.review, strict=True
            )
        ]
        if self.answers.thresholds is not None:
            for row, prediction in enumerate(predictions):
                prediction["labels"] = [self.classes[tag] for tag in self.answers.tags(row)]
        return predictions

    def to_json(self) -> bytes:
        document = {"version": self.version, "compiler": self.compiler, "predictions": self.predictions()}
        return json.dumps(document | ({"id": self.id} if self.id else {})).encode()

    def to_csv(self) -> bytes:
        """No header, so that N images give N rows."""
        text = io.StringIO()
        writer = csv.writer(text)
        for row in self.predictions():
            summary = [_as_text(row["label"]), row["confidence"], int(row["unknown"]), self.version]
            # As JSON, since a tag may hold any separator.
            tags = [json.dumps(row["labels"], ensure_ascii=False)] if "labels" in row else []
            review = [int(row["review"])] if self.answers.reviews else []
            writer.writerow([*summary, *row["probabilities"].values(), *tags, *review])
        return text.getvalue().encode()

    def to_npy(self) -> bytes:
        """The probabilities or, for tags, a record for each image of `probabilities` and `labels`."""
        answers, stream = self.answers, io.BytesIO()
        if answers.thresholds is None:
            np.save(stream, answers.probabilities)
        else:
            each = (len(self.classes),)
            records = np.empty(len(answers.unknown), [("probabilities", "<f4", each), ("labels", "?", each)])
            records["probabilities"], records["labels"] = answers.probabilities, answers.chosen
            np.save(stream, records)
        return stream.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


# The first is for callers who accept anything.
WRITERS: dict[str, Callable[[Reply], bytes]] = {
    "application/json": Reply.to_json,
    "text/csv": Reply.to_csv,
    "application/x-npy": Reply.to_npy,
}
