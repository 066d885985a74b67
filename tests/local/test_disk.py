"""A disk that fills. Only the count of its free bytes is made up."""

from types import SimpleNamespace

import pytest

from nestling.local.account import Account
from nestling.local.children import Children
from nestling.local.disk import RESERVE_BYTES, DiskReserve
from nestling.local.interpreters import Interpreters
from nestling.local.messages import disk_is_full
from nestling.local.s3.store import ObjectStore
from nestling.local.sagemaker.jobs import JobService
from nestling.local.sagemaker.processing import PROCESSING_JOBS
from nestling.local.sagemaker.records import PROCESSING, Records
from tests.local.stack import processing_request

ROOM = 100 * RESERVE_BYTES


@pytest.fixture
def disk(tmp_path):
    """Whatever lies in the file `used` takes that many bytes."""
    reserve, used = tmp_path / "reserve", tmp_path / "used"
    used.write_text("0")
    made = DiskReserve(reserve, lambda: ROOM - int(used.read_text() or 0) - RESERVE_BYTES * reserve.exists())
    made.adjust()
    assert reserve.stat().st_size == RESERVE_BYTES
    return made


def test_a_full_disk_takes_no_new_object_but_records_can_be_updated_and_objects_deleted(disk, tmp_path):
    buckets = SimpleNamespace(versioned=lambda bucket: True, announce=lambda version, reason: None)
    store = ObjectStore(tmp_path, buckets, disk.require_room)

    def put(key, body):
        return store.commit("b", key, store.write([body]))

    first = put("record", b"running")
    (tmp_path / "used").write_text(str(ROOM - RESERVE_BYTES))
    for key, body in [("new", b"x"), ("record", bytes(2 << 20))]:
        with pytest.raises(OSError, match="No space") as refusal:
            put(key, body)
        assert disk_is_full(refusal.value)
    put("record", b"failed")
    store.delete("b", "record", first.id)
    assert [file.read_bytes() for file in (tmp_path / "objects").iterdir()] == [b"failed"]

    (tmp_path / "used").write_text("0")
    assert put("new", b"x").size == 1


def test_a_job_that_fills_the_disk_and_cannot_say_so_fails_with_that_reason(disk, tmp_path):
    records = Records(tmp_path / "records.db")
    cloud = SimpleNamespace(
        records=records,
        conclude=records.update,
        require_room=disk.require_room,
        account=Account(tmp_path / "account.toml", access=None),
        interpreters=Interpreters(Children(tmp_path / "children")),
        work=tmp_path / "work",
        access=SimpleNamespace(environment=lambda role: {}),
        monitoring=SimpleNamespace(log=print, measure=print, flush=print),
        require_role=lambda role: None,
        announce=lambda kind, record: None,
    )
    jobs = JobService(cloud)
    jobs.offer(PROCESSING_JOBS)

    def reason(code):
        job = jobs.create(PROCESSING, processing_request(code))
        job.finished.wait()
        return job.record.get("FailureReason")

    full = "ClientError: The disk that holds the local stack is full."
    assert reason("exit(1)").endswith("exit code: 1")
    assert reason(f"open('{tmp_path}/used', 'w').write('{ROOM - RESERVE_BYTES}'); exit(1)").startswith(full)
    assert reason("pass").startswith(full)
    (tmp_path / "used").write_text("0")
    assert reason("pass") is None
