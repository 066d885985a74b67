"""Routes under /runs."""

from pydantic import Field

from functions.api.routing import ImageUri, RequestModel, Routes
from functions.runtime import logger, services
from nestling.core.dataset.edits import Edit
from nestling.core.settings.decision import DecisionSettings
from nestling.pipeline.dataset import corrections
from nestling.pipeline.dataset.corrections import Correction
from nestling.pipeline.release.decisions import MAX_COMMENT
from nestling.pipeline.review import images
from nestling.pipeline.review.edits import EditSummary
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.runs import run_detail, step_log
from nestling.pipeline.review.training import training_view
from nestling.pipeline.review.views import Run, View
from nestling.pipeline.train import control, policies

routes = Routes(__name__)


class KeepBody(RequestModel):
    uri: str
    keep: bool = True


class RegisterBody(RequestModel):
    reason: str = Field(max_length=MAX_COMMENT)


class CorrectionsBody(RequestModel):
    corrections: list[Correction] = Field(min_length=1, max_length=1000)


class ProblemPaging(Paging):
    limit: int = Field(default=24, ge=1, le=1000)


@routes.get("/runs/{run}")
def get_run(run: str) -> View:
    return run_detail(services(), services().runs.get(run))


@routes.get("/runs/{run}/logs/{step}")
def get_log(run: str, step: str) -> View:
    return step_log(services(), services().runs.get(run), step)


@routes.get("/runs/{run}/report")
def get_report(run: str) -> View:
    return Evidence(services(), run).view()


@routes.get("/runs/{run}/training")
def get_training(run: str) -> View:
    return training_view(services(), services().runs.get(run))


@routes.get("/runs/{run}/problems")
def list_problems(run: str) -> View:
    problems = Evidence(services(), run).data_report.problems
    return routes.query(ProblemPaging).forwards(problems)


@routes.get("/runs/{run}/images")
def list_images(run: str) -> View:
    return images.image_page(Evidence(services(), run), routes.query(images.ImageQuery))


@routes.get("/runs/{run}/image")
def get_image(run: str) -> View:
    return images.full_image(Evidence(services(), run), routes.query(ImageUri).uri)


@routes.post("/runs/{run}/edits")
def edit(run: str) -> View:
    return {"edits": list(map(EditSummary.of, _record(Evidence(services(), run))))}


def _record(evidence: Evidence) -> list[Edit]:
    edits = corrections.correct(
        services(), evidence, routes.body(CorrectionsBody).corrections, routes.caller()
    )
    logger.info("Labels were corrected", by=routes.caller(), run=evidence.run.id, images=len(edits))
    return edits


@routes.post("/runs/{run}/corrections")
def correct(run: str) -> Run:
    _record(evidence := Evidence(services(), run))
    upload = corrections.train_again(services(), evidence.run.project, evidence.run)
    # The upload's event starts the same run. Not waiting for it lets the caller follow the run at once.
    started = control.on_object(services(), upload.key, upload.version_id)
    assert started
    return Run.of(started)


@routes.post("/runs/{run}/keep")
def keep(run: str) -> View:
    asked = routes.body(KeepBody)
    corrections.keep(services(), Evidence(services(), run), asked.uri, routes.caller(), keep=asked.keep)
    return asked.model_dump()


@routes.post("/runs/{run}/policy")
def use_policy(run: str) -> Run:
    upload = policies.upload(services(), services().runs.get(run), routes.body(DecisionSettings))
    logger.info("A policy was chosen", by=routes.caller(), run=run, manifest=upload.uri)
    return Run.of(control.on_object(services(), upload.key, upload.version_id))


@routes.post("/runs/{run}/retry")
def retry(run: str) -> Run:
    return Run.of(control.retry(services(), run))


@routes.post("/runs/{run}/cancel")
def cancel(run: str) -> Run:
    return Run.of(control.cancel(services(), run, f"{routes.caller()} cancelled it."))


@routes.post("/runs/{run}/register")
def register(run: str) -> Run:
    reason = routes.body(RegisterBody).reason
    return Run.of(control.register_anyway(services(), run, by=routes.caller(), reason=reason))
