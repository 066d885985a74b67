"""Projects, their versions and releases, and trying the live model."""

import json

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from nestling.console import photos
from nestling.console.api import ApiError
from nestling.console.context import api, listing, render_part
from nestling.core.dataset.pixel_range import Range, in_words
from nestling.core.errors import InputError
from nestling.core.tasks import DEFAULT_TASK
from nestling.pipeline.review.views import View
from nestling.reports import charts

pages = Blueprint("projects", __name__)


@pages.get("/")
def index() -> str:
    return render_template("console/projects.html", page=listing("projects"))


@pages.get("/projects/<project>")
def versions(project: str) -> str:
    return _tab("versions", project, page=listing("projects", project, "versions"))


@pages.get("/projects/<project>/accuracy")
def accuracy(project: str) -> str:
    newest = api().get("projects", project, "versions", limit=100)
    broad = charts.scores_by_version(newest["items"], 1120)
    narrow = charts.scores_by_version(newest["items"][:20], 340)
    return render_part("console/accuracy.html", broad=broad, narrow=narrow, page=newest)


@pages.get("/projects/<project>/runs")
def runs(project: str) -> str:
    return _tab("runs", project, page=listing("projects", project, "runs"))


@pages.get("/projects/<project>/releases")
def releases(project: str) -> str:
    return _tab("releases", project, page=listing("projects", project, "releases", limit=10))


@pages.get("/projects/<project>/decisions")
def decisions(project: str) -> str:
    return _tab("decisions", project, page=listing("projects", project, "decisions"))


@pages.get("/projects/<project>/edits")
def edits(project: str) -> str:
    return _tab("edits", project, page=listing("projects", project, "edits"))


@pages.post("/projects/<project>/edits/undo")
def undo(project: str) -> Response:
    api().post("projects", project, "edits", "undo", uris=[request.form["uri"]])
    return redirect(url_for(".edits", project=project), 303)


@pages.post("/projects/<project>/runs")
def train(project: str) -> Response:
    return redirect(url_for("runs.show", run=api().post("projects", project, "runs")["id"]), 303)


@pages.get("/projects/<project>/try")
def try_it(project: str) -> str:
    return _tab("try_it", project)


@pages.post("/projects/<project>/try")
def predict(project: str) -> str:
    photo = request.files["photo"]
    if not (data := photo.read()):
        raise InputError(f"{photo.filename or 'That file'} is empty. Choose a photo.")
    deep = photos.is_deep(data)
    pixel_range = _live_range(project) if deep else None
    sent = photos.for_api(data, pixel_range)
    try:
        answer = api().post("projects", project, "predict", image=sent)
    except ApiError as error:
        about = f"{photo.filename}: " if error.status == 400 else ""
        raise ApiError(error.status, f"{about}{error}") from error
    answering = api().get("projects", project, "versions", answer["version"])
    run, prediction = answering["run"], answer["predictions"][0]
    return render_part(
        "console/prediction.html",
        task=answering["task"] or DEFAULT_TASK,
        answer=answer,
        explanation=run and photos.explain(run, data, prediction["label"]),
        run=run,
        costs=_costs(run)
        if run and prediction["confidence"] < max(prediction["probabilities"].values())
        else {},
        name=photo.filename,
        # A browser shows such an image nearly black, or not at all.
        seen=deep and photos.for_browser(sent, pixel_range),
        pixel_range=pixel_range and in_words(pixel_range),
    )


def _costs(run: str) -> View:
    policy = api().get("runs", run, "report")["scores"].get("policy")
    return dict(policy["decision"]["costs"]) if policy else {}


def _live_range(project: str) -> Range | None:
    live = api().get("projects", project)["live"]
    run = live and api().get("projects", project, "versions", live)["run"]
    found = run and api().get("runs", run).get("pixel_range")
    return (found[0], found[1]) if found else None


@pages.get("/projects/<project>/versions/<int:number>")
def version(project: str, number: int) -> str:
    found = api().get("projects", project, "versions", number)
    report = api().get("runs", found["run"], "report") if found["run"] else None
    live = found["serving"]["live"]
    return render_template("console/version.html", version=found, report=report, live_now=live)


@pages.get("/projects/<project>/versions/<int:number>/evaluations/<id>")
def evaluation(project: str, number: int, id: str) -> str:
    found = api().get("projects", project, "versions", number, "evaluations", id)
    return render_template("console/evaluation.html", project=project, evaluation=found)


@pages.post("/projects/<project>/versions/<int:number>/<any(approve, reject):verb>")
def decide(project: str, number: int, verb: str) -> Response:
    comment = request.form.get("comment", "").replace("\r\n", "\n")
    seen = request.form.get("seen", type=json.loads)
    api().post("projects", project, "versions", number, verb, comment=comment, seen=seen)
    return redirect(url_for(".version", project=project, number=number), 303)


def _tab(tab: str, project: str, **context: object) -> str:
    return render_template(f"console/{tab}.html", tab=tab, project=api().get("projects", project), **context)
