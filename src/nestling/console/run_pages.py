"""A run: its steps and logs, steering it, and correcting its labels."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from nestling.console.context import api, listing
from nestling.core.errors import InputError
from nestling.core.storage.names import project_of

pages = Blueprint("runs", __name__, url_prefix="/runs/<run>")


@pages.get("")
def show(run: str) -> str:
    found = api().get("runs", run)
    report = None if found["status"] == "running" else api().get("runs", run, "report")
    live = api().get("projects", found["project"])["live"] if found["baseline"] else None
    return render_template("console/run.html", run=found, report=report, live_now=live)


@pages.get("/so-far")
def so_far(run: str) -> str:
    """Apart from a running run's own page, which is redrawn every few seconds."""
    return render_template("console/so_far.html", report=api().get("runs", run, "report"))


@pages.get("/logs/<step>")
def log(run: str, step: str) -> str:
    return render_template("console/log.html", run=run, log=api().get("runs", run, "logs", step))


@pages.post("/<any(retry, cancel, register):verb>")
def steer(run: str, verb: str) -> Response:
    body = {"reason": request.form["reason"]} if verb == "register" else {}
    return redirect(url_for(".show", run=api().post("runs", run, verb, **body)["id"]), 303)


@pages.get("/labels")
def labels(run: str) -> str:
    newest = api().get("projects", project_of(run))["newest_run"]
    return render_template("console/labels.html", report=api().get("runs", run, "report"), newest=newest)


@pages.get("/labels/<any(suspects, outliers):kind>")
def doubted(run: str, kind: str) -> str:
    classes = api().get("runs", run, "report")["data"]["classes"]
    page = listing("runs", run, "images", set=kind)
    return render_template("console/doubted.html", run=run, kind=kind, classes=classes, page=page)


@pages.post("/labels/keep")
def keep(run: str) -> str:
    api().post("runs", run, "keep", uri=request.form["uri"], keep=request.form["keep"] == "true")
    return ""


@pages.post("/labels")
def correct(run: str) -> Response:
    form = request.form
    corrections = [
        {"uri": form[f"uri-{card}"]} | _change(card)
        for card in form.getlist("card")
        if form.get(card, "keep") != "keep"
    ]
    if not corrections:
        raise InputError("Nothing is changed yet. Choose a new label for an image, or drop one.")
    started = api().post("runs", run, "corrections", corrections=corrections)
    return redirect(url_for(".show", run=started["id"]), 303)


def _change(card: str) -> dict[str, object]:
    form = request.form
    if form[card] == "drop":
        return {"drop": True}
    if f"tagged-{card}" in form:
        return {"labels": list(filter(None, form.getlist(f"labels-{card}")))}
    return {"label": form[f"label-{card}"]}
