"""Naming things by their content."""

import hashlib
import json
from typing import Any


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
