"""Routes for a project's traffic, and for the images that are suggested for labelling."""

from chalice.app import Blueprint
from pydantic import Field

from functions.api.errors import explained
from functions.api.inputs import ImageName, Input, body, caller, query
from functions.runtime import logger, services
from nestling.pipeline.review import traffic
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import View, run_view
from nestling.pipeline.train import intake
from nestling.pipeline.watch import labels
from nestling.pipeline.watch.suggestions import MAX_COUNT

routes = Blueprint(__name__)


class Labels(Input):
    images: list[labels.SuggestedImageLabel] = Field(min_length=1, max_length=MAX_COUNT)


@routes.route("/projects/{project}/checks")
@explained
def list_checks(project: str) -> View:
    return traffic.check_page(services(), _known(project), query(routes, Paging))


@routes.route("/projects/{project}/checks/{id}/images")
@explained
def list_seen(project: str, id: str) -> View:
    return traffic.seen_page(services(), _known(project), id, query(routes, traffic.SeenQuery))


@routes.route("/projects/{project}/suggestions")
@explained
def list_suggestions(project: str) -> View:
    return traffic.suggestion_page(services(), _known(project), query(routes, Paging))


@routes.route("/projects/{project}/suggestions/{id}")
@explained
def get_suggestions(project: str, id: str) -> View:
    return traffic.queue(services(), _known(project), id)


@routes.route("/projects/{project}/suggestions/{id}/image")
@explained
def get_picture(project: str, id: str) -> View:
    return traffic.picture(services(), _known(project), id, query(routes, ImageName).uri)


@routes.route("/projects/{project}/suggestions/{id}/labels", methods=["POST"])
@explained
def save_labels(project: str, id: str) -> View:
    given = body(routes, Labels).images
    upload = labels.save(services().bucket, _known(project), id, given)
    logger.info("Suggestions were labelled", by=caller(routes), manifest=upload.uri, images=len(given))
    return run_view(intake.on_object(services(), upload.key, upload.version_id))


def _known(project: str) -> str:
    return services().projects.require(project)
