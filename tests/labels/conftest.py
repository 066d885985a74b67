import io
import json

import pytest

from nestling.core.labels.files import read_labels
from nestling.core.labels.reading import LIMITS
from nestling.core.settings.schema import LabelSettings


class OneWay(io.RawIOBase):
    """Like an S3 body: it cannot seek, and it arrives in small pieces."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:1021])


@pytest.fixture(scope="session")
def read():
    """Reads text, bytes or a list of JSON Lines records, as if from s3://bucket/set/."""

    def read(content, name="labels.manifest", base="s3://bucket/set", limits=LIMITS, **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        data = content.encode() if isinstance(content, str) else content
        return read_labels(
            io.BufferedReader(OneWay(data)),
            name,
            base=base,
            limits=limits,
            settings=LabelSettings(**settings),
        )

    return read


@pytest.fixture
def folder(tmp_path):
    """Makes empty files from names, and filled ones from a dict of names and their text."""

    def make(*files):
        for file in files:
            for name, text in (file if isinstance(file, dict) else {file: ""}).items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
        return tmp_path

    return make
