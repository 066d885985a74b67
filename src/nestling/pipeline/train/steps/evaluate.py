"""Evaluate: score the candidate and its rivals on the same test images."""

from contextlib import suppress

from nestling.aws.jobs import JobState
from nestling.core.errors import NotFoundError
from nestling.core.storage.formats import DamagedError
from nestling.core.tasks import TASKS
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.release import decisions
from nestling.pipeline.train.rivals import choose_rivals
from nestling.pipeline.train.run_job import RunJob


class Evaluate(RunJob):
    def request(self, name: str) -> Request:
        arguments = list(self.arguments)
        history = decisions.observe(self.services, self.run.project)
        self.run.baseline = history.baseline()
        self.run.baseline_run = live = history.run_of(self.run.baseline)
        rivals = choose_rivals(self.services, self.plan, history)
        self.bucket.write(self.keys.rivals, rivals)
        for rival in filter(None, [live, *(each.run for each in rivals.former)]):
            # The job reads each one's record as it is stored, so one that is lost or damaged is mended now.
            with suppress(NotFoundError, DamagedError):
                self.services.runs.update(rival)
        if live:
            arguments += ["--live-run", live, "--live-version", str(self.run.baseline)]
        job = self.settings.evaluation
        return self.requests.processing(name, "training.jobs.evaluate", job, arguments=arguments)

    def collect(self, job: JobState) -> None:
        headline = self.bucket.read(self.keys.evaluation, TASKS[self.plan.task].evaluation).headline
        self.run.accuracy, self.run.interval = headline.value, (headline.low, headline.high)
        if self.settings.decision.is_set:
            self.run.trained_model, self.run.model = (
                self.run.as_trained,
                self.bucket.uri(self.keys.policy_model),
            )
