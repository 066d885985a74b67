"""Bytes that several objects hold are stored once, and go with the last of them."""

import gzip
import io
import random
import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from nestling.core.storage.archives import as_tar, as_tar_gz
from nestling.local.s3.store import ObjectStore

BUCKETS = SimpleNamespace(versioned=lambda bucket: False, announce=lambda version, reason: None)
WEIGHTS = random.Random(0).randbytes(12 << 20)


class Store(ObjectStore):
    def __init__(self, folder):
        super().__init__(folder, BUCKETS)
        self.folder = folder

    def put(self, key, body):
        """Returns the bytes that it added to the disk."""
        before = len(self.on_disk())
        self.commit("b", key, self.write([body]))
        return len(self.on_disk()) - before

    def stream(self, key):
        return self.open(self.current("b", key).file)

    def get(self, key):
        with self.stream(key) as stream:
            return stream.read()

    def on_disk(self):
        return b"".join(file.read_bytes() for file in self.folder.glob("*/*"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def streamed(files):
    """As a job packs a folder, which puts deflate's blocks elsewhere than `as_tar_gz` does."""
    with tarfile.open("model.tar.gz", "w:gz", buffer := io.BytesIO(), compresslevel=0) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def test_weights_are_stored_once_wherever_they_lie_in_an_archive(store):
    bodies = {
        "first": streamed({"model.json": b"a card", "model.onnx": WEIGHTS}),
        "policy": streamed({"model.json": b"a longer card" * 999, "model.onnx": WEIGHTS}),
        "heads": as_tar_gz({"model.onnx": b"other nodes" + WEIGHTS + b"another head"}, level=0),
        "plain": as_tar({"weights": WEIGHTS}),
    }
    first, *others = (store.put(key, body) for key, body in bodies.items())
    assert first > len(WEIGHTS)
    assert max(others) < len(WEIGHTS) / 10
    assert {key: store.get(key) == body for key, body in bodies.items()} == dict.fromkeys(bodies, True)


def test_a_copy_of_any_large_object_adds_nothing(store):
    assert (store.put("a", WEIGHTS), store.put("b", WEIGHTS)) == (len(WEIGHTS), 0)
    store.delete("b", "a")
    assert store.get("b") == WEIGHTS
    store.delete("b", "b")
    assert store.on_disk() == b""


@pytest.mark.parametrize("seed", range(12))
def test_any_range_reads_back_even_from_a_damaged_archive(store, seed):
    chance = random.Random(seed)
    content = chance.choice([WEIGHTS[: 1 << 20], bytes(5 << 20), b"\x1b\xe9" * 300_000])
    body = chance.choice(
        [streamed({"a": content}), gzip.compress(content, 0), gzip.compress(WEIGHTS[:400_000])]
    )
    cut = chance.randrange(300_000, len(body))
    body = chance.choice([body, body[:cut], body[:cut] + b"damage" + body[cut:], body + body])
    store.put("a", body)
    assert store.get("a") == body
    with store.stream("a") as stream:
        for _ in range(50):
            start, length = chance.randrange(len(body) + 9), chance.randrange(200_000)
            stream.seek(start)
            assert stream.read(length) == body[start : start + length]


def test_what_only_a_deleted_object_held_leaves_the_disk_once_nobody_reads_it(store):
    secret, kept = b"an erased image", streamed({"weights": WEIGHTS})
    doomed = streamed({"bank": secret, "weights": WEIGHTS})
    store.put("doomed", doomed)
    store.put("kept", kept)
    with store.stream("doomed") as stream:
        store.delete("b", "doomed")
        assert stream.read() == doomed
    assert secret not in store.on_disk()
    assert store.get("kept") == kept
    store.put("kept", b"replaced")
    assert store.on_disk() == b"replaced"


def test_writers_and_deleters_of_the_same_bytes_lose_nothing(store):
    def churn(key):
        body = streamed({key: WEIGHTS[: 1 << 20]})
        for _ in range(10):
            store.commit("b", key, store.write([body]))
            assert store.get(key) == body
            store.delete("b", key)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, "abcd"))
    assert store.on_disk() == b""


def test_a_restart_removes_the_chunks_of_a_write_that_was_cut_short(store, tmp_path):
    store.put("kept", kept := streamed({"weights": WEIGHTS[: 1 << 20]}))
    before, content = store.on_disk(), store.write([streamed({"weights": WEIGHTS})])
    store._contents.deduplicate(content.file, content.size)
    restarted = Store(tmp_path)
    assert (len(restarted.on_disk()), restarted.get("kept")) == (len(before), kept)


def test_an_earlier_releases_objects_stay_as_they_are(store, tmp_path):
    store.put("old", b"")
    (tmp_path / "objects" / store.current("b", "old").file).write_bytes(WEIGHTS)
    with closing(sqlite3.connect(tmp_path / "objects.db")) as index:
        index.executescript("DROP TABLE pieces; PRAGMA user_version = 1")
    upgraded = Store(tmp_path)
    upgraded.put("new", WEIGHTS)
    assert upgraded.get("old") == upgraded.get("new") == WEIGHTS
    upgraded.delete("b", "old")
    assert upgraded.on_disk() == WEIGHTS
