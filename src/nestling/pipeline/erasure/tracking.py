"""Removing images from MLflow, where its store is a SQLite file here or its files are in the bucket.

MLflow's API can neither change a parameter nor delete anything for good, so the store itself is rewritten.
"""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from nestling.aws.object_versions import ObjectVersion
from nestling.core.runs.run import Plan
from nestling.core.runs.tracking import MlflowRunRef
from nestling.core.storage import formats
from nestling.core.storage.layout import ProjectKeys
from nestling.pipeline.erasure.redaction import Redactor
from nestling.pipeline.erasure.survey import read_version, versions_under
from nestling.pipeline.services import Services

_SQLITE = "sqlite:///"
_LOCK_SECONDS = 60


class TrackedRuns:
    """A project's MLflow runs, those of its deleted runs included."""

    def __init__(self, services: Services, project: str) -> None:
        self._services = services
        self._runs: dict[str, set[str]] = defaultdict(set)
        """Their ids, by tracking URI."""
        self._borrowed: set[str] = set()
        """The user's own, which `tracking.run_id` named."""
        for version in versions_under(services, ProjectKeys(project).runs):
            if version.key.endswith("/plan.json") and not version.marker:
                with suppress(formats.DamagedError):
                    plan = formats.read(Plan, read_version(services.bucket, version), version.key)
                    self._borrowed.add(plan.settings.tracking.run_id)
            is_link = version.key.endswith("/tracking/mlflow.json") or "/tracking/trials/" in version.key
            if is_link and not version.marker:
                with suppress(formats.DamagedError):
                    link = formats.read(MlflowRunRef, read_version(services.bucket, version), version.key)
                    self._runs[link.uri].add(link.run_id)

    def out_of_reach(self) -> dict[str, list[str]]:
        """The runs on servers, by the server's host. A URI may hold a password."""
        remote = (uri for uri in self._runs if not _database(uri))
        return {urlsplit(uri).hostname or uri: sorted(self._runs[uri]) for uri in remote}

    def in_bucket(self) -> list[ObjectVersion]:
        ids = {run for runs in self._runs.values() for run in runs}
        return [v for v in versions_under(self._services, "mlflow/") if not ids.isdisjoint(v.key.split("/"))]

    def redact(self, redactor: Redactor) -> None:
        for uri, runs in self._runs.items():
            if not (path := _database(uri)):
                continue
            with closing(_connect(path)) as database:
                database.create_function("redacted", 1, lambda text: text and redactor.text(text))
                for run in runs:
                    for table in ("params", "tags"):
                        database.execute(
                            f"UPDATE {table} SET value = redacted(value) WHERE run_uuid = ?", [run]
                        )
                    for folder in _artifacts(database, run):
                        for file in filter(Path.is_file, list(folder.rglob("*"))):
                            _rewrite(file, redactor)
                _purge(database)

    def delete(self) -> None:
        """Each run that nestling made goes. One that it was only told to log to is left to `redact`."""
        for uri, runs in self._runs.items():
            if not (path := _database(uri)):
                continue
            with closing(_connect(path)) as database:
                tables = database.execute(
                    "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c "
                    "WHERE t.type = 'table' AND c.name = 'run_uuid' ORDER BY t.name = 'runs'"
                ).fetchall()
                for run in runs - self._borrowed:
                    for folder in _artifacts(database, run):
                        shutil.rmtree(folder, ignore_errors=True)
                    for (table,) in tables:
                        database.execute(f'DELETE FROM "{table}" WHERE run_uuid = ?', [run])
                _purge(database)


def _database(uri: str) -> Path | None:
    path = Path(uri.removeprefix(_SQLITE))
    return path if uri.startswith(_SQLITE) and path.is_file() else None


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)


def _purge(database: sqlite3.Connection) -> None:
    """Free pages and the write-ahead log hold the old text."""
    database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


def _artifacts(database: sqlite3.Connection, run: str) -> list[Path]:
    found = database.execute("SELECT artifact_uri FROM runs WHERE run_uuid = ?", [run])
    places = (urlsplit(uri) for (uri,) in found.fetchall() if run in uri)
    return [Path(url2pathname(place.path)) for place in places if place.scheme in ("file", "")]


def _rewrite(file: Path, redactor: Redactor) -> None:
    new = redactor.file(file.name, old := file.read_bytes())
    if new is None:
        file.unlink()
    elif new != old:
        (partial := file.with_name(f"{file.name}.partial")).write_bytes(new)
        partial.replace(file)
