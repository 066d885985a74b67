"""Erasing images and projects, on the simulation's in-memory AWS."""

import base64
import gzip
import hashlib
import io
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from nestling.analysis.splits.ledger import Ledger
from nestling.aws.erased_images import erased_images
from nestling.core.dataset.edits import Edit
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import DataReport
from nestling.core.errors import ConflictError, InputError
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.documents import now
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import edit_log, submit
from nestling.pipeline.erasure.erase import erase_images
from nestling.pipeline.erasure.redaction import Redactor, Traces, as_npy, bank_rows, tar_members
from nestling.pipeline.erasure.survey import Selection
from nestling.pipeline.train import promotion
from tests.operators.conftest import KEYS, PROJECT, Operator
from tests.remains import remains
from tests.simulation.acts import SETTINGS
from tests.simulation.programs import CLASSES, photo
from tests.simulation.scheduler import Killed
from tests.simulation.seams import pointed_at
from tests.simulation.world import World

ACME = Selection(where={"supplier": "acme"})
THEIRS = {f"acme-{n}.png": photo(CLASSES[n % 2], 50 + n) for n in range(4)}
SPLITS = ("train", "train", "validation", "test")


def examples(operator, supplier=True, folder="photos"):
    found = []
    photos = [(f"{c}-{n}.png", photo(c, n), c, SPLITS[n % 4]) for c in CLASSES[:2] for n in range(5)]
    photos += [(*each, CLASSES[n % 2], SPLITS[n]) for n, each in enumerate(THEIRS.items()) if supplier]
    for line, (name, data, label, split) in enumerate(photos, start=1):
        operator.s3.write(key := f"{folder}/{name}", data)
        columns = {"supplier": "acme" if name in THEIRS else "birch"}
        found.append(Example(operator.services.bucket.uri(key), label, line, split=split, columns=columns))
    return found


@cache
def _with_a_supplier():
    with pointed_at(World()) as world:
        operator = Operator(world)
        assert operator.submit(examples(operator), approval="automatic").version == 1
    return world


@pytest.fixture
def operator():
    """Of a project whose live version 1 has images of two suppliers."""
    with pointed_at(_with_a_supplier().copy()) as world:
        yield Operator(world)


def erase(operator, selection=ACME, remove=True, project=PROJECT):
    return operator.do(lambda: erase_images(operator.services, project, selection, remove=remove))


def needles(operator):
    """Their names, bytes, embeddings and thumbnails."""
    found, bucket = {"name": b"acme-", **THEIRS}, operator.services.bucket
    keys = RunKeys(operator.runs[0].id)
    for split in set(SPLITS):
        rows = map(json.loads, bucket.get(keys.split(split, ".jsonl")).splitlines())
        for row, vector in zip(rows, np.load(io.BytesIO(bucket.get(keys.split(split, ".npy")))), strict=True):
            if "acme-" in row["uri"]:
                span = row["thumbnail"]
                found[f"thumbnail {row['uri']}"] = bucket.get(span["shard"])[span["offset"] :][
                    : span["length"]
                ]
                found[f"embedding {row['uri']}"] = vector.tobytes()
                found[f"features {row['uri']}"] = vector.astype(np.float16).tobytes()
    assert len(found) == 1 + 4 * len(THEIRS)
    return found


def left(operator, wanted):
    stored = [
        (f"{k} {v.id}", v.data or b"") for k, versions in operator.s3.versions.items() for v in versions
    ]
    return remains([*stored, ("the index", repr(operator.world.table.items).encode())], wanted)


def trained_on(operator, run):
    keys, read = RunKeys(run.id), operator.services.bucket.get
    lines = (line for split in set(SPLITS) for line in read(keys.split(split, ".jsonl")).splitlines())
    return {json.loads(line)["sha256"] for line in lines}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_a_preview_changes_nothing(operator):
    before = operator.world.changes
    found = erase(operator, remove=False)
    assert (found.images, found.versions, found.receipt, operator.world.changes) == (4, [1], None, before)


def test_nothing_is_left_of_a_supplier_and_the_project_goes_on(operator):
    wanted, (first,) = needles(operator), operator.runs
    assert len(left(operator, wanted)) > 10
    assert erase(operator).images == 4
    assert left(operator, wanted) == {}
    assert not operator.sweep().started
    assert [run.id for run in operator.runs] == [first.id]
    assert operator.ask() == (1, CLASSES[0])

    new = examples(operator, supplier=False)[:1]
    second = operator.submit(new, dataset={"mode": "cumulative"}, gate={})
    assert second.status == "registered", second.reasons
    assert len(trained_on(operator, second)) == 10  # The first manifest's other rows still count.
    assert second.step("process").cached
    assert operator.decide(2).status == "live"
    assert (operator.decide(2, "rejected").status, operator.ask()[0]) == ("live", 1)
    assert left(operator, wanted) == {}


def test_a_readers_warning_loses_the_local_path_of_an_erased_image(operator):
    wanted, bucket = needles(operator), operator.services.bucket
    report = DataReport(warnings=["It's found by name, as in '/data/acme-1.png', and in 'birch.png'."])
    listed = examples(operator)
    operator.do(lambda: submit.upload_manifest(bucket, PROJECT, "p", listed, SETTINGS, report=report))
    erase(operator)
    assert left(operator, wanted) == {}
    assert "It's found by name, as in erased-image, and in 'birch.png'." in operator.runs[-1].warnings


def test_a_version_that_learnt_from_them_cannot_leave(operator):
    erase(operator, Selection(hashes=[sha256(THEIRS["acme-3.png"])]))
    first = operator.runs[0]
    erased_images(operator.services.bucket, PROJECT).require_unaffected(first, "exported")  # Only tested on.
    assert erase(operator).versions == [1]
    with pytest.raises(ConflictError, match="learnt from images that have been erased"):
        operator.do(lambda: promotion.offer(operator.services, PROJECT, 1, operator.services, "other"))


@pytest.mark.parametrize("known_by", ["its ETag", "its hash alone"])
def test_a_later_upload_under_other_names_is_left_out_and_told_of(operator, known_by):
    wanted = needles(operator)
    erase(operator)
    again = examples(operator, folder="again")
    for name in THEIRS if known_by == "its hash alone" else ():
        operator.s3.versions[f"again/{name}"][-1].etag = f'"{sha256(name.encode())[:32]}-2"'
    run = operator.submit(again)
    assert run.status == "registered", run.reasons
    assert trained_on(operator, run).isdisjoint(map(sha256, THEIRS.values()))
    assert operator.services.bucket.read(RunKeys(run.id).data_report, DataReport).counts["erased"] == 4
    assert "was erased" in " ".join(run.warnings)
    erase(operator)
    assert left(operator, wanted) == {}


def test_another_project_keeps_the_bytes_that_it_uses(operator):
    wanted, bucket = needles(operator), operator.services.bucket
    theirs = examples(operator, folder="other")
    upload = operator.do(lambda: submit.upload_manifest(bucket, "other", "p", theirs, SETTINGS))
    assert erase(operator).shared == {"other": 4}
    assert not [place for place in left(operator, wanted) if f"/{PROJECT}/" in place or "photos/" in place]
    layer = SETTINGS | {"training": {"seed": 5}}
    upload = operator.do(lambda: submit.upload_manifest(bucket, "other", "p", theirs, layer))
    run = operator.services.runs.get(upload.run_id)
    assert (run.status, run.step("process").cached, len(trained_on(operator, run))) == (
        "registered",
        True,
        14,
    )
    assert erase(operator, project="other").shared == {}
    assert left(operator, wanted) == {}


@pytest.mark.parametrize("writes", range(1, 50, 7))
def test_an_erasure_that_is_cut_short_is_finished_by_the_next(operator, writes):
    wanted = needles(operator)
    operator.world.faults._set["kill a handler after a write"] = [writes]
    with pytest.raises(Killed):
        erase(operator)
    assert erase(operator).images == 4
    assert erase(operator).images == 0
    assert left(operator, wanted) == {}
    keys, read = RunKeys(operator.runs[0].id), operator.services.bucket.get
    for split in set(SPLITS):
        array = np.load(io.BytesIO(read(keys.split(split, ".npy"))))
        assert len(array) == len(read(keys.split(split, ".jsonl")).splitlines())


@pytest.mark.parametrize("step", ["plan", "split", "train", "evaluate"])
def test_a_run_under_way_starts_again_without_them(operator, step):
    wanted, bucket, listed = needles(operator), operator.services.bucket, examples(operator)
    layer = SETTINGS | {"training": {"seed": 5}}
    scheduler = operator.world.scheduler
    scheduler.spawn("command", "upload", lambda: submit.upload_manifest(bucket, PROJECT, "p", listed, layer))
    while not any(run.step(step).status == "running" for run in operator.runs[1:]):
        scheduler.run(0.02)
    assert erase(operator).versions == [1]
    run = operator.runs[-1]
    assert (run.status, run.version, len(trained_on(operator, run))) == ("registered", 2, 10), run.reasons
    assert left(operator, wanted) == {}


def test_originals_in_a_users_own_bucket_are_left_and_listed(operator):
    ours = operator.services.bucket.name
    listed = [replace(each, uri=each.uri.replace(ours, "mine")) for each in examples(operator, folder="own")]
    operator.submit(listed, training={"seed": 5})
    found = erase(operator, Selection(uris=["s3://mine/own/acme-1.png"]))
    assert (found.images, found.outside) == (1, ["s3://mine/own/acme-1.png"])
    places = left(operator, {"name": b"acme-1", "bytes": THEIRS["acme-1.png"]})
    assert [place.split()[0] for place in places] == ["own/acme-1.png"]


def test_a_deleted_ledger_is_restored_before_its_earlier_versions_go(operator):
    operator.delete(KEYS.ledger)
    erase(operator)
    (stored,) = (version.data for version in operator.s3.versions[KEYS.ledger] if version.data)
    fingerprints = Ledger.from_bytes(stored).images["fingerprint"]
    assert (len(fingerprints), fingerprints.any(axis=1).sum()) == (14, 10)


def test_their_edits_go_and_the_others_stay(operator):
    wanted, services = needles(operator), operator.services

    def drop(uri):
        etag = services.bucket.head(uri.split("/", 3)[3])["ETag"].strip('"')
        return Edit(kind="drop", uri=uri, etags=(etag,), by="a person", time=now())

    uris = [services.bucket.uri(f"photos/{name}") for name in ("acme-0.png", f"{CLASSES[0]}-0.png")]
    operator.do(lambda: edit_log.update(services, PROJECT, lambda log: log.add(map(drop, uris))))
    operator.do(lambda: services.projects.change_settings(PROJECT, {"dataset": {"drop": uris}}))
    erase(operator)
    assert [edit.uri for edit in edit_log.load(services, PROJECT).edits] == uris[1:]
    assert services.projects.settings(PROJECT).dataset.drop == uris[1:]
    assert left(operator, wanted) == {}


def test_only_their_captured_requests_go(operator):
    def line(body, media_type="image/png"):
        request = {"observedContentType": media_type, "encoding": "BASE64"}
        captured = {"endpointInput": request | {"data": base64.b64encode(body).decode()}}
        metadata = {"eventId": sha256(body)[:8], "inferenceTime": "2026-01-01T00:00:00Z"}
        return json.dumps({"captureData": captured, "eventMetadata": metadata}).encode() + b"\n"

    several = json.dumps({"instances": [{"b64": base64.b64encode(THEIRS["acme-1.png"]).decode()}]}).encode()
    other, key = line(photo(CLASSES[0], 77)), f"traffic/{PROJECT}/captures/a.jsonl"
    operator.s3.write(key, line(THEIRS["acme-0.png"]) + other + line(several, "application/json"))
    erase(operator)
    assert [version.data for version in operator.s3.versions[key]] == [other]


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        (Selection(where={"supplier": "acne"}), "The values of supplier are 'acme', 'birch'"),
        (Selection(where={"vendor": "acme"}), "The columns are 'label', 'supplier'"),
        (Selection(uris=["s3://nowhere/a.png"]), "has never listed it"),
    ],
)
def test_a_slip_is_not_taken_for_an_erasure(operator, selection, words):
    with pytest.raises(InputError, match=words):
        erase(operator, selection)


def test_a_deleted_project_leaves_only_its_receipt(operator):
    wanted = needles(operator)
    found = erase(operator, Selection(whole_project=True))
    assert (found.images, found.versions) == (14, [1])
    assert left(operator, wanted) == {}
    assert [key for key in operator.s3.versions if f"/{PROJECT}" in key] == operator.s3.under(KEYS.erasures)
    assert not operator.sweep().started
    world = operator.world
    assert not any([world.endpoints.all, world.registry.groups, world.table.items])
    assert erase(operator, Selection(whole_project=True)).images == 0
    assert operator.submit(examples(operator)).version == 1


def test_a_model_loses_their_references_its_banks_rows_and_its_cards_mentions():
    uri, vectors = "s3://b/é.png", np.eye(3, dtype=np.float16)
    images = [{"uri": each} for each in ("s3://b/a.png", uri, f"{uri} (2).png")]
    files = {
        "reference.json": json.dumps({"images": images}).encode(),
        "reference.npy": as_npy(vectors),
        "model.json": json.dumps({"drop": [uri, "s3://b/c.png"], "why": f"{uri}: bad. {uri}x"}).encode(),
        "model.onnx": b"weights",
    }
    redactor = Redactor(Traces(uris={uri}, embeddings=bank_rows(vectors[1:2])))
    new = {
        m.name: data for m, data in tar_members(gzip.decompress(redactor.file("m.tar.gz", as_tar_gz(files))))
    }
    assert json.loads(new["reference.json"])["images"] == [images[0], images[2]]
    assert json.loads(new["model.json"]) == {"drop": ["s3://b/c.png"], "why": f"erased-image: bad. {uri}x"}
    assert new["model.onnx"] == b"weights"
    # A compiled artifact has the bank alone.
    assert new["reference.npy"] == redactor.file("reference.npy", as_npy(vectors)) == as_npy(vectors[[0, 2]])
