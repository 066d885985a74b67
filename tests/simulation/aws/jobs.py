"""SageMaker's jobs. What each does is in programs.py."""

from functools import partialmethod

from tests.simulation import programs
from tests.simulation.aws.session import arn, invalid, refusal
from tests.simulation.scheduler import Killed

_SECONDS_TO_START, _SECONDS_TO_STOP = 1, 0.2


class Job:
    def __init__(self, world, kind, request):
        self._world, self.kind, self.request = world, kind, request
        self.name, self.status, self.facts = request[f"{kind}JobName"], "InProgress", {}
        self._process = world.scheduler.spawn("job", self.name, self._work)

    @property
    def ended(self):
        return self.status not in ("InProgress", "Stopping")

    def describe(self):
        status = self.status.upper() if self.kind == "Compilation" else self.status
        return self.request | self.facts | {f"{self.kind}JobStatus": status}

    def stop(self):
        """It works on for a moment, and so may yet write, or even complete."""

        def kill():
            self._process.dead = True
            self.status = self.status if self.ended else "Stopped"

        self.status = "Stopping"
        self._world.scheduler.spawn("aws", f"stop of {self.name}", kill, _SECONDS_TO_STOP)

    def _work(self):
        try:
            self._world.scheduler.sleep(_SECONDS_TO_START)
            self._world.faults.before_job(self)
            self.facts = programs.run(self._world, self.kind, self.request)
        except Killed:
            self._fail("InternalServerError: We encountered an internal error. Please try again.")
        except (Exception, SystemExit) as error:
            self._fail(f"AlgorithmError: {error}")
            raise
        else:
            self.status = "Completed"

    def _fail(self, reason):
        if not self.ended:
            self.status, self.facts = "Failed", {"FailureReason": reason[:1024]}
            self._world.note(f"fails: {reason[:200]}")


class Jobs:
    def __init__(self, world):
        self._world = world
        self.all: dict[str, Job] = {}

    def _create(self, kind, **request):
        if (name := request[f"{kind}JobName"]) in self.all:
            raise refusal("ResourceInUse", "Job name must be unique within an AWS account and region.")
        self._world.faults.before_creating_job()
        for uri in programs.inputs(request).values():
            if not self._world.s3.under(uri):
                raise invalid(f'No S3 objects found under S3 URL "{uri}" given in input data source.')
        self.all[name] = Job(self._world, kind, request)
        self._world.counts["jobs"] += 1
        return {f"{kind}JobArn": arn(f"{kind.lower()}-job", name)}

    def _describe(self, kind, **named):
        return self._find(kind, named).describe()

    def _stop(self, kind, **named):
        job = self._find(kind, named)
        if job.status != "InProgress":
            raise invalid(f"The request was rejected because the job is in status {job.status}.")
        job.stop()

    def _find(self, kind, named):
        if job := self.all.get(named[f"{kind}JobName"]):
            return job
        raise invalid("Could not find requested job.")

    create_processing_job = partialmethod(_create, "Processing")
    create_training_job = partialmethod(_create, "Training")
    create_compilation_job = partialmethod(_create, "Compilation")
    describe_processing_job = partialmethod(_describe, "Processing")
    describe_training_job = partialmethod(_describe, "Training")
    describe_compilation_job = partialmethod(_describe, "Compilation")
    stop_processing_job = partialmethod(_stop, "Processing")
    stop_training_job = partialmethod(_stop, "Training")
    stop_compilation_job = partialmethod(_stop, "Compilation")
