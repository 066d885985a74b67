"""Routes for a project's traffic, and for the images that are suggested for labelling."""

from pydantic import Field

from functions.api.routing import ImageUri, RequestModel, Routes
from functions.runtime import logger, services
from nestling.pipeline.review import traffic
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import Run, View
from nestling.pipeline.train import control
from nestling.pipeline.watch import labels
from nestling.pipeline.watch.suggestions import MAX_COUNT

routes = Routes(__name__)


class LabelsBody(RequestModel):
    images: list[labels.SuggestedImageLabel] = Field(min_length=1, max_length=MAX_COUNT)


@routes.get("/projects/{project}/checks")
def list_checks(project: str) -> View:
    return traffic.check_page(services(), _known(project), routes.query(Paging))


@routes.get("/projects/{project}/checks/{id}/images")
def list_captured_images(project: str, id: str) -> View:
    return traffic.captured_image_page(
        services(), _known(project), id, routes.query(traffic.CapturedImageQuery)
    )


@routes.get("/projects/{project}/suggestions")
def list_suggestions(project: str) -> View:
    return traffic.suggestion_page(services(), _known(project), routes.query(Paging))


@routes.get("/projects/{project}/suggestions/{id}")
def get_suggestions(project: str, id: str) -> View:
    return traffic.queue(services(), _known(project), id)


@routes.get("/projects/{project}/suggestions/{id}/image")
def get_picture(project: str, id: str) -> View:
    return traffic.picture(services(), _known(project), id, routes.query(ImageUri).uri)


@routes.post("/projects/{project}/suggestions/{id}/labels")
def save_labels(project: str, id: str) -> Run:
    given = routes.body(LabelsBody).images
    upload = labels.save(services(), _known(project), id, given, routes.caller())
    logger.info("Suggestions were labelled", by=routes.caller(), manifest=upload.uri, images=len(given))
    return Run.of(control.on_object(services(), upload.key, upload.version_id))


def _known(project: str) -> str:
    return services().projects.require(project)
