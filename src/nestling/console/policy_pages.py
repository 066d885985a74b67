"""The trade-off of a run's model. Its held-out answers are read from the bucket with the user's credentials.

The function has no NumPy, and the job's own fitting code needs it.
"""

import base64
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from nestling.analysis.thresholds.costs import PositiveClass
from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.console.context import api, clients
from nestling.core.errors import InputError, NotFoundError
from nestling.core.runs.run import Plan
from nestling.core.settings import resolve
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import View
from nestling.reports import charts
from nestling.reports.trade_offs import COSTS, PRECISIONS, ImageSet, TradeOff, read_held_out

pages = Blueprint("policies", __name__, url_prefix="/runs/<run>/policy")


@pages.get("")
def show(run: str) -> str:
    found = api().get("runs", run)
    try:
        start, chosen = _requested_trade_off(found)
    except NotFoundError:
        return render_template("console/policy.html", trade=None)
    trade = chosen.view()
    return render_template(
        "console/policy.html",
        run=found,
        trade=trade,
        start=_form_state(start),
        state=_form_state(chosen),
        costs=start.prices if start.is_priced else (None, None),
        about=chosen.fitter.about,
        steps={"costs": COSTS, "precisions": [round(100 * each, 1) for each in PRECISIONS]},
        settings=chosen.decision.assignments,
        charts=charts.trade_off(trade),
        is_own=chosen.decision == _held_out(found)[2],
    )


@pages.get("/images/<any(missed, false_alarms, review):name>")
def images(run: str, name: ImageSet) -> str:
    found = api().get("runs", run)
    chosen, bucket = _requested_trade_off(found)[1], _held_out(found)[0]

    def pictured(rows: Sequence[int]) -> list[View]:
        with ThreadPoolExecutor(8) as pool:
            pictures = pool.map(bucket.get_span, [chosen.fitter.about.images[row].thumbnail for row in rows])
        return [
            chosen.facts(row) | {"thumbnail": base64.b64encode(picture).decode()}
            for row, picture in zip(rows, pictures, strict=True)
        ]

    about = None if chosen.positive.others or name == "review" else chosen.positive.name
    page = Paging(after=request.args.get("after", "0")[:20]).forwards(chosen.rows(name), pictured)
    return render_template(
        "console/policy_images.html", run=found, name=name, page=page, about=about, state=_form_state(chosen)
    )


@pages.post("")
def use(run: str) -> Response:
    decision = _requested_trade_off(api().get("runs", run))[1].decision
    started = api().post("runs", run, "policy", **decision.model_dump())
    return redirect(url_for("runs.show", run=started["id"]), 303)


def _requested_trade_off(run: View) -> tuple[TradeOff, TradeOff]:
    """What the controls start from, and what they have made of it.

    They start from the form's `decision`, or else the run's own. Their costs are those of `focus`. A new
    choice in `looking_for` keeps the policy that they made, and they start again from that.
    """
    (_, fitter, own), values = _held_out(run), request.values
    try:
        decision = (
            resolve({"decision": json.loads(values["decision"])}).decision if "decision" in values else own
        )
        moved = {
            name: float(values[name]) for name in ("miss", "false_alarm", "precision") if values.get(name)
        }
    except ValueError as error:
        raise InputError("Give each cost, and the precision, as a number.") from error
    if not 0 <= moved.get("precision", 0) < 100:
        raise InputError(
            f"A precision of {moved['precision']:g}% cannot be promised. Give from 0 to under 100."
        )
    chosen = start = TradeOff.of(fitter, decision, _positive_class(values.get("focus", "")))
    for control in ("miss", "false_alarm"):
        if control in moved:
            chosen = chosen.with_cost(moved[control], miss=control == "miss")
    if "precision" in moved:
        chosen = chosen.with_min_precision(round(moved["precision"] / 100, 10))
    decision = resolve({"decision": chosen.decision.model_dump()}).decision
    if values.get("looking_for") not in (None, values.get("focus")):
        start = TradeOff.of(fitter, decision, _positive_class(values["looking_for"]))
    return start, replace(start, decision=decision)


def _positive_class(focus: str) -> PositiveClass | None:
    kind, _, name = focus.partition(":")
    return PositiveClass(name, kind == "but") if name else None


def _form_state(chosen: TradeOff) -> dict[str, str]:
    (name, others), classes = chosen.positive, chosen.fitter.about.classes
    if others and len(classes) == 2:  # The form offers each of two classes only by its own name.
        name, others = classes[1 - classes.index(name)], False
    focus = f"{'but' if others else 'only'}:{name}" if chosen.has_direction else ""
    return {"decision": chosen.decision.model_dump_json(), "focus": focus}


def _held_out(run: View) -> tuple[Bucket, PolicyFitter, DecisionSettings]:
    return _read_held_out(clients(), run["manifest"]["bucket"], run["reused"] or run["id"], run["finished"])


@lru_cache(4)
def _read_held_out(
    aws: Clients, bucket_name: str, run: str, _finished: str | None
) -> tuple[Bucket, PolicyFitter, DecisionSettings]:
    """A retry can train the run again, and then it has finished at another time."""
    bucket = Bucket(aws, bucket_name)
    return bucket, read_held_out(bucket, run), bucket.read(RunKeys(run).plan, Plan).settings.decision
