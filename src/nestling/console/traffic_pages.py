"""What the live version is sent, and labelling the images that it suggests."""

import base64

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from nestling.console.context import api, drafted, listing, render_part
from nestling.core.errors import InputError
from nestling.core.tasks import DEFAULT_TASK
from nestling.reports.charts import traffic

pages = Blueprint("traffic", __name__, url_prefix="/projects/<project>")
_CHARTED = 100


@pages.get("/traffic")
def checks(project: str) -> str:
    return render_template(
        "console/traffic.html",
        tab="traffic",
        project=api().get("projects", project),
        page=listing("projects", project, "checks", limit=10),
        measured=api().get("projects", project, "suggestions", limit=1)["live_accuracy"],
    )


@pages.get("/traffic/charts")
def charts(project: str) -> str:
    found = api().get("projects", project, "checks", limit=_CHARTED)["items"]
    return render_part("console/traffic_charts.html", charts=traffic(found[::-1]))


@pages.get("/traffic/<id>/images")
def images(project: str, id: str) -> str:
    query = {name: request.args.get(name) for name in ("marked", "label", "finding", "limit")}
    page = listing("projects", project, "checks", id, "images", **query)
    # A project has one kind of label for life, so any of its versions' tasks can show its answers.
    versions = api().get("projects", project, "versions")["items"]
    task = next((each["task"] for each in versions if each["task"]), DEFAULT_TASK)
    return render_template("console/captured.html", project=project, task=task, id=id, query=query, page=page)


@pages.get("/label")
def suggestions(project: str) -> str:
    page = listing("projects", project, "suggestions")
    return render_template(
        "console/suggestions.html", tab="label", project=api().get("projects", project), page=page
    )


@pages.get("/label/<id>")
def queue(project: str, id: str) -> str:
    found = api().get("projects", project, "suggestions", id)
    return render_template("console/queue.html", project=project, queue=found)


@pages.get("/label/<id>/picture")
def picture(project: str, id: str) -> Response:
    found = api().get("projects", project, "suggestions", id, "image", uri=request.args["uri"])
    return Response(base64.b64decode(found["image"]), mimetype="image/jpeg")


@pages.post("/label/<id>")
def save(project: str, id: str) -> Response:
    labelled = [{"uri": uri, "labels": draft.get("labels")} for uri, draft in drafted().items()]
    if not labelled:
        raise InputError(
            "Nothing new is labelled yet. Press Enter to take the model's answer, or choose one."
        )
    started = api().post("projects", project, "suggestions", id, "labels", images=labelled)
    return redirect(url_for("runs.show", run=started["id"]), 303)
