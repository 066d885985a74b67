"""Offering a version's model to another project."""

import time

from nestling.client.arguments import version_number
from nestling.client.following import await_run
from nestling.client.runs import conclude
from nestling.client.session import ProjectClient, StackClient, translate_errors
from nestling.core.storage.names import check_project
from nestling.pipeline.review.views import Run
from nestling.pipeline.train import promotion


class PromotionMethods(ProjectClient):
    """Promoting a version."""

    @translate_errors
    def promote(
        self, version: int | None, to: str, *, to_stack: str | StackClient | None = None, wait: bool = True
    ) -> Run:
        """Follow a run that offers a version's very model to project `to`, whose gate judges it.

        `to_stack` is a deployed stack's name, or a connection to any stack. Nothing is trained.
        """
        number, to, progress = version_number(version), check_project(to), self._session.progress
        source, target = self._session.open(), self._session.reaching(to_stack).open()
        upload = promotion.offer(source, source.projects.require(self.name), number, target, to)
        run = await_run(target, upload)
        while run.status == "running" and not run.step("plan").settled:
            time.sleep(0.5)
            run = target.runs.get(run.id)
        promotion.discard_copy(target, upload)
        return conclude(target, run, wait, progress)
