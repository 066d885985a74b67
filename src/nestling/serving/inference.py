"""The endpoint: the two functions that SageMaker's scikit-learn image calls, its replies and its logs."""

import csv
import io
import json
import os
import re
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from flask import Response, has_request_context, request
from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from . import threads
from .answers import Answers
from .bodies import RequestError, read_images
from .classifier import Classifier
from .images import Pixels, Preprocessing
from .sessions import cores

WITH_HEATMAPS = "application/vnd.nestling.heatmap+json"

_FORMULA = re.compile(r"'*[=+\-@\t\r\n]")
_loading = threading.Lock()


@dataclass(frozen=True)
class EndpointReply:
    answers: Answers
    version: int | None
    compiler: str | None
    id: str

    def to_json(self) -> bytes:
        about = {"version": self.version, "compiler": self.compiler}
        return json.dumps(about | {"predictions": self.answers.predictions(), "id": self.id}).encode()

    def to_csv(self) -> bytes:
        """No header, so that N images give N rows."""
        text = io.StringIO()
        writer, added = csv.writer(text), self.answers.added_fields(self.answers.good)
        for row in self.answers.predictions():
            summary = [_as_text(row["label"]), row["confidence"], int(row["unknown"]), self.version]
            # As JSON, since a name in a list may hold any separator.
            more = [json.dumps(row[name], ensure_ascii=False) for name in added]
            review = [int(row["review"])] if self.answers.reviews else []
            writer.writerow([*summary, *row["probabilities"].values(), *more, *review])
        return text.getvalue().encode()

    def to_npy(self) -> bytes:
        np.save(stream := io.BytesIO(), self.answers.as_array())
        return stream.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


# The first is for callers who accept anything.
WRITERS: dict[str, Callable[[EndpointReply], bytes]] = {
    "application/json": EndpointReply.to_json,
    "text/csv": EndpointReply.to_csv,
    "application/x-npy": EndpointReply.to_npy,
}


@dataclass(frozen=True)
class Served:
    classifier: Classifier
    version: int | None
    decoders: Executor
    """Decoding in the server's own thread would hold up every other request, and /ping."""


def model_fn(model_dir: str | Path) -> Served:
    """The image calls this for every request that comes before the first call has returned."""
    with _loading:
        return _load(Path(model_dir), os.environ.get("NESTLING_VERSION"))


@cache
def _load(folder: Path, version: str | None) -> Served:
    """Also runs the model, so that one that cannot answer never passes /ping."""
    classifier = Classifier.load(folder)
    grey = np.full((*classifier.card.preprocessing.shape, 3), 128, np.uint8)
    # A lone image and a batch take different sessions.
    classifier.predict([grey])
    classifier.predict([grey, grey])
    print(f"Loaded the model, to run on {cores()} cores", flush=True)
    return Served(classifier, int(version) if version else None, threads.pool(cores()))


def transform_fn(model: Served, body: bytes | str, content_type: str | None, accept: str | None) -> Response:
    """Answers one request. The image hands JSON and CSV bodies over as text."""
    card = model.classifier.card
    data = body.encode() if isinstance(body, str) else bytes(body)
    try:
        reply_type = _reply_type(accept)
        if reply_type == WITH_HEATMAPS and not model.classifier.heatmaps:
            raise RequestError(
                "This model has no heatmaps: it is a user's script's, or Neo compiled it.", 406
            )
        images = model.decoders.submit(_read, data, content_type, card.preprocessing).result()
        if isinstance(images, RequestError):
            raise images
    except RequestError as error:
        # In a transform job, any other status would fail the job over one bad file.
        status = 200 if os.environ.get("SAGEMAKER_BATCH") == "true" else error.status
        return Response(json.dumps({"error": str(error)}), status, mimetype="application/json")
    if reply_type == WITH_HEATMAPS:
        response = Response(_with_heatmaps(model, images, _request_id()), mimetype=reply_type)
    else:
        reply = _reply(model, model.classifier.predict(images), _request_id())
        response = Response(WRITERS[reply_type](reply), mimetype=reply_type)
    if model.version is not None:
        response.headers["X-Amzn-SageMaker-Custom-Attributes"] = f"version={model.version}"
    return response


def _request_id() -> str:
    """The image gives `transform_fn` no headers, but calls it within Flask's request."""
    given = request.headers.get("X-Amzn-SageMaker-Inference-Id") if has_request_context() else None
    return given or str(uuid.uuid4())


def _reply(model: Served, answers: Answers, id: str, first: int = 0) -> EndpointReply:
    """Also logs the answers, as the request's images from `first` on."""
    reply = EndpointReply(answers, model.version, model.classifier.compiler, id)
    _log_metrics(answers)
    _log_answers(reply, first)
    return reply


def _with_heatmaps(model: Served, images: list[Pixels], id: str) -> str:
    classifier, predictions = model.classifier, list[dict[str, object]]()
    assert classifier.heatmaps
    for answers, _, heatmap, _ in map(classifier.explain, images):
        assert heatmap is not None
        rows = heatmap.astype(float).round(3).tolist()
        _reply(model, answers, id, len(predictions))
        predictions.append(answers.predictions()[0] | {"heatmap": rows})
    about = {"version": model.version, "compiler": classifier.compiler, "scale": classifier.heatmaps.scale}
    return json.dumps(about | {"predictions": predictions, "id": id})


def _read(body: bytes, content_type: str | None, preprocessing: Preprocessing) -> list[Pixels] | RequestError:
    """Returns a refusal, since gevent logs a traceback for whatever its threads raise."""
    try:
        return read_images(body, _without_parameters(content_type or ""), preprocessing)
    except RequestError as error:
        return error


def _without_parameters(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _reply_type(accept: str | None) -> str:
    # Werkzeug would take "text/csv; charset=utf-8" for a type that we do not offer.
    wishes = [(_without_parameters(wish), quality) for wish, quality in parse_accept_header(accept or "*/*")]
    best = MIMEAccept(wishes).best_match([*WRITERS, WITH_HEATMAPS])
    if best is None:
        raise RequestError(f"Accept {accept!r:.100} is not supported. Ask for {', '.join(WRITERS)}.", 406)
    return best


def _log_answers(reply: EndpointReply, first: int) -> None:
    """For finding one answer again. These lines go to stderr, apart from those that metrics count."""
    lines = []
    for row in range(len(reply.answers.probabilities)):
        line = {"event": "answer", "id": reply.id, "image": first + row, "version": reply.version}
        lines.append(json.dumps(line | reply.answers.summary(row)) + "\n")
    sys.stderr.write("".join(lines))
    sys.stderr.flush()


def _log_metrics(answers: Answers) -> None:
    """CloudWatch metric filters read these lines. One write keeps concurrent requests' lines whole."""
    events = (
        {"event": "prediction", "confidence": round(float(confidence), 4), "unknown": int(unknown)}
        | ({"review": int(review)} if answers.reviews else {})
        for confidence, unknown, review in zip(
            answers.confidences, answers.unknown, answers.review, strict=True
        )
    )
    sys.stdout.write("".join(json.dumps(event) + "\n" for event in events))
    sys.stdout.flush()
