"""How names and figures are written where people read them."""

import re
from collections.abc import Sequence


def counted(number: int, one: str = "", many: str = "") -> str:
    """A number with its noun, as in "1 class" and "1,200 classes". `many` is for an irregular plural."""
    many = many or re.sub(r"(?<=[^aeiou])y$", "ie", one) + ("es" if one.endswith(("s", "x", "ch")) else "s")
    return f"{number:,} {one if number == 1 else many}" if one else f"{number:,}"


def mistake_name(truth: str, answer: str) -> str:
    """The mistake that `decision.costs.TRUTH.ANSWER` prices, where `*` is any class."""
    if truth == "*":
        return "any other mistake" if answer == "*" else f"wrongly answering {answer!r}"
    return f"failing to answer {truth!r}" if answer == "*" else f"answering {answer!r} when it is {truth!r}"


def join_few(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def quote_names(classes: Sequence[str]) -> str:
    return join_few([repr(name) for name in classes])


def format_cost(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def format_percent(share: float) -> str:
    return f"{share * 100:g}%"


def constant_answer(answer: Sequence[str]) -> str:
    return f"always answering {quote_names(answer) or 'with no tag'}"


def figure_name(key: str) -> str:
    return key.replace("_", " ").replace("f1", "F1").replace("auroc", "AUROC")


def figure_title(key: str) -> str:
    name = figure_name(key)
    return name[0].upper() + name[1:]
