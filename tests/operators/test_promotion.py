"""Promoting a version to another project, on the simulation's in-memory AWS, with the real jobs."""

import hashlib

import pytest

from nestling.core.dataset.examples import Example
from nestling.core.errors import ConflictError, InputError
from nestling.core.runs.run import MODEL_METADATA
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.tasks.task import TASKS
from nestling.pipeline.dataset import submit
from nestling.pipeline.dataset.overrides import put_manifest
from nestling.pipeline.erasure.erase import erase_images
from nestling.pipeline.erasure.survey import Selection
from nestling.pipeline.operations.prune import prune
from nestling.pipeline.release import decisions
from nestling.pipeline.train import control, policies, promotion, records
from tests.operators.conftest import PROJECT
from tests.simulation.acts import SETTINGS
from tests.simulation.programs import CLASSES, photo


def promote(operator, to="prod", number=1):
    services = operator.services
    upload = operator.do(lambda: promotion.offer(services, PROJECT, number, services, to))
    promotion.discard_copy(services, upload)
    return services.runs.get(upload.run_id)


def train(operator, numbers, labels=CLASSES[:2]):
    """Give project prod a live version of its own. `labels` are what it calls the two kinds of photo."""
    bucket, examples = operator.services.bucket, []
    for kind, label in zip(CLASSES, labels, strict=False):
        for number in numbers:
            operator.s3.write(key := f"theirs/{kind}-{number}.png", photo(kind, number))
            examples.append(Example(bucket.uri(key), label, len(examples) + 1))
    settings = SETTINGS | {"approval": "automatic"}
    upload = operator.do(lambda: submit.upload_manifest(bucket, "prod", "p", examples, settings))
    return operator.services.runs.get(upload.run_id)


def judged_on(operator, run):
    table = operator.services.bucket.read_lines(RunKeys(run.id).predictions, TASKS[run.task].prediction)
    return {each.uri for each in table}


@pytest.fixture(autouse=True)
def quiet_target(operator):
    operator.services.projects.change_settings("prod", SETTINGS | {"approval": "automatic"})


def test_the_very_bytes_are_judged_on_what_they_bring_and_wait_for_approval(operator):
    services, (origin,) = operator.services, operator.runs
    run = promote(operator)
    assert (run.status, run.version, run.promoted_from.run) == ("registered", 1, origin.id)
    assert [step.name for step in run.steps if step.jobs] == ["evaluate"]
    assert services.bucket.get(S3Uri.parse(run.model).key) == services.bucket.get(
        S3Uri.parse(origin.model).key
    )
    assert judged_on(operator, run) == judged_on(operator, origin)
    assert "judged on the test images that it brought" in run.reasons[-1]
    assert services.registry.version("prod", 1).approval == "pending"
    assert not operator.s3.under("promotions/")

    operator.delete_run(origin, for_good=True)  # It needs nothing more of where it came from.
    operator.do(lambda: decisions.decide(services, "prod", 1, "approved", by="a person"))
    assert services.endpoints.predict("prod", photo(CLASSES[1], 99))["predictions"][0]["label"] == CLASSES[1]


def test_it_is_judged_on_the_targets_own_test_images_beside_its_live_version(operator):
    theirs = train(operator, range(20, 25))
    run = promote(operator)
    assert (run.status, run.version, run.baseline) == ("registered", 2, 1)
    assert judged_on(operator, run) == judged_on(operator, theirs)
    assert "this project's test images that it never learnt from" in run.reasons[-1]


def test_the_targets_gate_declines_a_model_that_is_wrong_about_its_images(operator):
    train(operator, range(20, 25), labels=CLASSES[1::-1])
    assert promote(operator).status == "declined"


def test_no_image_that_it_learnt_from_is_tested(operator):
    (origin,), theirs = operator.runs, train(operator, range(25))
    bucket = operator.services.bucket
    learnt = b"".join(bucket.get(RunKeys(origin.id).split(s, ".jsonl")) for s in ("train", "validation"))
    leaked = {uri for uri in judged_on(operator, theirs) if f"/{uri.rpartition('/')[2]}".encode() in learnt}
    assert leaked
    assert judged_on(operator, promote(operator)) == judged_on(operator, theirs) - leaked


def test_a_project_that_began_with_a_promotion_can_train_its_own(operator):
    promote(operator)
    operator.do(lambda: decisions.decide(operator.services, "prod", 1, "approved", by="a person"))
    run = train(operator, range(20, 25))
    assert (run.status, run.baseline) == ("registered", 1)
    assert not [warning for warning in run.warnings if "ledger" in warning]


def with_costs(operator, run):
    decision = DecisionSettings(costs={CLASSES[0]: {CLASSES[1]: 2}})
    upload = operator.do(lambda: policies.upload(operator.services, run, decision))
    return operator.services.runs.get(upload.run_id)


def erase(operator, project, numbers):
    hashes = [hashlib.sha256(photo(CLASSES[0], number)).hexdigest() for number in numbers]
    return operator.do(lambda: erase_images(operator.services, project, Selection(hashes), remove=True))


def test_another_policy_is_judged_on_the_targets_images_too_and_waits(operator, held_out):
    theirs = train(operator, range(20, 25))
    run = with_costs(operator, promote(operator, number=operator.run(photos=6).version))
    assert (run.status, run.version) == ("registered", 3), run.reasons
    assert judged_on(operator, run) == judged_on(operator, theirs)
    assert operator.services.registry.version("prod", 3).approval == "pending"
    operator.do(lambda: decisions.decide(operator.services, "prod", 3, "approved", by="a person"))
    assert operator.services.projects.history("prod").live.version == 3


def test_two_promoted_models_do_not_share_the_verdict_on_a_policy(operator, held_out):
    versions = [operator.run(photos=photos).version for photos in (6, 7)]
    first, second = (with_costs(operator, promote(operator, number=number)) for number in versions)
    assert (first.version, second.version, second.reused) == (2, 4, None), second.reasons


def test_pruning_keeps_a_promoted_model_that_carries_a_policy(operator, held_out):
    run = promote(operator, number=with_costs(operator, operator.run(photos=6)).version)
    assert run.trained_model
    operator.do(lambda: prune(operator.services, "prod", remove=True))
    assert records.has_model(operator.services, run)


def test_a_promotion_does_not_bring_back_what_the_target_erased(operator):
    erase(operator, "prod", [0])
    with pytest.raises(ConflictError, match="images that prod has erased"):
        promote(operator)
    assert not operator.s3.under("promotions/")


def test_a_declined_promotion_that_had_erased_images_cannot_be_registered(operator):
    train(operator, range(20, 25), labels=CLASSES[1::-1])
    run = promote(operator)
    erase(operator, "prod", [0])
    with pytest.raises(ConflictError, match="pruned"):
        control.register_anyway(operator.services, run.id, by="a person", reason="It will do.")


def test_erasing_in_the_origin_and_then_the_target_leaves_no_original(operator):
    bucket, key = operator.services.bucket, f"images/{PROJECT}/0123456789abcdef/kept.png"
    operator.s3.write(key, photo(CLASSES[0], 40))
    extra = [Example(bucket.uri(key), CLASSES[0], 1)]
    promote(operator, number=operator.submit(extra, dataset={"mode": "cumulative"}).version)
    assert erase(operator, PROJECT, [40]).shared == {"prod": 1}
    assert erase(operator, "prod", [40]).shared == {}
    assert not bucket.head(key)


def test_a_version_is_not_promoted_to_its_own_project(operator):
    with pytest.raises(InputError, match="already one of parts's"):
        promote(operator, PROJECT)


def test_an_upload_cannot_take_what_was_offered_to_another_project(operator):
    metadata = {MODEL_METADATA: "promotions/prod/0123456789abcdef/"}
    operator.do(lambda: put_manifest(operator.services.bucket, PROJECT, "a", b"", {}, metadata))
    assert "names another project's files" in operator.runs[-1].reasons[0]
