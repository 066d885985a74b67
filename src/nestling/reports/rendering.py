"""The templates that the console and the offline report share, and the filters that they use."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nestling.core.tasks.task import measure_of
from nestling.core.wording import counted, figure_name, figure_title, format_cost, mistake_name

STATIC = Path(__file__).parent / "static"
STYLES = ("base.css", "parts.css", "evidence.css")
_IDENTITY = re.compile(r"arn:[\w-]+:(?:iam|sts)::\S+")
_TONES = {
    "good": ("done", "registered", "approved", "live"),
    "bad": ("failed", "rejected", "rolled back", "rejected but serving", "down"),
    "warn": ("declined", "pending", "held"),
    "busy": ("running", "releasing"),
}


def environment(*more: BaseLoader) -> Environment:
    made = Environment(
        loader=ChoiceLoader([PackageLoader("nestling.reports"), *more]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (percent, points, duration, moment, file_name, person, prose, setting, tone)
    task_filters = (figure_name, figure_title, measure, task_template, class_in_question)
    made.filters |= {each.__name__: each for each in (*filters, *task_filters)}
    made.filters |= {"amount": format_cost, "count": counted, "mistake_name": mistake_name}
    made.globals["parts_of"] = lambda task: made.get_template(task_template(task, "parts.html")).module
    return made


def task_template(task: str, name: str) -> str:
    """Each task has a scores.html, and a parts.html whose macros pages reach as `parts_of(task)`."""
    return f"tasks/{task.replace('-', '_')}/{name}"


def class_in_question(image: Mapping[str, Any], false_alarm: bool = False) -> str | None:
    """The class or tag that was missed in an image, or else the one that it was wrongly given."""
    truth, given = image.get("labels", [image.get("label")]), image.get("predicted")
    if given is None:
        return None
    given = [given] if isinstance(given, str) else given
    missed, false = (
        [name for name in truth if name not in given],
        [name for name in given if name not in truth],
    )
    return next(iter(false + missed if false_alarm else missed + false), None)


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def measure(listed: Iterable[Mapping[str, Any]]) -> str:
    """What the `accuracy` of these runs or versions is."""
    return measure_of(each.get("task") for each in listed if each["accuracy"] is not None).capitalize()


def points(difference: float) -> str:
    rounded = round(difference * 100, 1)
    return f"{rounded:+.1f}".replace("-", "\N{MINUS SIGN}") if rounded else "0.0"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def moment(stamp: str) -> Markup:
    local = datetime.fromisoformat(stamp).astimezone()
    return Markup('<time datetime="{}">{}</time>').format(stamp, f"{local.day} {local:%b %Y, %H:%M %Z}")


def file_name(uri: str) -> str:
    return uri.rpartition("/")[2]


def person(identity: str) -> str:
    """An ARN without its partition and account, which are the same for a whole team."""
    return identity.split(":", 5)[-1] if identity.startswith("arn:") else identity or "someone"


def prose(sentence: str) -> Markup:
    """A message that was worded for a terminal, with its commands as code and its ARNs cut short."""
    parts = _IDENTITY.sub(lambda found: person(found[0]), sentence).split("`")
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts))


def setting(value: object) -> str:
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)


def tone(status: str) -> str:
    return next((name for name, statuses in _TONES.items() if status in statuses), "quiet")
