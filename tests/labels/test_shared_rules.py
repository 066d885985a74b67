import io
import json
import subprocess
import sys

import pytest

from nestling.core.errors import InputError
from nestling.core.labels.classes import similar_classes
from nestling.core.labels.files import read_labels
from nestling.core.labels.reading import Limits

GOOD = {"source-ref": "s3://bucket/good.jpg", "label": "cat"}


@pytest.mark.parametrize(
    ("base", "ref", "resolved"),
    [
        ("s3://bucket/set", "s3://other/a b+%41//../鳥?#.jpg", "s3://other/a b+%41//../鳥?#.jpg"),
        ("s3://bucket/set/", "./a/../b.jpg", "s3://bucket/set/b.jpg"),
        ("s3://bucket/a//b", "c.jpg", "s3://bucket/a//b/c.jpg"),
        ("s3://bucket/a/b", "../../c.jpg", "s3://bucket/c.jpg"),
        ("s3://bucket", "c.jpg", "s3://bucket/c.jpg"),
        ("/data/set", "../a.jpg", "/data/a.jpg"),
        ("/data/set", "/other/a.jpg", "/other/a.jpg"),
        ("/data/set", "file:///other/a%20b.jpg", "/other/a b.jpg"),
        ("/data/set", "S3://other/a.jpg", "s3://other/a.jpg"),
    ],
)
def test_references_are_resolved(read, base, ref, resolved):
    assert read([{"source-ref": ref, "label": "x"}], base=base).examples[0].uri == resolved


@pytest.mark.parametrize(
    ("ref", "reason"),
    [
        ("/home/me/a.jpg", "local file"),
        ("FILE:///home/me/a.jpg", "local file"),
        ("C:\\photos\\a.jpg", "Windows path"),
        ("https://example.com/a.jpg", "not fetched"),
        ("../../other/a.jpg", "does not lead to an object"),
        ("s3://bucket/folder/", "s3://bucket/key"),
        ("é" * 600, "1024 bytes"),
        ("a\x00.jpg", "not text"),
        ("a\ud800.jpg", "not text"),
    ],
)
def test_a_manifest_in_s3_reaches_only_s3(read, ref, reason):
    reading = read([GOOD, {"source-ref": ref, "label": "x"}])
    assert len(reading.examples) == 1
    assert reason in reading.skipped[0].reason


def test_a_repeated_image_counts_once_and_a_conflict_is_reported(read):
    reading = read("image,label,group\na.jpg,cat,\nb.jpg,cat,\n./a.jpg,cat,g\nb.jpg,dog,\n", "a.csv")
    assert [(example.line, example.group) for example in reading.examples] == [(2, "g")]
    conflict = "the same image has conflicting labels: 'cat' on line 3 and 'dog' on line 5"
    assert [(skipped.line, skipped.reason) for skipped in reading.skipped] == [
        (3, conflict),
        (4, "repeats the image and class of line 2, so it counts once"),
        (5, conflict),
    ]


@pytest.mark.parametrize(
    "pair",
    [("Jay", "jay"), ("blue jay", "blue\xa0jay"), ("blue jay", "blue_jay"), ("0", "0.0")],
)
def test_spellings_of_one_name_are_one_class_unless_both_are_renamed(read, pair):
    text = f"a.jpg,{pair[0]}\nb.jpg,{pair[1]}\nc.jpg,{pair[0]}\n"
    reading = read(text, "a.csv")
    assert reading.classes == {pair[0]: 3}
    assert "Spellings of one name" in reading.warnings[0]
    assert set(read(text, "a.csv", rename=dict(zip(pair, "xy", strict=True))).classes) == set(pair)


def test_a_name_in_two_unicode_forms_is_one_name(read):
    reading = read("image,label,group\na.jpg,é,ü\nb.jpg,e\u0301,u\u0308\n", "a.csv")
    assert [(example.label, example.group) for example in reading.examples] == [("é", "ü")] * 2


def test_different_classes_are_not_reported():
    assert similar_classes(["1", "-1", "10", "1.5", "15", "A+", "A-", "A", "a", "1-5", "1 0"]) == []


def test_an_unknown_suffix_lists_the_known_ones(read):
    with pytest.raises(InputError, match=r"\.manifest, \.jsonl"):
        read("", "labels.docx")


class Endless(io.RawIOBase):
    def __init__(self, start, piece):
        self._pending, self._piece, self.count = start.encode(), piece, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        while len(self._pending) < len(buffer):
            self.count += 1
            self._pending += self._piece.replace("#", str(self.count)).encode()
        buffer[:], self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        return len(buffer)


@pytest.mark.parametrize(
    ("name", "start", "piece", "message"),
    [
        ("a.csv", "", "#.jpg,cat\n", "more than 500 rows"),
        ("a.lst", "", "nonsense\n", "more than 500 rows"),
        ("a.jsonl", "", "{}\n", "more than 500 rows"),
        ("a.json", "[", "{},", "more than 500 rows"),
        ("a.csv", "", "#.jpg,class #\n", "more than 20 classes"),
        ("a.csv", "", "xxxxxxxx", "longer than 5,000 characters"),
        ("a.csv", "a.jpg,", '"x\n",', "longer than 5,000 characters"),
        ("a.jsonl", "", "xxxxxxxx", "longer than 5,000 characters"),
        ("a.json", '[{"a": "', "xxxxxxxx", "longer than 5,000 characters"),
        ("a.json", '[{"a": [', "1234567,", "longer than 5,000 characters"),
    ],
)
def test_an_endless_file_is_refused_at_a_limit(name, start, piece, message):
    limits = Limits(rows=500, line_length=5_000, classes=20)
    with pytest.raises(InputError, match=message):
        read_labels(io.BufferedReader(Endless(start, piece)), name, base="/data", limits=limits)


def test_an_array_on_one_line_may_be_longer_than_a_row(read):
    text = json.dumps([{"image": f"{at}.jpg", "label": "cat"} for at in range(500)])
    assert read(text, "a.json", limits=Limits(rows=500, line_length=50)).classes == {"cat": 500}


def test_the_stream_is_left_open():
    stream = io.BytesIO(b"a.jpg,cat\n")
    read_labels(stream, "a.csv", base="/data")
    assert not stream.closed


def test_what_lambda_imports_needs_no_numpy_or_pillow():
    code = "import sys, nestling.core.labels.folders, nestling.core.labels.writing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"numpy", "scipy", "PIL"}.isdisjoint(modules.split())
