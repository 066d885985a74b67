import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nestling.core.errors import InputError
from nestling.core.labels.files import SUFFIXES
from nestling.core.storage import names
from nestling.core.storage.layout import S3Uri
from nestling.core.storage.names import MANIFEST_SUFFIXES, manifest_project

projects = st.from_regex(names.PROJECT, fullmatch=True)
stacks = st.from_regex(names.STACK, fullmatch=True)


@settings(derandomize=True)
@given(stacks, projects, st.sampled_from([32, 63]))
def test_every_attempt_gets_its_own_legal_name_within_the_stacks_reach(stack, project, limit):
    run = names.run_id(project, "bucket", "key", "version")
    made = [names.resource_name(stack, run, "evaluate", attempt, limit=limit) for attempt in range(1, 20)]
    made.append(names.resource_name(stack, project, limit=limit))
    assert len(set(made)) == len(made)
    for name in made:
        assert re.fullmatch(r"[a-z][a-z0-9-]*[a-z0-9]", name)
        assert len(name) <= limit
        assert name.startswith(f"{stack}-")
    assert names.project_of(run) == project


@pytest.mark.parametrize("project", ["", "Birds", "1st", "a_b", "a" * 25, "birds\n", "../x"])
def test_a_bad_project_name_is_told_the_rule(project):
    with pytest.raises(InputError, match="24 lower-case letters"):
        names.check_project(project)


@pytest.mark.parametrize(
    ("key", "project"),
    [
        ("manifests/birds/a.manifest", "birds"),
        ("manifests/birds/2026/week 1+%.CSV", "birds"),
        ("manifests/birds/training/labels.csv", "birds"),
        ("manifests/birds/data/annotations/labels.csv", "birds"),
        ("manifests/birds/sets/training/2024/labels.csv", "birds"),
        ("manifests/birds/job/manifests/output/output.manifest", "birds"),
        ("manifests/birds/job/manifests/intermediate/1/output.manifest", None),
        ("manifests/birds/manifests/intermediate/1/output.manifest", None),
        ("manifests/birds/job/annotations/worker-response/iteration-1/0/a.json", None),
        ("manifests/birds/job/activelearning/1/selection.manifest", None),
        ("manifests/birds/train.txt", "birds"),
        ("manifests/birds/README.roboflow.txt", None),
        ("manifests/birds/photo.jpg", None),
        ("manifests/birds/._labels.csv", None),
        ("manifests/birds/folder.json/", None),
        ("runs/birds/plan.json", None),
    ],
)
def test_which_objects_start_a_run(key, project):
    assert manifest_project(key) == project


@pytest.mark.parametrize("key", ["manifests/labels.csv", "manifests/My Birds/labels.csv"])
def test_a_manifest_outside_a_projects_folder_is_refused(key):
    with pytest.raises(InputError):
        manifest_project(key)


def test_every_kind_of_file_that_can_be_read_starts_a_run():
    assert {*MANIFEST_SUFFIXES, ".parquet"} == set(SUFFIXES)


def test_keys_are_literal():
    assert S3Uri.parse("s3://b/a b+c%20?d#é.jpg") == ("b", "a b+c%20?d#é.jpg")
