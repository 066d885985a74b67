import json

import pytest

from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import NestlingError
from nestling.core.history import History
from nestling.core.models import selection
from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import LIGHTER, BackboneSelection, ModelSelection
from nestling.core.settings import resolve
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.train import control
from tests.heads.synthetic import made_up
from tests.heads.workshop import Workshop
from tests.pipeline.uploads import act
from training.data import backbone_sample
from training.heads.backbone_selection import select_backbone
from training.heads.ensemble import Ensemble

SMALL, USUAL, LARGE, BASE = (
    BackboneConfig(size=112),
    BackboneConfig(),
    BackboneConfig(size=448),
    BackboneConfig(backbone="dinov2-base"),
)
ANY_SPEED, ACCURACY = ({"model": {"prefer": prefer}} for prefer in ("speed", "accuracy"))
SPEED = {"model": {"prefer": "speed", "backbone": "dinov2-small"}}
SAMPLE = 30


@pytest.fixture
def workshop(services, monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "FEWEST", SAMPLE)
    return Workshop(services, monkeypatch, tmp_path)


def choice_of(services, run):
    return services.bucket.read(RunKeys(run.id).backbone_selection, BackboneSelection)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        (ANY_SPEED, [LIGHTER, SMALL, USUAL]),
        (SPEED, [SMALL, USUAL]),
        (ACCURACY, [USUAL, BASE, LARGE]),
        ({"model": {"prefer": "accuracy", "backbone": "dinov2-small"}}, [USUAL, LARGE]),
        ({"model": {"prefer": "accuracy", "weights": "s3://b/mine"}}, [USUAL, LARGE]),
        (
            {"model": {"prefer": "speed", "backbone": "resnet18"}},
            [BackboneConfig(backbone="resnet18", size=size) for size in (112, 224)],
        ),
        (SPEED | {"training": {"entry_point": "mine.py", "source_dir": "s3://b/mine"}}, []),
    ],
)
def test_a_named_backbone_is_obeyed_and_a_users_script_gets_the_usual_pass(settings, expected):
    assert selection.candidate_configs(resolve(settings)) == expected


def test_speed_takes_only_a_sample_through_the_usual_pass_and_a_retrain_pays_for_new_images(workshop):
    planned = workshop.plan(SPEED, stripe=4)
    assert "about 0.9 times as long" in planned.forecast
    run = workshop.make_dataset(planned)
    assert (workshop.plan_of(run).backbone_config, workshop.looked) == (SMALL, {112: 48, 224: SAMPLE})
    assert [len(run.step(name).jobs) for name in ("process", "select", "split")] == [1, 1, 1]
    assert run.step("reprocess").status == "skipped"
    workshop.make_dataset(workshop.plan(SPEED, stripe=4, count=54))
    assert workshop.looked[112] == 6 >= workshop.looked[224]


def test_speed_tries_the_lighter_backbone_first_and_a_small_change_compares_nothing(workshop, monkeypatch):
    monkeypatch.setattr(backbone_sample, "_FEWEST_TO_STOP", SAMPLE // 2)
    monkeypatch.setattr(selection, "_SETTLED_PER_CLASS", 5)
    run = workshop.make_dataset(workshop.plan(ANY_SPEED, stripe=2))
    chosen = choice_of(workshop.services, run)
    assert ([each.backbone_config for each in chosen.tried], chosen.kept) == ([LIGHTER, USUAL], LIGHTER)
    assert (chosen.images, workshop.looked) == (SAMPLE // 2, {224: 48 + SAMPLE // 2})
    assert "which learnt from" in chosen.why

    def with_a_recipe(stored):
        stored.recipe = ModelSelection(
            **dict(LIGHTER), heads=["probe"], why="", tried=[], images=0, passes=chosen
        )

    workshop.services.runs.update(run.id, with_a_recipe)
    later = workshop.make_dataset(workshop.plan(ANY_SPEED, stripe=2, count=50))
    assert (later.step("select").jobs, later.forecast, workshop.looked) == ([], None, {224: 2})
    assert choice_of(workshop.services, later) == chosen


def test_speed_goes_on_without_a_backbone_whose_weights_cannot_be_had(workshop, monkeypatch):
    def refuse(*_):
        raise NestlingError("Could not download it.")

    monkeypatch.setattr("training.jobs.prepare.locate", refuse)
    run = workshop.make_dataset(workshop.plan(ANY_SPEED, stripe=4), unprepared=[LIGHTER])
    assert (workshop.plan_of(run).backbone_config, workshop.looked) == (SMALL, {112: 48, 224: SAMPLE})
    assert any("went on without it" in warning for warning in run.warnings)
    assert run.step("reprocess").status == "skipped"
    assert len(workshop.services.bucket.versions_of(RunKeys(run.id).plan)) == 1


def test_accuracy_keeps_the_pass_that_helps_and_no_test_image_takes_part(workshop, services, monkeypatch):
    sampled, sample = [], selection.balanced_sample
    monkeypatch.setattr(
        selection, "balanced_sample", lambda rows, room: sampled.extend(rows) or sample(rows, room)
    )
    run = workshop.make_dataset(workshop.plan(ACCURACY, stripe=1))
    keys, used = RunKeys(run.id), workshop.plan_of(run)
    assert len(services.bucket.versions_of(keys.plan)) == 1
    assert [len(run.step(name).jobs) for name in ("process", "select", "reprocess", "split")] == [1] * 4
    assert (used.backbone_config, workshop.looked) == (LARGE, {224: 48 + SAMPLE, 448: 48})
    assert services.bucket.read(keys.summary, DatasetSummary).backbone_key == used.backbone_key
    assert used.backbone_key in json.dumps(act(run, "train")["request"])
    tested = {
        json.loads(line)["uri"] for line in services.bucket.get(keys.split("test", ".jsonl")).splitlines()
    }
    assert len(sampled) == 48 - len(tested)
    assert tested.isdisjoint(row.uri for row in sampled)

    services.runs.update(run.id, lambda stored: stored.finish("failed", []))
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key=keys.summary)
    act(run := control.retry(services, run.id), "plan")
    assert workshop.plan_of(workshop.make_dataset(run)) == used, "a retry keeps the passes and the choice"
    assert not workshop.looked


def test_a_balanced_run_skips_the_choice(workshop):
    run = workshop.make_dataset(workshop.plan({}, stripe=4))
    assert [run.step(name).status for name in ("select", "reprocess", "split")] == [
        "skipped",
        "skipped",
        "done",
    ]


def test_a_run_whose_older_split_job_chose_another_backbone_is_planned_afresh(workshop, services):
    run = workshop.make_dataset(workshop.plan(ACCURACY, stripe=1))
    # Such a job ends having written its choice, and no dataset.
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key=RunKeys(run.id).summary)

    def await_split(stored):
        stored.step("split").begin()
        stored.step("split").awaiting_job = True

    assert act(services.runs.update(run.id, await_split), "split")["next"] == "Done"
    assert act(run, "plan")["next"] == "Advance"
    run = workshop.make_dataset(run)
    assert (workshop.plan_of(run).backbone_config, run.step("select").cached, workshop.looked) == (
        LARGE,
        True,
        {},
    )
    assert sum(run.splits.values()) == 48


def test_speed_goes_back_to_the_usual_pass_where_the_cheap_one_is_worse_also_for_tags(workshop, services):
    tagged = SPEED | {"labels": {"separator": "|"}}
    run = workshop.make_dataset(workshop.plan(tagged, stripe=2, labels=("cloth|plain", "striped")))
    chosen = choice_of(services, run)
    assert (run.task, workshop.plan_of(run).backbone_config) == ("multi-label", USUAL)
    assert workshop.looked == {112: 48, 224: 48}
    assert "at 112 px the model was worse" in chosen.why
    assert chosen.tried[0].mean_average_precision < chosen.tried[1].mean_average_precision


@pytest.mark.parametrize(("was", "first"), [("accuracy", BASE), ("speed", USUAL)])
def test_a_run_starts_with_the_live_versions_pass_if_the_preference_is_the_same(
    workshop, monkeypatch, was, first
):
    kept = BASE.model_dump() | {"heads": ["blocks"]}
    trial = kept | {"loss": 0, "accuracy": 1, "balanced_accuracy": 1, "cost": 1, "kept": True}
    passes = BackboneSelection(prefer=was, why="", tried=[trial], images=0)
    live = ModelSelection(**kept, why="", tried=[], images=0, passes=passes)

    def with_that_recipe(stored):
        stored.recipe = live
        stored.finish("cancelled", [])

    earlier = workshop.services.runs.update(workshop.plan({}, stripe=1, count=8).id, with_that_recipe)
    monkeypatch.setattr(History, "baseline", lambda _: 1)
    monkeypatch.setattr(History, "run_of", lambda *_: earlier.id)
    planned = workshop.plan_of(workshop.plan(ACCURACY, stripe=1, count=8))
    assert (planned.backbone_config, planned.live_heads) == (first, ["blocks"])


def test_the_cheaper_pass_wins_a_tie_and_the_live_one_stays_unless_clearly_beaten():
    seeing, blind = made_up(["embedding"]), made_up([])
    probe_alone = {"training": {"hyperparameters": {"l2": 0.1}}}

    def kept(settings, data, live=None):
        return select_backbone(list(data), data.get, resolve(settings, probe_alone), live).kept

    assert kept(ACCURACY, {USUAL: seeing, BASE: seeing}) == USUAL
    assert kept(ACCURACY, {USUAL: seeing, BASE: seeing}, live=BASE) == BASE
    assert kept(ACCURACY, {USUAL: seeing, BASE: blind}, live=BASE) == USUAL
    assert kept(SPEED, {SMALL: seeing, USUAL: seeing}) == SMALL
    assert kept(SPEED, {SMALL: blind, USUAL: seeing}, live=SMALL) == USUAL


def test_speed_stops_at_a_first_look_only_if_the_answer_is_clear(monkeypatch):
    data, settings = (
        made_up(["embedding"]),
        resolve(ANY_SPEED, {"training": {"hyperparameters": {"l2": 0.1}}}),
    )

    def choice(*gaps):
        """Each comparison in turn finds the cheaper configuration so many standard errors worse."""
        left, whole = list(gaps), []
        monkeypatch.setattr(Ensemble, "worse_than", lambda *_: left.pop(0))
        configs, sample = [LIGHTER, SMALL, USUAL], lambda config: whole.append(config) or data
        kept = select_backbone(configs, sample, settings, first_look=lambda _: data).kept
        assert not left
        return kept, whole

    assert choice(-0.1) == (LIGHTER, [])
    assert choice(3, -1) == (SMALL, [])
    assert choice(3, 3) == (USUAL, [])
    assert choice(0.5, 0.5) == (LIGHTER, [USUAL, LIGHTER])
    assert choice(0.5, 1.5, 0.5) == (SMALL, [USUAL, LIGHTER, SMALL])
