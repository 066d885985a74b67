"""Erasing from what each release stored."""

import gzip
import json

import pytest

from nestling.aws.object_versions import list_versions
from nestling.pipeline.erasure.erase import erase_images
from nestling.pipeline.erasure.survey import Selection, read_version
from tests.remains import remains
from tests.upgrade.frozen import BUCKET, FORMAT_1, FORMAT_2


@pytest.mark.long
@pytest.mark.parametrize("frozen", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
def test_no_document_of_an_earlier_release_keeps_an_erased_name(frozen, services, monkeypatch):
    opened, runs = frozen.open(monkeypatch), frozen.said("runs")
    (table,) = frozen.matching(f"{runs['live']}/rows.jsonl.gz").values()
    uris = [json.loads(line)["uri"] for line in gzip.decompress(table).splitlines()[1::5]]
    names = {uri: uri.encode() for uri in uris}

    def left():
        stored = (each for each in list_versions(opened.clients, BUCKET, "") if not each.marker)
        return remains(((each.key, read_version(opened.bucket, each)) for each in stored), names)

    assert len(left()) > 10
    assert 1 in erase_images(opened, "old", Selection(uris=uris), remove=True).versions
    assert left() == {}
    assert all(opened.runs.get(run) for run in runs.values())
