"""The heavier parts of a run's evidence, which pages load when they come into view or are asked for."""

import base64

from botocore.exceptions import BotoCoreError, ClientError
from flask import Blueprint, Response, render_template, request

from nestling.console import photos
from nestling.console.context import api, clients, listing
from nestling.console.explanations import explanation
from nestling.console.guard import CHART_HEADERS
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.storage.spreadsheets import as_csv
from nestling.reports import charts
from nestling.reports.tuning import to_html, tuning_chart

pages = Blueprint("evidence", __name__, url_prefix="/runs/<run>")
_COLUMNS = ("kind", "manifest", "line", "uri", "message")


@pages.get("/images")
def images(run: str) -> str:
    query = {name: request.args.get(name) for name in ("set", "label", "predicted", "limit")}
    return render_template(
        "console/images.html", run=run, query=query, page=listing("runs", run, "images", **query)
    )


@pages.get("/image")
def image(run: str) -> str:
    found = api().get("runs", run, "image", uri=request.args["uri"])
    return render_template(
        "console/image.html", run=run, image=found, picture=photos.for_browser(found["image"])
    )


@pages.get("/explanation")
def explained(run: str) -> str:
    found = api().get("runs", run, "image", uri=request.args["uri"])
    label = request.args.get("label") or found.get("suggested")
    shown = explanation(run, base64.b64decode(found["image"]), label, found["uri"])
    return render_template("console/explained.html", explanation=shown)


@pages.get("/training")
def training(run: str) -> str:
    found = api().get("runs", run, "training")
    return render_template("console/training.html", training=found, curves=charts.curves(found["epochs"]))


@pages.get("/tuning")
def tuning(run: str) -> Response:
    """Read from SageMaker with the user's credentials, since the function has neither pandas nor Altair."""
    try:
        if not (job := api().get("runs", run, "report")["tuning_job"]):
            raise NotFoundError(f"Run {run} had no tuning job.")
        page = to_html(tuning_chart(job, session=clients()))
    except (NestlingError, BotoCoreError, ClientError) as error:
        # The usual error page may not be framed.
        page = render_template("console/no_charts.html", message=str(error))
    return Response(page, headers=CHART_HEADERS)


@pages.get("/problems")
def problems(run: str) -> str:
    return render_template("console/problems.html", run=run, page=listing("runs", run, "problems", limit=10))


@pages.get("/problems.csv")
def problems_csv(run: str) -> Response:
    rows: list[list[object]] = []
    after: str | None = "0"
    while after:
        page = api().get("runs", run, "problems", limit=1000, after=after)
        rows += ([problem[column] for column in _COLUMNS] for problem in page["items"])
        after = page["next"]
    response = Response(as_csv(_COLUMNS, rows), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"{run}-problems.csv")
    return response
