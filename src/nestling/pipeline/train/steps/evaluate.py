"""Evaluate: score the candidate and its rivals on the same test images."""

from nestling.aws.jobs import JobState
from nestling.core.tasks import TASKS
from nestling.pipeline.job_requests import Request
from nestling.pipeline.release import decisions
from nestling.pipeline.train.rivals import choose_rivals
from nestling.pipeline.train.run_job import RunJob


class Evaluate(RunJob):
    def request(self, name: str) -> Request:
        arguments = list(self.arguments)
        history = decisions.observe(self.services, self.run.project)
        self.run.baseline = history.baseline()
        self.bucket.write(self.keys.rivals, choose_rivals(self.services, self.plan, history))
        if self.run.baseline and (live := self._run_of(self.run.baseline)):
            arguments += ["--live-run", live, "--live-version", str(self.run.baseline)]
        job = self.settings.evaluation
        return self.requests.processing(name, "training.jobs.evaluate", job, arguments=arguments)

    def collect(self, job: JobState) -> None:
        headline = self.bucket.read(self.keys.evaluation, TASKS[self.plan.task].evaluation).headline
        self.run.accuracy, self.run.interval = headline.value, (headline.low, headline.high)

    def _run_of(self, version: int) -> str | None:
        return self.services.registry.version(self.run.project, version).run
