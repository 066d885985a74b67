"""Routes under /runs."""

from chalice.app import Blueprint

from functions.api.errors import explained
from functions.api.inputs import Corrections, ImageName, Keeping, ProblemPaging, Reason, body, caller, query
from functions.runtime import logger, services
from nestling.core.settings.decision import Decision
from nestling.pipeline.dataset import corrections
from nestling.pipeline.review import images
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.runs import run_detail, step_log
from nestling.pipeline.review.training import training_view
from nestling.pipeline.review.views import View, run_view
from nestling.pipeline.train import control, intake, policies

routes = Blueprint(__name__)


@routes.route("/runs/{run}")
@explained
def get_run(run: str) -> View:
    return run_detail(services(), services().runs.get(run))


@routes.route("/runs/{run}/logs/{step}")
@explained
def get_log(run: str, step: str) -> View:
    return step_log(services(), services().runs.get(run), step)


@routes.route("/runs/{run}/report")
@explained
def get_report(run: str) -> View:
    return Evidence(services(), run).view()


@routes.route("/runs/{run}/training")
@explained
def get_training(run: str) -> View:
    return training_view(services(), services().runs.get(run))


@routes.route("/runs/{run}/problems")
@explained
def list_problems(run: str) -> View:
    problems = Evidence(services(), run).data_report.problems
    return query(routes, ProblemPaging).forwards(problems, lambda shown: [p.model_dump() for p in shown])


@routes.route("/runs/{run}/images")
@explained
def list_images(run: str) -> View:
    return images.image_page(Evidence(services(), run), query(routes, images.ImageQuery))


@routes.route("/runs/{run}/image")
@explained
def get_image(run: str) -> View:
    return images.full_image(Evidence(services(), run), query(routes, ImageName).uri)


@routes.route("/runs/{run}/corrections", methods=["POST"])
@explained
def correct(run: str) -> View:
    asked = body(routes, Corrections).corrections
    upload = corrections.correct(Evidence(services(), run), asked)
    logger.info("Labels were corrected", by=caller(routes), run=run, manifest=upload.uri, images=len(asked))
    # The upload's event starts the same run. Not waiting for it lets the caller follow the run at once.
    started = intake.on_object(services(), upload.key, upload.version_id)
    assert started
    return run_view(started)


@routes.route("/runs/{run}/keep", methods=["POST"])
@explained
def keep(run: str) -> View:
    asked = body(routes, Keeping)
    Evidence(services(), run).keep(asked.uri, asked.keep)
    return asked.model_dump()


@routes.route("/runs/{run}/policy", methods=["POST"])
@explained
def use_policy(run: str) -> View:
    upload = policies.upload(services(), services().runs.get(run), body(routes, Decision))
    logger.info("A policy was chosen", by=caller(routes), run=run, manifest=upload.uri)
    return run_view(intake.on_object(services(), upload.key, upload.version_id))


@routes.route("/runs/{run}/retry", methods=["POST"])
@explained
def retry(run: str) -> View:
    return run_view(control.retry(services(), run))


@routes.route("/runs/{run}/cancel", methods=["POST"])
@explained
def cancel(run: str) -> View:
    return run_view(control.cancel(services(), run, f"{caller(routes)} cancelled it."))


@routes.route("/runs/{run}/register", methods=["POST"])
@explained
def register(run: str) -> View:
    reason = body(routes, Reason).reason
    return run_view(control.register_anyway(services(), run, by=caller(routes), reason=reason))
