"""Commands that name a project or a version loosely."""

from types import SimpleNamespace

import pytest

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from nestling.core.errors import ConflictError, NotFoundError
from tests.operators.conftest import PROJECT


def project_of(operator, name=PROJECT, home=None):
    return Project(
        SimpleNamespace(open=lambda: operator.services, progress=ProgressReporter(), home=home), name
    )


def test_a_mistyped_project_is_refused_and_the_real_ones_are_named(operator):
    project = project_of(operator, "prats")
    listings = (project.versions, project.runs, project.releases, project.settings.show, project.dataset)
    others = (project.endpoint, project.prune, project.destroy, project.watch)
    for command in (*listings, *others, lambda: project.approve("latest"), lambda: project.reject(1)):
        with pytest.raises(NotFoundError, match=f"no project 'prats'. The projects are: {PROJECT}"):
            operator.do(command)


def test_a_project_that_was_made_by_mistake_can_be_removed(operator, tmp_path):
    project = project_of(operator, "prats", tmp_path)
    operator.do(lambda: project.settings.set({"gate.min_accuracy": 0.9}))
    assert operator.do(project.versions) == []
    operator.do(lambda: project.erase(all=True, yes=True))
    assert operator.services.projects.names() == [PROJECT]


def test_latest_is_the_newest_pending_version_and_never_a_rollback(operator):
    def approve_latest():
        operator.do(lambda: project_of(operator).approve("latest", wait=False))

    assert [operator.run(photos=photos).version for photos in (6, 7, 8)] == [2, 3, 4]
    operator.decide(4, "rejected")
    approve_latest()
    assert operator.ask()[0] == 3
    with pytest.raises(ConflictError, match="Version 3 is already approved"):
        approve_latest()
