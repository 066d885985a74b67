"""Plan, for a project of tags."""

import pytest

from nestling.core.dataset.rows import Row
from nestling.core.gate.regression import count_label_changes, too_many_changes
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import ProjectKeys, RunKeys
from tests.pipeline.uploads import BIRDS, planned

SCENES = {f"{n}.jpg": ("sea", "sea|sun", "sun|tree")[n % 3] for n in range(12)}


def tags(services, run):
    found = services.bucket.read_lines(RunKeys(run.id).rows, Row)
    return {row.uri.rpartition("/")[2]: row.tags for row in found}


def test_the_first_run_fixes_the_task_and_a_later_file_of_classes_is_read_as_tags(services):
    first, second = planned(services, SCENES), planned(services, BIRDS)
    assert first.notes == [
        "This run fixed the task of project birds as multi-label: an image has any number of tags."
    ]
    assert (tags(services, first)["1.jpg"], tags(services, second)["jay-0.jpg"]) == (("sea", "sun"), ("jay",))
    assert (second.task, second.notes) == ("multi-label", [])
    assert services.bucket.read(RunKeys(second.id).plan, Plan).task == "multi-label"
    assert "exactly one tag" in second.warnings[0]


def test_tags_are_refused_by_a_project_of_classes_and_join_none_of_its_datasets(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    first, refused, third = (planned(services, labels) for labels in (BIRDS, SCENES, BIRDS))
    assert "as single-label" in first.notes[0]
    assert refused.status == "failed"
    assert "fixed its task as single-label. Use a new project" in refused.reasons[0]
    assert tags(services, third) == dict.fromkeys(BIRDS)


def test_a_project_from_before_tasks_is_single_label(services):
    services.bucket.put(ProjectKeys("birds").ledger, b"any")
    assert "fixed its task as single-label" in planned(services, SCENES).reasons[0]


def test_a_run_that_is_refused_fixes_nothing(services):
    tuning = {"trials": 2, "objective": "validation:mean_average_precision"}
    services.projects.change_settings("birds", {"tuning": tuning})
    assert "single-label training does not measure" in planned(services, BIRDS).reasons[0]
    assert planned(services, SCENES).notes


def test_a_newer_manifest_replaces_an_images_tags_and_renames_reach_the_older(services):
    planned(services, SCENES)
    services.projects.change_settings(
        "birds", {"dataset": {"mode": "cumulative"}, "labels": {"rename": {"tree": "sun"}}}
    )
    run = planned(services, {"1.jpg": "boat|sun", "new.jpg": "sea"}, name="more.csv")
    found = tags(services, run)
    assert (len(found), found["1.jpg"], found["2.jpg"]) == (13, ("boat", "sun"), ("sun",))
    assert "first to use 'boat', so the 11 images from earlier manifests" in run.warnings[-1]


def test_a_tag_that_older_images_are_taken_to_lack_holds_every_run_until_they_are_listed_again(services):
    def holds(labels, name):
        return services.bucket.read(RunKeys(planned(services, labels, name=name).id).plan, Plan).holds

    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    assert holds(SCENES, "1.csv") == []
    assert (
        "2.csv is the first to use 'boat'" in holds({f"b{n}.jpg": "boat|sea" for n in range(3)}, "2.csv")[0]
    )
    assert "2.csv is the first to use 'boat'" in holds({"later.jpg": "sea|sun"}, "3.csv")[0]
    assert holds(SCENES, "4.csv") == []


@pytest.mark.parametrize(
    ("before", "after", "images", "hold"),
    [
        ({"sea"}, {"sea", "boat"}, 100, None),
        ({"sea"}, {"sea", "whale"}, 4, None),
        ({"sea"}, {"sea", "whale"}, 8, "8 gained 'whale'"),
        (set(), {"sea"}, 50, "50 gained 'sea'"),
        ({"sea", "whale"}, {"sea"}, 8, "8 lost 'whale'"),
    ],
)
def test_many_changes_to_known_tags_are_held_and_a_new_tag_is_not(before, after, images, hold):
    unchanged = [({"sea"}, {"sea"})] * 300 + [({"whale"}, {"whale"})] * 12
    reason = too_many_changes(count_label_changes(unchanged + [(before, after)] * images), 1)
    assert hold in reason if hold else reason is None
