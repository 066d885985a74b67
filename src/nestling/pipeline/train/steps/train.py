"""Train: one training job or, where the settings ask for trials, a tuning job."""

from nestling.core.runs.run import Run
from nestling.core.runs.steps import Failure, Move
from nestling.pipeline.services import Services
from nestling.pipeline.train import records
from nestling.pipeline.train.training import Train
from nestling.pipeline.train.tuning import Tune


def take(services: Services, run: Run, caught: Failure | None) -> Move:
    plan = records.plan_of(services, run)
    run.model, run.trained_model = run.as_trained, None
    return (Tune if plan.settings.tuning.trials > 1 else Train)(services, run, plan).go_on(caught)
