"""Hyperparameters for script mode, which decodes each value as JSON and gives it to a shell unquoted."""

import json
import shlex
from contextlib import suppress


def encode(value: bool | float | str) -> str:
    return json.dumps(shlex.quote(value) if isinstance(value, str) else value)


def unquote(text: str) -> str:
    """Takes off the quotes that `encode` put on for the shell, and no others."""
    with suppress(ValueError):
        (word,) = shlex.split(text)
        if shlex.quote(word) == text:
            return word
    return text
