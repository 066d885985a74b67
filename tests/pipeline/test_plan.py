import pytest

from nestling.aws.etags import list_etags
from nestling.core.dataset.rows import DataReport
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.train import control
from tests.labels.test_accounting import workbook
from tests.pipeline.uploads import BIRDS, act, planned, rows, upload


def plan_of(services, run):
    return services.bucket.read(RunKeys(run.id).plan, Plan)


def test_keys_are_taken_literally(services):
    labels = BIRDS | {"a b+c%20.jpg": "jay", "鳥/ü?#.jpg": "wren"}
    assert rows(services, planned(services, labels)) == labels


def test_a_few_missing_images_are_listed_by_line_and_the_run_goes_on(services):
    run = planned(services, missing=["jay-3.jpg"])
    (problem,) = services.bucket.read(RunKeys(run.id).data_report, DataReport).problems
    assert (run.status, problem.kind, problem.line) == ("running", "missing", 4)


def test_too_many_missing_images_fail_the_run_until_they_are_mended(services):
    run = planned(services, missing=["jay-3.jpg", "jay-4.jpg"])
    assert run.status == "failed"
    assert "2 of 20 images (10.0%)" in run.reasons[0]
    assert "labels.csv line 4" in run.reasons[0]
    for image in ("jay-3.jpg", "jay-4.jpg"):
        services.bucket.put(f"photos/{image}", b"mended")
    assert act(control.retry(services, run.id), "plan")["next"] == "Advance"
    assert rows(services, run) == BIRDS


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (dict.fromkeys(BIRDS, "jay"), "Every image is labelled 'jay'"),
        (dict.fromkeys(BIRDS, "jay") | {"wren-0.jpg": "wren"}, "'wren' has 1 image and needs at least 3"),
    ],
)
def test_fewer_than_two_usable_classes_fail_in_plan(services, labels, message):
    run = planned(services, labels)
    assert (run.status, run.step("plan").status) == ("failed", "failed")
    assert message in run.reasons[0]


def test_a_manifest_cannot_point_a_job_at_a_local_file(services):
    services.projects.change_settings("birds", {"dataset": {"max_bad_share": 0.1}})
    run = upload(services)
    listed = services.bucket.get(run.manifest.key) + b"\n/etc/hosts.png,jay\nfile:///etc/hosts.png,jay"
    key = "manifests/birds/local.csv"
    run = control.on_object(services, key, services.bucket.put(key, listed))
    act(run, "plan")
    assert rows(services, run) == BIRDS


def test_a_workbook_may_be_uploaded_as_it_is(services):
    upload(services)
    table = [[services.bucket.uri(f"photos/{image}"), label] for image, label in BIRDS.items()]
    key = "manifests/birds/labels.xlsx"
    run = control.on_object(services, key, services.bucket.put(key, workbook(Birds=table)))
    act(run, "plan")
    assert rows(services, run) == BIRDS


def test_overrides_reach_their_own_run_alone(services):
    services.projects.change_settings("birds", {"training": {"epochs": 5}})
    services.bucket.put("overrides/mine.toml", b"[training]\nseed = 6")
    first = planned(services, Metadata={"nestling-overrides": "overrides/mine.toml"})
    recipes = [plan_of(services, run).settings.training for run in (first, planned(services))]
    assert [(recipe.seed, recipe.epochs) for recipe in recipes] == [(6, 5), (0, 5)]


def test_a_retry_keeps_the_settings_that_the_run_began_with(services):
    run = planned(services)
    control.cancel(services, run.id)
    services.projects.change_settings("birds", {"gate": {"min_accuracy": 0.1}})
    act(control.retry(services, run.id), "plan")
    assert plan_of(services, run).settings.gate.min_accuracy == 0.8


def test_an_instance_type_that_cannot_train_is_refused_before_any_job(services):
    services.projects.change_settings("birds", {"training": {"instance_type": "ml.c5.large"}})
    assert (
        "no 'ml.c5.large' for training.instance_type. The nearest are ml.c5.xlarge"
        in planned(services).reasons[0]
    )


def test_a_serverless_endpoint_in_a_vpc_is_refused_before_any_job(services):
    services.stack.subnets = ["subnet-1"]
    services.projects.change_settings("birds", {"endpoint": {"serverless_memory_mb": 2048}})
    assert "cannot run in this stack's VPC" in planned(services).reasons[0]


def test_a_slip_in_the_stored_settings_names_their_object(services):
    services.bucket.put("projects/birds/settings.toml", b"aproval = 'automatic'")
    assert "projects/birds/settings.toml: there is no setting aproval" in planned(services).reasons[0]


def test_the_fingerprint_follows_content_and_labels_but_not_order(services):
    def fingerprint(labels, **options):
        return plan_of(services, planned(services, labels, **options)).fingerprint

    first = fingerprint(BIRDS)
    assert fingerprint(dict(reversed(BIRDS.items())), name="other.csv") == first
    assert fingerprint(BIRDS | {"jay-0.jpg": "wren"}) != first
    services.bucket.put("photos/jay-0.jpg", b"another photo")
    assert fingerprint(BIRDS, missing=["jay-0.jpg"]) != first


def test_cumulative_mode_adds_to_earlier_manifests_and_the_newest_label_wins(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    planned(services)
    upload(
        services, {"jay-0.jpg": "wren", "jay-1.jpg": "wren"}
    )  # Overwrites the first, and is not yet planned.
    newest = planned(services, {"jay-1.jpg": "jay", "new.jpg": "jay"}, name="week-3.csv")
    assert rows(services, newest) == BIRDS | {"jay-0.jpg": "wren", "new.jpg": "jay"}


def test_a_manifest_that_was_accepted_is_read_as_it_was_even_without_its_runs_copy(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    old = BIRDS | {"odd.jpg": "NA"}
    refused = planned(services, old, name="old.csv")
    assert "labels.ignore=NA" in refused.reasons[0]
    # An earlier release accepted such a file.
    services.runs.update(refused.id, lambda run: run.step("plan").end())
    assert rows(services, planned(services, name="new.csv")) == old


def test_an_earlier_manifest_that_cannot_be_read_fails_the_run_until_it_is_mended(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    planned(services)
    planned(services, {}, name="week-2.csv")
    run = planned(services, {"new.jpg": "jay"}, name="week-3.csv")
    assert run.status == "failed"
    assert "manifests/birds/week-2.csv, which cannot be read" in run.reasons[0]
    mended = planned(services, {"late.jpg": "wren"}, name="week-2.csv")
    assert rows(services, mended) == BIRDS | {"new.jpg": "jay", "late.jpg": "wren"}


def test_a_models_label_does_not_replace_a_persons(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    planned(services)
    guess = f"image,label,human-annotated\n{services.bucket.uri('photos/jay-0.jpg')},wren,no".encode()
    run = control.on_object(services, key := "manifests/birds/guess.csv", services.bucket.put(key, guess))
    act(run, "plan")
    assert rows(services, run) == BIRDS


def test_a_dropped_image_stays_out_of_a_cumulative_dataset(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    planned(services)
    services.bucket.put(
        "overrides/drop.toml", f"dataset.drop = ['{services.bucket.uri('photos/jay-0.jpg')}']".encode()
    )
    planned(services, {"a.jpg": "jay"}, name="2.csv", Metadata={"nestling-overrides": "overrides/drop.toml"})
    assert "jay-0.jpg" not in rows(services, planned(services, {"b.jpg": "jay"}, name="3.csv"))


def test_deleting_a_manifest_takes_it_out_of_a_cumulative_dataset(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    mistake = planned(services, {"cat.jpg": "cat"}, name="mistake.csv")
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key=mistake.manifest.key)
    assert rows(services, planned(services)) == BIRDS


def test_a_cumulative_dataset_is_held_to_a_manifests_limits(services):
    services.projects.change_settings("birds", {"dataset": {"mode": "cumulative"}})
    many = {f"{number}.jpg": f"class {number}" for number in range(999)}
    upload(services, many, name="many.csv", missing=many)
    (reason,) = planned(services).reasons
    assert "many.csv, the cumulative dataset has 1,001 classes, and the limit is 1,000" in reason


def test_by_default_a_manifest_is_the_whole_dataset(services):
    planned(services, BIRDS | {"old.jpg": "jay"})
    assert rows(services, planned(services, name="next.csv")) == BIRDS


def test_etags_are_found_on_both_sides_of_more_than_a_page_of_other_objects(services):
    for key in ["p/a", "p/z", *(f"p/m{number}" for number in range(1100))]:
        services.bucket.put(key, b"")
    wanted = [services.bucket.uri(key) for key in ("p/a", "p/z")]
    absent = [services.bucket.uri("p/b"), "s3://no-such-bucket/a"]
    assert sorted(list_etags(services.clients, wanted + absent).etags) == wanted


def test_plan_warns_before_any_job_if_process_cannot_finish_in_time(services, monkeypatch):
    monkeypatch.setattr("nestling.core.runs.costs.GFLOP_PER_VCPU_MINUTE", 0.1)
    run = planned(services)
    assert run.estimate.new_images == len(BIRDS)
    assert run.estimate.warning in run.warnings
    assert "Set processing.instances to 2" in run.estimate.warning
    assert not [job for step in run.steps for job in step.jobs]
