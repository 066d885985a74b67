"""A run's pages: its steps and logs, its evidence, and correcting its labels."""

import base64
from typing import cast

from botocore.exceptions import BotoCoreError, ClientError
from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from nestling.aws.tuning.jobs import read_job
from nestling.console import photos
from nestling.console.context import api, clients, drafted, listing, render_part
from nestling.console.guard import CHART_HEADERS
from nestling.core.errors import InputError, NestlingError, NotFoundError
from nestling.core.storage.archives import digest
from nestling.core.storage.names import project_of
from nestling.core.storage.spreadsheets import as_csv
from nestling.core.tasks import TaskName
from nestling.core.tasks.review import REVIEWS
from nestling.reports import charts
from nestling.reports.tuning import to_html, tuning_chart

pages = Blueprint("runs", __name__, url_prefix="/runs/<run>")
_PROBLEM_COLUMNS = ("kind", "manifest", "line", "uri", "message")


@pages.get("")
def show(run: str) -> str:
    found = api().get("runs", run)
    report = None if found["status"] == "running" else api().get("runs", run, "report")
    live = api().get("projects", found["project"])["live"] if found["baseline"] else None
    # Overruling the gate acts on the run that was repeated, so that one knows what became of the model.
    is_repeat = found["reused"] and found["status"] == "declined"
    first = api().get("runs", found["reused"]) if is_repeat else found
    return render_template("console/run.html", run=found, first=first, report=report, live_now=live)


@pages.get("/so-far")
def so_far(run: str) -> str:
    """Apart from a running run's own page, which changes every few seconds and must be cheap to fetch."""
    return render_template("console/so_far.html", report=api().get("runs", run, "report"))


@pages.get("/logs/<step>")
def log(run: str, step: str) -> str:
    return render_template("console/log.html", run=run, log=api().get("runs", run, "logs", step))


@pages.post("/<any(retry, cancel, register):verb>")
def act(run: str, verb: str) -> Response:
    body = {"reason": request.form["reason"]} if verb == "register" else {}
    return redirect(url_for(".show", run=api().post("runs", run, verb, **body)["id"]), 303)


@pages.get("/images")
def images(run: str) -> str:
    query = {name: request.args.get(name) for name in ("set", "label", "predicted", "limit")}
    page = listing("runs", run, "images", **query)
    return render_template("console/images.html", run=run, task=_task(run), query=query, page=page)


@pages.get("/image")
def image(run: str) -> str:
    found = api().get("runs", run, "image", uri=request.args["uri"])
    report, edits = (
        api().get("runs", run, "report"),
        api().get("projects", project_of(run), "edits", uri=found["uri"]),
    )
    return render_template(
        "console/image.html",
        run=report["run"],
        classes=report["data"]["choices"],
        image=found,
        picture=photos.for_browser(found["image"]),
        label=request.args.get("label"),
        edit=next(iter(edits["items"]), None),
    )


@pages.post("/image/<any(label, drop, undo):verb>")
def edit(run: str, verb: str) -> Response:
    uri, labels = request.form["uri"], list(filter(None, request.form.getlist("labels")))
    if verb == "undo":
        api().post("projects", project_of(run), "edits", "undo", uris=[uri])
    else:
        change = {"drop": True} if verb == "drop" else REVIEWS[_task(run)].correction(labels)
        if "" in change.values():
            raise InputError("Choose a class first.")
        api().post("runs", run, "edits", corrections=[{"uri": uri} | change])
    return redirect(url_for(".image", run=run, uri=uri), 303)


@pages.get("/explanation")
def explanation(run: str) -> str:
    found = api().get("runs", run, "image", uri=request.args["uri"])
    label = request.args.get("label") or found.get("suggested")
    shown = photos.explain(run, base64.b64decode(found["image"]), label, found["uri"])
    return render_part("console/explanation.html", run=run, explanation=shown, uri=found["uri"])


@pages.get("/training")
def training(run: str) -> str:
    found = api().get("runs", run, "training")
    return render_part(
        "evidence/training.html", training=found, curves=charts.learning_curves(found["epochs"])
    )


@pages.get("/trials")
def trials(run: str) -> str:
    """The charts' frame. Its address changes with the trials, so it is drawn again only when they change."""
    own = read_job(clients(), _tuning_job(run))
    return render_part("console/trials.html", run=run, state=digest([(t.name, t.status) for t in own.trials]))


@pages.get("/tuning")
def tuning(run: str) -> Response:
    """Read from SageMaker with the user's credentials, since the function has neither pandas nor Altair."""
    try:
        page = to_html(tuning_chart(_tuning_job(run), session=clients()))
    except (NestlingError, BotoCoreError, ClientError) as error:
        # The usual error page may not be framed.
        page = render_template("console/no_charts.html", message=str(error))
    return Response(page, headers=CHART_HEADERS, mimetype="text/html")


@pages.get("/problems")
def problems(run: str) -> str:
    return render_part("console/problems.html", run=run, page=listing("runs", run, "problems", limit=10))


@pages.get("/problems.csv")
def problems_csv(run: str) -> Response:
    rows: list[list[object]] = []
    after: str | None = "0"
    while after:
        page = api().get("runs", run, "problems", limit=1000, after=after)
        rows += ([problem[column] for column in _PROBLEM_COLUMNS] for problem in page["items"])
        after = page["next"]
    response = Response(as_csv(_PROBLEM_COLUMNS, rows), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"{run}-problems.csv")
    return response


@pages.get("/labels")
def labels(run: str) -> str:
    newest = api().get("projects", project_of(run))["newest_run"]
    return render_template("console/labels.html", report=api().get("runs", run, "report"), newest=newest)


@pages.get("/labels/<any(suspects, other_outliers):kind>")
def flagged(run: str, kind: str) -> str:
    report, page = api().get("runs", run, "report"), listing("runs", run, "images", set=kind)
    classes = report["data"]["choices"]
    return render_part("console/flagged.html", run=report["run"], kind=kind, classes=classes, page=page)


@pages.post("/labels/keep")
def keep(run: str) -> str:
    api().post("runs", run, "keep", uri=request.form["uri"], keep=request.form["keep"] == "true")
    return ""


@pages.post("/labels")
def correct(run: str) -> Response | str:
    review = REVIEWS[_task(run)]
    corrections = [
        {"uri": uri} | ({"drop": True} if draft.get("drop") else review.correction(draft.get("labels", [])))
        for uri, draft in drafted().items()
    ]
    if not corrections and (kept := request.form.get("kept", 0, int)):
        return render_part("console/kept.html", kept=kept)
    if not corrections:
        raise InputError("Nothing is changed yet. Choose a new label for an image, or drop one.")
    started = api().post("runs", run, "corrections", corrections=corrections)
    return redirect(url_for(".show", run=started["id"]), 303)


def _tuning_job(run: str) -> str:
    if not (job := api().get("runs", run, "report")["tuning_job"]):
        raise NotFoundError(f"Run {run} had no tuning job.")
    return str(job)


def _task(run: str) -> TaskName:
    return cast(TaskName, api().get("runs", run)["task"])
