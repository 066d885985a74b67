"""Routes under /projects."""

from pydantic import Field

from functions.api.routing import RequestModel, Routes
from functions.runtime import logger, services
from nestling.core.errors import InputError
from nestling.core.history import Approval, VersionSnapshot
from nestling.pipeline.dataset import corrections
from nestling.pipeline.dataset.changes import planned_runs
from nestling.pipeline.release.decisions import MAX_COMMENT, decide
from nestling.pipeline.release.endpoint import require_endpoint
from nestling.pipeline.review import projects, views
from nestling.pipeline.review.edits import EditSummary
from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.set_evaluations import read_evaluation
from nestling.pipeline.review.views import DecisionSummary, ReleaseSummary, View, approval_warnings
from nestling.pipeline.train import control

routes = Routes(__name__)


class DecisionBody(RequestModel):
    comment: str = Field(default="", max_length=MAX_COMMENT)
    seen: VersionSnapshot | None = None


class UndoBody(RequestModel):
    uris: list[str] = Field(min_length=1, max_length=1000)


class EditQuery(Paging):
    uri: str | None = None


class PredictBody(RequestModel):
    image: bytes = Field(min_length=1, max_length=MAX_PHOTO_BYTES)


@routes.get("/projects")
def list_projects() -> View:
    return projects.project_page(services(), routes.query(Paging))


@routes.get("/projects/{project}")
def get_project(project: str) -> View:
    return projects.project_view(services(), _known(project))


@routes.get("/projects/{project}/runs")
def list_runs(project: str) -> View:
    return projects.run_page(services(), _known(project), routes.query(Paging))


@routes.post("/projects/{project}/runs")
def train(project: str) -> views.Run:
    last = next(planned_runs(services(), _known(project)), None)
    upload = corrections.train_again(services(), project, last)
    logger.info("A run was asked for", by=routes.caller(), manifest=upload.uri)
    return views.Run.of(control.on_object(services(), upload.key, upload.version_id))


@routes.get("/projects/{project}/edits")
def list_edits(project: str) -> View:
    query, edits = routes.query(EditQuery), corrections.standing_edits(services(), _known(project))
    found = [edit for edit in edits if query.uri in (None, edit.uri)]
    return query.backwards(found, lambda shown: list(map(EditSummary.of, shown)))


@routes.post("/projects/{project}/edits/undo")
def undo_edits(project: str) -> View:
    images = list(map(corrections.NamedImage, routes.body(UndoBody).uris))
    undone = corrections.undo(services(), _known(project), images)
    logger.info("Edits were undone", by=routes.caller(), project=project, images=len(undone))
    return {"undone": list(map(EditSummary.of, undone))}


@routes.get("/projects/{project}/versions")
def list_versions(project: str) -> View:
    return routes.query(Paging).backwards(views.list_versions(services(), _known(project)))


@routes.get("/projects/{project}/versions/{number}")
def get_version(project: str, number: str) -> View:
    return projects.version_detail(services(), _known(project), _version_number(number))


@routes.get("/projects/{project}/versions/{number}/evaluations/{id}")
def get_evaluation(project: str, number: str, id: str) -> View:
    version = services().registry.version(_known(project), _version_number(number))
    found = read_evaluation(services().bucket, version, id)
    return found.to_dict() | {"scores": found.scores, "pictured": found.pictured}


@routes.post("/projects/{project}/versions/{number}/approve")
def approve(project: str, number: str) -> View:
    warnings = approval_warnings(services(), _known(project), _version_number(number))
    return _decide(project, number, "approved").to_dict() | {"warnings": warnings}


@routes.post("/projects/{project}/versions/{number}/reject")
def reject(project: str, number: str) -> DecisionSummary:
    return _decide(project, number, "rejected")


@routes.get("/projects/{project}/releases")
def list_releases(project: str) -> View:
    releases = services().projects.history(_known(project)).releases
    return routes.query(Paging).backwards(list(map(ReleaseSummary.of, releases)))


@routes.get("/projects/{project}/decisions")
def list_decisions(project: str) -> View:
    timeline = services().projects.history(_known(project)).timeline()
    return routes.query(Paging).backwards(list(map(DecisionSummary.from_record, timeline)))


@routes.post("/projects/{project}/predict")
def predict(project: str) -> View:
    photo = routes.body(PredictBody)
    require_endpoint(services(), project)
    return services().endpoints.predict(project, photo.image)


def _known(project: str) -> str:
    return services().projects.require(project)


def _decide(project: str, number: str, approval: Approval) -> DecisionSummary:
    asked, version, by = routes.body(DecisionBody), _version_number(number), routes.caller()
    return DecisionSummary.from_record(
        decide(services(), _known(project), version, approval, by=by, comment=asked.comment, seen=asked.seen)
    )


def _version_number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{text!r} is not a version's number.")
    return int(text)
