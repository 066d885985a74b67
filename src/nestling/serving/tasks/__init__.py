"""A module for each task, named after it, whose `ANSWERS` is that task's kind of answer."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from ..answers import Answers


@cache
def answer_types() -> dict[str, type[Answers]]:
    """By the task's name, with the default task first."""
    found = {
        module.name.replace("_", "-"): import_module(f".{module.name}", __name__).ANSWERS
        for module in iter_modules(__path__)
    }
    return dict(sorted(found.items(), key=lambda item: not item[1].is_default))


def default_task() -> str:
    return next(iter(answer_types()))
