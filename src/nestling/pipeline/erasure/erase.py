"""The order of an erasure: record it, stop what uses the images, remove them, and leave a receipt.

The names are stored in a pending erasure before anything changes, since the files that lead to them are about
to go. Whoever erases next finishes every pending one first.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from nestling.aws.clients import unless_missing
from nestling.aws.log_streams import LogStreams
from nestling.aws.object_versions import erase
from nestling.core.dataset.erasures import ErasedImages
from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import ConflictError, NestlingError, NotFoundError
from nestling.core.runs.run import Run
from nestling.core.storage import names
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import now
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.core.wording import join_few
from nestling.pipeline import batch as batches
from nestling.pipeline.dataset import edit_log
from nestling.pipeline.erasure.redaction import Redactor
from nestling.pipeline.erasure.storage import PROJECT_FOLDERS, BucketEraser
from nestling.pipeline.erasure.survey import (
    Erasure,
    Selection,
    Survey,
    records_in,
    unplanned_uploads,
    versions_under,
)
from nestling.pipeline.erasure.tracking import TrackedRuns
from nestling.pipeline.jobs.standalone import running_jobs
from nestling.pipeline.operations import needs, teardown
from nestling.pipeline.release import endpoint
from nestling.pipeline.services import Services
from nestling.pipeline.train import control, records

_PATIENCE_SECONDS, _POLL_SECONDS = 3600, 2
_PASSES = 10
_UPLOAD_FOLDERS = ("images", "scripts", "weights")


@dataclass
class Outcome:
    images: int = 0
    versions: list[int] = field(default_factory=list)
    shared: dict[str, int] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)
    receipt: str | None = None
    warnings: list[str] = field(default_factory=list)
    uris: set[str] = field(default_factory=set)
    """Every name that the images had, for the caller to forget too."""


def erase_images(services: Services, project: str, selection: Selection, *, remove: bool) -> Outcome:
    """Without `remove`, nothing is changed."""
    bucket, keys = services.bucket, ProjectKeys(project)
    pending = [bucket.read(key, Erasure) for key in bucket.keys(keys.pending_erasures)]
    erasures = list(pending)
    for erasure in pending if remove else ():
        _Eraser(services, erasure).finish()
    if not any(erasure.receipt.whole_project for erasure in pending):
        if (
            selection.whole_project
            and project not in services.projects.names()
            and any(bucket.keys(keys.erasures))
        ):
            return Outcome()
        erasure = Survey(services, services.projects.require(project)).erasure(selection, services.caller())
        erasures.append(erasure)
        if remove:
            _Eraser(services, erasure).finish()
    return Outcome(
        images=len({each for erasure in erasures for each in erasure.receipt.hashes}),
        versions=sorted({number for erasure in erasures for number in erasure.receipt.versions}),
        shared={name: count for erasure in erasures for name, count in erasure.receipt.shared.items()},
        outside=sorted({uri for erasure in erasures for uri in erasure.outside}),
        receipt=bucket.uri(keys.receipt(erasures[-1].id)) if remove else None,
        warnings=list(dict.fromkeys(warning for erasure in erasures for warning in erasure.warnings)),
        uris={uri for erasure in erasures for uri in erasure.traces.uris},
    )


class _Eraser:
    def __init__(self, services: Services, erasure: Erasure) -> None:
        self._services, self._bucket, self._erasure = services, services.bucket, erasure
        self._project, self._redactor = erasure.receipt.project, Redactor(erasure.traces)
        self._keys, self._logs = ProjectKeys(self._project), LogStreams(services.clients, services.stack.name)
        self._pending = f"{self._keys.pending_erasures}{erasure.id}.json"

    def finish(self) -> None:
        self._save()
        if self._erasure.receipt.whole_project:
            self._delete_project()
        else:
            self._erase_images()
        self._erasure.receipt.finished = now()
        self._bucket.write(self._keys.receipt(self._erasure.id), self._erasure.receipt)
        self._delete(self._pending)

    def _erase_images(self) -> None:
        services, erasure = self._services, self._erasure
        self._remember()
        edit_log.load(services, self._project)  # An earlier release's edits are read from files that change.
        self._wait("the work under way to end", self._is_quiet)
        # A run that could not be stopped has registered its version since the survey.
        Survey(services, self._project).add_models(erasure)
        self._save()
        self._remember()
        self._retire_runs()
        self._note_job_records()
        eraser = BucketEraser(services, erasure)
        # What a run or a release copied during one pass is found by the next.
        for _ in range(_PASSES):
            if not eraser.erase_from_project():
                break
            self._wait("the work under way to end", self._is_quiet)
        else:
            raise NestlingError("New copies of the images kept arriving. Erase again once they have stopped.")
        # Another project may have begun to use the images while this waited.
        Survey(services, self._project).add_others(erasure)
        self._save()
        BucketEraser(services, erasure).erase_shared()
        tracked = TrackedRuns(services, self._project)
        tracked.redact(self._redactor)
        eraser.redact(tracked.in_bucket())
        self._note_servers(tracked)
        self._delete_mentions()
        self._reload_endpoint()
        for run_id in sorted(erasure.stopped):
            with suppress(ConflictError, NotFoundError, DamagedError):
                control.retry(services, run_id)

    def _delete_project(self) -> None:
        services, project = self._services, self._project
        teardown.destroy(services, project)
        self._delete(self._keys.manifests)  # First, or the sweep would start their runs again.
        self._wait("the project's jobs to stop", self._is_quiet)
        tracked = TrackedRuns(services, project)
        tracked.redact(self._redactor)
        tracked.delete()
        erase(services.clients, self._bucket.name, tracked.in_bucket())
        self._note_servers(tracked)
        self._note_job_records()
        BucketEraser(services, self._erasure).erase_shared()
        self._delete_mentions()
        is_ours = re.compile(
            rf"{services.stack.name}-{project}-([0-9a-f]{{10}}|r\d+-[0-9a-f]{{4}}|batch-[0-9a-f]{{8}})-"
        ).match
        self._logs.delete_of_jobs(f"{services.stack.name}-{project}-", is_ours)
        for endpoints in (services.endpoints, services.smoke_tests):
            self._logs.delete_of_endpoint(endpoints.name(project))
        with unless_missing():
            for version in services.registry.versions(project):
                services.clients["sagemaker"].delete_model_package(ModelPackageName=version.arn)
            services.clients["sagemaker"].delete_model_package_group(
                ModelPackageGroupName=services.stack.resource(project)
            )
        needed = needs.lent_models(services, project) | {
            S3Uri.parse(u).key for u in self._erasure.others.uris
        }
        checkpoints = versions_under(services, f"checkpoints/{project}-")
        files = [version for version in checkpoints if names.is_run(version.key.split("/")[1], project)]
        files += versions_under(
            services, *(f"{folder}/{project}/" for folder in (*_UPLOAD_FOLDERS, *PROJECT_FOLDERS))
        )
        for entry in list(services.runs.entries(project)):
            services.runs.unindex(project, entry.position)
        erase(services.clients, self._bucket.name, [file for file in files if file.key not in needed])

    def _remember(self) -> None:
        """From here on, no run takes the images."""
        traces = self._erasure.traces

        def add(erased: ErasedImages) -> None:
            erased.hashes |= traces.hashes
            erased.etags |= traces.etags
            erased.uri_digests |= set(map(digest, traces.uris))
            erased.runs |= self._erasure.runs

        self._bucket.update(self._keys.erased, ErasedImages, add, ErasedImages)

    def _is_quiet(self) -> bool:
        """Cancel the runs that have the images. Returns whether no work is left that could copy them."""
        services, project, busy = self._services, self._project, False
        for upload in unplanned_uploads(services, project):
            with suppress(NotFoundError, DamagedError):  # Its event may be late, or its execution lost.
                if (waiting := services.runs.create(Run.of(upload))).status == "running":
                    control.recover(services, waiting)
                    busy = True
        for run in services.runs.newest_first(project):
            is_going = services.train_machine.status(control.execution_name(run)) == "RUNNING"
            if run.status != "running":
                steps = [*run.steps, run.tracking.step] if run.status == "cancelled" or is_going else []
                states = (services.jobs.state(step.jobs[-1]) for step in steps if step.jobs)
                busy |= is_going or any(state and state.status == "running" for state in states)
            elif run.step("plan").settled and self._has_images(run):
                busy = True
                self._erasure.stopped.add(run.id)
                self._save()
                with suppress(ConflictError, NotFoundError):  # It has ended, or is about to.
                    control.cancel(
                        services, run.id, "Some of its images are being erased. It then starts again."
                    )
            elif run.promoted_from:  # It is judged on another run's test images.
                busy |= is_going
            elif run.step("split").status == "running":  # It may be choosing a student's unlabelled images.
                busy |= is_going and records.plan_of(services, run).settings.model.prefer == "size"
        folders = (f"{folder}/{project}/" for folder in ("evaluations", "suggestions", "traffic"))
        states = (services.jobs.state(job) for job in batches.unfinished(services, project))
        return not (
            busy
            or services.projects.history(project).active
            or running_jobs(services, *folders)
            or any(state and state.status == "running" for state in states)
        )

    def _has_images(self, run: Run) -> bool:
        keys = RunKeys(run.id)
        tables = [keys.split(split, ".jsonl") for split in SPLITS] if run.promoted_from else [keys.rows]
        rows = (
            v for v in versions_under(self._services, *tables, keys.unlabelled) if v.latest and not v.marker
        )
        return any(
            self._redactor.is_record(row) for version in rows for row in records_in(self._bucket, version)
        )

    def _retire_runs(self) -> None:
        """A run that had the images and made no version may not go on from its model or its checkpoints."""
        for run in list(self._services.runs.newest_first(self._project)):
            if run.status == "running" or not self._has_images(run):
                continue
            if run.status != "registered":
                with suppress(NotFoundError, DamagedError):
                    self._services.runs.update(run.id, lambda stored: setattr(stored, "pruned", now()))
            self._delete(RunKeys(run.id).checkpoints)  # A script's copies of the shards lie there too.

    def _reload_endpoint(self) -> None:
        """Its instances hold the artifact as it was."""
        services, project = self._services, self._project
        live = services.projects.history(project).live
        head = services.bucket.head(S3Uri.parse(live.artifact).key) if live and live.artifact else None
        if not (live and head and live.is_rewritten(head)):
            return
        with suppress(ConflictError):  # No version is approved.
            endpoint.start(services, project)
        self._wait("the endpoint", lambda: not services.projects.history(project).active)
        if services.projects.history(project).live == live:
            self._erasure.warnings.append(
                f"The endpoint could not be restarted, so it holds the images' embeddings until its next "
                f"release. `nestling releases --project {project}` says why."
            )

    def _delete_mentions(self) -> None:
        self._logs.delete_mentioning(lambda line: self._redactor.text(line) != line)

    def _note_servers(self, tracked: TrackedRuns) -> None:
        for server, runs in tracked.out_of_reach().items():
            self._erasure.warnings.append(
                f"MLflow at {server} is not the stack's to change. Its runs {join_few(runs)} may hold the "
                "images' names and embeddings: delete them there, then use `mlflow gc`."
            )

    def _note_job_records(self) -> None:
        runs = self._services.runs.newest_first(self._project)
        failed = (step for run in runs for step in run.steps if step.status == "failed" or len(step.jobs) > 1)
        for job in (job for step in failed for job in step.jobs):
            if (state := self._services.jobs.state(job)) and self._redactor.text(
                state.reason
            ) != state.reason:
                self._erasure.warnings.append(
                    f"The failure message of job {job.name} names an image. SageMaker and Step Functions "
                    "offer no way to delete such a record."
                )

    def _wait(self, what: str, is_done: Callable[[], bool]) -> None:
        for _ in range(_PATIENCE_SECONDS // _POLL_SECONDS):
            if is_done():
                return
            time.sleep(_POLL_SECONDS)
        raise NestlingError(f"The erasure waited an hour for {what}. Erase again to finish it.")

    def _save(self) -> None:
        self._bucket.write(self._pending, self._erasure)

    def _delete(self, prefix: str) -> None:
        versions = versions_under(self._services, prefix)
        for latest in (False, True):  # So that no earlier version comes back.
            erase(self._services.clients, self._bucket.name, [v for v in versions if v.latest == latest])
