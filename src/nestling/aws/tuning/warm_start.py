"""Which earlier tuning jobs a new one may learn from, by SageMaker's rules."""

from collections.abc import Collection, Mapping, Sequence

from nestling.aws.clients import Clients
from nestling.aws.tuning.jobs import Objective, TuningJob, with_ancestors
from nestling.core.errors import InputError
from nestling.core.settings.tuning import MAX_PARENTS, MAX_TRIALS, Tuning

BASIS = "NESTLING_TUNING_BASIS"
"""The tag that stands for everything that shapes a trial's model, other than the tuned values."""
# Every job of ours has these, and SageMaker adds the last by itself.
_ALWAYS = {"sagemaker_program", "sagemaker_submit_directory", "_tuning_objective_metric"}


def parents_for(
    clients: Clients,
    names: Sequence[str],
    tuning: Tuning,
    hyperparameters: Collection[str],
    environment: Mapping[str, str] | None = None,
) -> list[TuningJob]:
    """The named jobs and, since SageMaker does not look further back, as many of their ancestors as fit."""
    parents: list[TuningJob] = []
    for job in with_ancestors(clients, names):
        room = MAX_TRIALS - tuning.trials - sum(len(parent.trials) for parent in parents)
        objection = _objection(job, tuning, set(hyperparameters), room)
        if environment is not None:
            objection = objection or _other_variables(job, with_inherited(environment, [*parents, job]))
        if objection and job.name in names:
            raise InputError(f"tuning.warm_start: {job.name} {objection}")
        if not objection:
            parents.append(job)
    return parents[:MAX_PARENTS]


def with_inherited(environment: Mapping[str, str], parents: Sequence[TuningJob]) -> dict[str, str]:
    """The first release kept a job's basis among its variables, so that job's children must repeat it."""
    theirs = parents[0].environment if parents else {}
    return {**environment, **({BASIS: theirs[BASIS]} if BASIS in theirs else {})}


def basis_of(clients: Clients, job: TuningJob) -> str:
    arn = job.description["HyperParameterTuningJobArn"]
    tags = {
        tag["Key"]: tag["Value"] for tag in clients.pages("sagemaker", "list_tags", "Tags", ResourceArn=arn)
    }
    return str(tags.get(BASIS) or job.environment.get(BASIS, ""))


def _other_variables(job: TuningJob, ours: Mapping[str, str]) -> str:
    if differing := sorted({name for name, _ in job.environment.items() ^ ours.items()}):
        return (
            f"ran with another {', '.join(differing)}, and a warm start keeps its parents' variables. "
            "Leave it out, or start afresh."
        )
    return ""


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
