"""Routes under /projects."""

from chalice.app import Blueprint

from functions.api.errors import explained
from functions.api.inputs import Comment, Photo, body, caller, query, version_number
from functions.runtime import services
from nestling.core.history import Approval
from nestling.pipeline.release.decisions import decide
from nestling.pipeline.release.endpoint import require_endpoint
from nestling.pipeline.review import projects
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.set_evaluations import SetEvidence
from nestling.pipeline.review.views import View, approval_warnings, decision_view, release_view, version_views

routes = Blueprint(__name__)


@routes.route("/projects")
@explained
def list_projects() -> View:
    return projects.project_page(services(), query(routes, Paging))


@routes.route("/projects/{project}")
@explained
def get_project(project: str) -> View:
    return projects.project_view(services(), _known(project))


@routes.route("/projects/{project}/runs")
@explained
def list_runs(project: str) -> View:
    return projects.run_page(services(), _known(project), query(routes, Paging))


@routes.route("/projects/{project}/versions")
@explained
def list_versions(project: str) -> View:
    return query(routes, Paging).backwards(version_views(services(), _known(project)))


@routes.route("/projects/{project}/versions/{number}")
@explained
def get_version(project: str, number: str) -> View:
    return projects.version_detail(services(), _known(project), version_number(number))


@routes.route("/projects/{project}/versions/{number}/evaluations/{id}")
@explained
def get_evaluation(project: str, number: str, id: str) -> View:
    version = services().registry.version(_known(project), version_number(number))
    return SetEvidence(services().bucket, version, id).page()


@routes.route("/projects/{project}/versions/{number}/approve", methods=["POST"])
@explained
def approve(project: str, number: str) -> View:
    warnings = approval_warnings(services(), _known(project), version_number(number))
    return _decide(project, number, "approved") | {"warnings": warnings}


@routes.route("/projects/{project}/versions/{number}/reject", methods=["POST"])
@explained
def reject(project: str, number: str) -> View:
    return _decide(project, number, "rejected")


@routes.route("/projects/{project}/releases")
@explained
def list_releases(project: str) -> View:
    releases = services().projects.history(_known(project)).releases
    return query(routes, Paging).backwards(releases, lambda shown: list(map(release_view, shown)))


@routes.route("/projects/{project}/decisions")
@explained
def list_decisions(project: str) -> View:
    timeline = services().projects.history(_known(project)).timeline()
    return query(routes, Paging).backwards(timeline, lambda shown: list(map(decision_view, shown)))


@routes.route("/projects/{project}/predict", methods=["POST"])
@explained
def predict(project: str) -> View:
    photo = body(routes, Photo)
    require_endpoint(services(), project)
    return services().endpoints.predict(project, photo.image)


def _known(project: str) -> str:
    return services().projects.require(project)


def _decide(project: str, number: str, approval: Approval) -> View:
    asked, version, by = body(routes, Comment), version_number(number), caller(routes)
    return decision_view(
        decide(services(), _known(project), version, approval, by=by, comment=asked.comment, seen=asked.seen)
    )
