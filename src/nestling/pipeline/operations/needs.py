"""What a project's versions, runs and releases still need. docs/operating.md gives the same rules."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from nestling.core.history import History, Release
from nestling.core.runs.run import Plan, Run
from nestling.core.storage.documents import now
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.storage.names import is_run
from nestling.pipeline.services import Services

# MLflow is given a run's model after the run ends. Past this, nothing is going to.
_TRACKING = timedelta(days=1)


@dataclass(frozen=True)
class Needs:
    runs: dict[str, Run]
    """Every run that has a record."""
    kept: set[str]
    """The runs that can still be released, registered or retried, and those that they depend on."""
    in_use: set[str]
    """Those of them that work is reading or writing now."""
    models: set[str]
    """The keys of the kept runs' models, and of any that another project's run took from a warm start."""
    spent: set[int]
    """The releases that have ended."""
    served: set[str]
    """The keys of the artifacts that an endpoint loads, or is about to, and of their compiled graphs."""
    shipped: dict[str, str | None]
    """The key of the artifact that each version would return with, and that version's run."""

    @classmethod
    def read(cls, services: Services, project: str) -> Self:
        found = map(services.runs.find, services.runs.stored_ids(project))
        runs = {run.id: run for run in found if run}
        versions = services.registry.versions(project)
        run_of = {version.number: version.run for version in versions}
        history, endpoint = services.projects.history(project), services.endpoints.state(project)
        serving = _serving(history, endpoint.config if endpoint else None)
        in_use = _in_use(services, runs)
        wanted = [
            *(version.run for version in versions if version.approval != "rejected"),
            *(release.run or run_of.get(release.version) for release in serving),
            *(run_of.get(run.baseline or 0) for run in runs.values() if run.status == "running"),
            *_newest(runs),
            *in_use,
        ]
        lent = lent_models(services, project)
        kept = _with_sources(runs, {*filter(None, wanted), *map(_holder, lent)})
        last_live = {release.version: release for release in history.releases if release.status == "live"}
        models = (uri for run in runs.values() if run.id in kept for uri in (run.model, run.trained_model))
        return cls(
            runs=runs,
            kept=kept,
            in_use=in_use,
            models=lent | {_key(uri) for uri in models if uri},
            spent={release.number for release in history.releases if release.status != "running"},
            served={_key(uri) for r in serving for uri in (r.artifact, r.graph and r.compiled) if uri},
            shipped={_key(r.artifact): run_of[n] for n, r in last_live.items() if r.artifact and n in run_of},
        )


def _serving(history: History, config: str | None) -> list[Release]:
    """Those that serve or may be about to, and the version before, so that a rejection can be undone."""
    live = [release for release in history.releases if release.status == "live"]
    before = [release for release in live if release.version != live[-1].version]
    on_endpoint = [release for release in history.releases if config and release.config == config]
    return [*live[-1:], *before[-1:], *on_endpoint, *filter(None, [history.active])]


def _newest(runs: dict[str, Run]) -> list[str]:
    """The last run to reach a verdict, and those after it."""
    ordered = sorted(runs.values(), key=lambda run: run.order)
    verdicts = (place for place, run in enumerate(ordered) if run.status in ("registered", "declined"))
    return [run.id for run in ordered[max(verdicts, default=0) :]]


def _in_use(services: Services, runs: dict[str, Run]) -> set[str]:
    def plan_of(run: Run) -> Plan | None:
        return services.bucket.find(RunKeys(run.id).plan, Plan)

    running = [run for run in runs.values() if run.status == "running"]
    plans = [plan for run in running if not run.step("train").settled and (plan := plan_of(run))]

    def may_be_taken(run: Run) -> bool:
        """A run that is under way may have chosen this one's model, and not yet have recorded that."""
        own = plan_of(run) if plans and run.model else None
        return own is not None and any(
            (plan.model_fingerprint or plan.fingerprint) == (own.model_fingerprint or own.fingerprint)
            or bool(plan.settings.tuning.warm_start and own.settings.tuning.trials > 1)
            for plan in plans
        )

    def being_tracked(run: Run) -> bool:
        return bool(run.finished and run.tracking.is_due(run.finished) and now() - run.finished < _TRACKING)

    return {run.id for run in runs.values() if run in running or being_tracked(run) or may_be_taken(run)}


def lent_models(services: Services, project: str) -> set[str]:
    """The keys of this project's models that other projects' runs took from a warm start."""
    others = (name for name in services.projects.names() if name != project)
    runs = (run for name in others for run in services.runs.newest_first(name) if not run.pruned)
    keys = (_key(run.as_trained) for run in runs if run.as_trained)
    return {key for key in keys if is_run(_holder(key), project)}


def _with_sources(runs: dict[str, Run], wanted: set[str]) -> set[str]:
    """With the runs whose result they name, and those in whose folders their models lie."""
    kept: set[str] = set()
    while wanted:
        kept |= wanted
        named = [runs[run_id] for run_id in wanted if run_id in runs]
        wanted = {run.reused for run in named if run.reused}
        wanted |= {_holder(_key(run.as_trained)) for run in named if run.as_trained}
        wanted -= kept
    return kept


def _key(uri: str) -> str:
    return S3Uri.parse(uri).key


def _holder(key: str) -> str:
    """The run in whose folder a key lies."""
    return "".join(key.split("/")[2:3])
