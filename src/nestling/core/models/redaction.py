"""Takes the names of files and buckets out of what leaves the stack, as an export or for MLflow."""

import json
import re
from pathlib import Path
from typing import Any

from nestling.core.models.references import REFERENCES_FILE

# A key may hold spaces, so nothing short of the line's end is sure to be the end of a URI.
_LOCATION = re.compile(r"s3://.*")
_WITHHELD = "(withheld)"
_CARD_FILE = "model.json"


def redact_text(text: str) -> str:
    """Jobs and verdicts name an image only by its S3 URI."""
    return _LOCATION.sub(_WITHHELD, text)


def redact_document(document: Any) -> Any:
    """A copy of a JSON value without its S3 URIs, or the `manifest` that a lineage names."""
    if isinstance(document, dict):
        return {key: redact_document(value) for key, value in document.items() if not _is_upload(value)}
    if isinstance(document, list):
        return [redact_document(item) for item in document]
    return redact_text(document) if isinstance(document, str) else document


def redact_model(folder: Path) -> Path:
    """Redacts an unpacked model, of any release, in place. Its answers do not change."""
    (folder / REFERENCES_FILE).unlink(missing_ok=True)
    card = json.loads((folder / _CARD_FILE).read_bytes())
    card["lineage"] = redact_document(card.get("lineage", {}))
    (folder / _CARD_FILE).write_text(json.dumps(card, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return folder


def _is_upload(value: Any) -> bool:
    return isinstance(value, dict) and {"bucket", "key"} <= value.keys()
