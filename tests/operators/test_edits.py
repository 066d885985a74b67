"""Edits to copies that only Split can recognise, since S3 gave the same bytes another ETag."""

import json

from botocore.exceptions import ClientError

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SPLITS
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import corrections
from nestling.pipeline.dataset.corrections import Correction
from nestling.pipeline.dataset.current import project_dataset
from nestling.pipeline.review import images
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.train import policies, records
from tests.operators.conftest import PROJECT
from tests.simulation.programs import CLASSES, photo

A, B = CLASSES[:2]


def sent_in_parts(operator, photos):
    """Examples of these photos, given as (class drawn, number, label), under new keys and ETags."""
    for drawn, number, label in photos:
        key = f"parts/{drawn}-{number}.png"
        operator.s3.write(key, photo(drawn, number)).etag = f'"{key}-2"'
        yield Example(operator.services.bucket.uri(key), label, 1)


def used(operator, run):
    files = (operator.s3.read(RunKeys(run.id).split(split, ".jsonl")) for split in SPLITS)
    rows = (json.loads(line) for file in files for line in file.splitlines())
    return {row["uri"].rpartition("/")[2]: CLASSES[row["label"]] for row in rows}


def test_an_edit_follows_the_bytes_to_another_etag(operator):
    services, evidence = operator.services, Evidence(operator.services, operator.runs[0].id)
    trained = operator.s3.read(RunKeys(evidence.run.id).split("train", ".jsonl")).splitlines()
    wrong, junk = (next(r["uri"] for r in map(json.loads, trained) if r["label"] == n) for n in (0, 1))
    assert images.full_image(evidence, wrong)["label"] == A
    asked = [Correction(uri=wrong, label=B), Correction(uri=junk, drop=True)]
    operator.do(lambda: corrections.correct(services, evidence, asked, "a person"))

    photos = [(label, number, label) for label in (A, B) for number in range(6)]
    run = operator.submit(list(sent_in_parts(operator, photos)))
    expected = {f"{label}-{number}.png": label for label, number, _ in photos} | {wrong.rpartition("/")[2]: B}
    del expected[junk.rpartition("/")[2]]
    assert used(operator, run) == expected
    rows = project_dataset(services, PROJECT, services.projects.settings(PROJECT)).rows
    assert {row.uri.rpartition("/")[2]: row.label for row in rows} == expected


def test_settling_copies_with_different_etags_is_a_new_run(operator):
    cumulative = {"dataset": {"mode": "cumulative"}}
    trained = operator.s3.read(RunKeys(operator.runs[0].id).split("train", ".jsonl")).splitlines()
    uri = next(row["uri"] for row in map(json.loads, trained) if row["label"] == 0)
    number = int(uri.removesuffix(".png").rpartition("-")[2])
    mistaken = operator.submit(list(sent_in_parts(operator, [(A, number, B)])), **cumulative)
    assert mistaken.status == "registered", mistaken.reasons
    settled = operator.submit([Example(uri, A, 1)], **cumulative)
    assert (settled.reused != mistaken.id, settled.changes.relabelled) == (True, 1)


def test_an_owners_overrides_are_not_carried_to_images_that_came_later(operator, held_out):
    services, reviewed = operator.services, operator.run(photos=6, approval="automatic")

    def carried(run):
        upload = operator.do(lambda: corrections.train_again(services, PROJECT, run))
        return records.plan_of(services, services.runs.get(upload.run_id)).settings

    assert carried(reviewed).approval == "automatic"
    operator.run(photos=7, split={"seed": 7})
    decision = DecisionSettings(costs={A: {B: 2}})
    priced = services.runs.get(operator.do(lambda: policies.upload(services, reviewed, decision)).run_id)
    for run, policy in ((reviewed, DecisionSettings()), (priced, decision)):
        settings = carried(run)
        assert (settings.approval, settings.split.seed, settings.decision) == ("manual", 7, policy)


def test_an_owner_who_may_not_read_the_run_index_gets_the_dataset(operator, monkeypatch):
    def denied(*_):
        raise ClientError({"Error": {"Code": "AccessDeniedException"}}, "Query")

    services = operator.services
    monkeypatch.setattr(type(services.runs), "_query", denied)
    assert len(project_dataset(services, PROJECT, services.projects.settings(PROJECT)).rows) == 10
