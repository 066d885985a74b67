import io
import json

import pytest

from nestling.core.labels import read_labels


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

    def read(content, name="labels.manifest", base="s3://bucket/set", **options):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        data = content.encode() if isinstance(content, str) else content
        return read_labels(io.BufferedReader(OneWay(data)), name, base=base, **options)

    return read
