"""What the first released nestling stored opens whole, and says what it said then.

Never change format1/ to make one of these pass. See docs/contributing.md, on changing what is stored.
"""

import json
import tarfile

import pytest

from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.splits import DatasetRow
from nestling.core.runs.run import Plan
from nestling.core.settings import Settings, parse_toml, resolve
from nestling.core.storage import formats
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.core.tasks.documents import KnownAnswers
from tests.upgrade.frozen import FORMAT_1, RUNS
from tests.upgrade.planted import COLOURS, write_colours
from tests.upgrade.released import differences
from tests.upgrade.test_frozen import plain

FILES, said = FORMAT_1.files, FORMAT_1.said


def files(pattern):
    found = FORMAT_1.matching(pattern)
    assert found
    return found.items()


def test_a_split_keeps_its_rows_and_the_ledger_its_images():
    ledger = Ledger.from_bytes(FILES[ProjectKeys("old").ledger].read_bytes())
    ledgered = {image["sha256"].tobytes().hex(): image["split"] for image in ledger.images}
    assert len(ledgered) == 72
    for number, (split, count) in enumerate({"train": 48, "validation": 12, "test": 12}.items()):
        lines = FILES[RunKeys(RUNS["tuned"]).split(split, ".jsonl")].read_bytes().splitlines()
        rows = [DatasetRow.model_validate_json(line) for line in lines]
        assert list(differences([json.loads(line) for line in lines], [plain(row) for row in rows])) == []
        assert [ledgered[row.sha256] for row in rows] == [number] * count


def test_a_renamed_setting_keeps_its_value_wherever_it_was_stored(old, tmp_path):
    plan = old.bucket.read(RunKeys(RUNS["live"]).plan, Plan)
    overrides = [resolve(parse_toml(data, key)) for key, data in files("^overrides/")]
    lineage = json.loads((unpacked(old, tmp_path) / "model.json").read_bytes())["lineage"]
    found = {
        "settings.toml": old.projects.settings("old").release,
        "plan.json": plan.settings.release,
        "its overrides": old.projects.settings("old", plan.overrides).release,
        "overrides/": next(each for each in overrides if each.tracking.enabled and each != resolve()).release,
        "history.json": old.projects.history("old").live.settings,
        "model.json": Settings(**lineage["settings"]).release,
    }
    values = {where: release.max_probability_change for where, release in found.items()}
    assert values == dict.fromkeys(found, 0.03) | {"settings.toml": 0.04}
    changed = old.projects.change_settings("old", {"release": {"max_probability_change": 0.1}})
    assert changed.release.max_probability_change == 0.1
    assert list(differences(said("commands")["settings show"]["release"], changed.as_json()["release"])) == [
        ".max_probability_change was 0.04, and is 0.1"
    ]


def test_the_history_still_wants_the_live_version(old):
    history = old.projects.history("old")
    assert (history.live.version, history.wanted(), history.due()) == (1, 1, None)
    assert {version: decision.approval for version, decision in history.standing().items()} == {
        1: "approved",
        2: "rejected",
    }


def unpacked(old, folder):
    with tarfile.open(FILES[S3Uri.parse(old.runs.get(RUNS["live"]).model).key]) as archive:
        archive.extractall(folder / "model", filter="data")
    return folder / "model"


def test_todays_code_gets_the_same_answers_from_an_old_model(old, tmp_path):
    import nestling

    model, photos = nestling.load(unpacked(old, tmp_path)), write_colours(tmp_path / "new", [100, 101])
    batch = {tuple(key.split("/")[-2:]): json.loads(data) for key, data in files("^batches/.*/answers/")}
    before = sorted(
        (each["predictions"][0] for each in batch.values()), key=lambda answer: answer["confidence"]
    )
    after = sorted(model.predict(sorted(photos.glob("*/*"))), key=lambda answer: answer.confidence)
    assert {answer.label for answer in after} == set(COLOURS)
    for was, now in zip(before, after, strict=True):
        assert (now.label, now.unknown) == (was["label"], was["unknown"])
        assert now.probabilities == pytest.approx(was["probabilities"], abs=1e-5)
    with tarfile.open(FILES[RunKeys(RUNS["live"]).known]) as archive:
        known = formats.read(KnownAnswers, archive.extractfile("answers.json").read(), "known.tar")
    assert len(known.images) == 9
