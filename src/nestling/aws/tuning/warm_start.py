"""Which earlier tuning jobs a new one may learn from, by SageMaker's rules."""

from collections.abc import Collection, Sequence

from nestling.aws.clients import Clients
from nestling.aws.tuning.jobs import Objective, TuningJob, with_ancestors
from nestling.core.errors import InputError
from nestling.core.settings.tuning import MAX_PARENTS, MAX_TRIALS, Tuning

# Every job of ours has these, and SageMaker adds the last by itself.
_ALWAYS = {"sagemaker_program", "sagemaker_submit_directory", "_tuning_objective_metric"}


def parents_for(
    clients: Clients, names: Sequence[str], tuning: Tuning, hyperparameters: Collection[str]
) -> list[TuningJob]:
    """The named jobs and, since SageMaker does not look further back, as many of their ancestors as fit."""
    parents: list[TuningJob] = []
    for job in with_ancestors(clients, names):
        room = MAX_TRIALS - tuning.trials - sum(len(parent.trials) for parent in parents)
        objection = _objection(job, tuning, set(hyperparameters), room)
        if objection and job.name in names:
            raise InputError(f"tuning.warm_start: {job.name} {objection}")
        if not objection:
            parents.append(job)
    return parents[:MAX_PARENTS]


def _objection(job: TuningJob, tuning: Tuning, hyperparameters: set[str], room: int) -> str:
    if job.running:
        return "is still running. Wait for it to end."
    if others := job.objectives - {Objective(tuning.objective, tuning.minimises)}:
        return f"{min(others)}, and a warm start keeps its parents' objective. Set tuning.objective to match."
    theirs = {each.name for each in job.ranges}.union(
        *(d.get("StaticHyperParameters", {}) for d in job.definitions)
    )
    if differing := sorted((theirs ^ hyperparameters) - _ALWAYS):
        return (
            f"and this run must have the same hyperparameters, tuned or not, but only one of them has "
            f"{', '.join(differing)}. Match its training settings, or start afresh."
        )
    if len(job.trials) > room:
        return (
            f"brings the trials, parents' included, past {MAX_TRIALS}. Ask for fewer, or name fewer parents."
        )
    return ""
