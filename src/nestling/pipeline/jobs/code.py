"""Publishes this deployment's job and serving code in the bucket, under its digest."""

import ast
import hashlib
from fnmatch import fnmatch
from functools import cache, lru_cache

from nestling import bundles
from nestling.aws.bucket import Bucket
from nestling.core.errors import NestlingError
from nestling.core.storage.archives import as_tar_gz, digest

JOBS, SERVING, ARCHIVE = "jobs/", "serving/", "code.tar.gz"
_BOOTSTRAP = "bootstrap.py"
# The job code that cannot change what Train makes of a dataset. A file that is not listed is taken to matter.
# What `core/labels` reads reaches a model through its rows, and a setting through its value.
_SHAPES_NO_MODEL = (
    "nestling/aws/*",
    *(f"nestling/core/{name}/*" for name in ("gate", "labels", "runs", "settings", "storage", "traffic")),
    *(f"nestling/core/{name}.py" for name in ("errors", "history", "results", "wording")),
    *(f"nestling/core/tasks/*{name}.py" for name in ("documents", "metrics", "review", "text")),
    *(f"nestling/analysis/{name}" for name in ("drift/*", "active_learning.py", "label_audit.py")),
    *(f"nestling/serving/{name}.py" for name in ("bodies", "command", "inference", "pyfunc", "verify")),
    *(f"training/{name}/*" for name in ("evaluation", "tracking", "traffic")),
    *(f"training/tasks/*{name}.py" for name in ("evaluation", "uncertainty")),
)


def publish(bucket: Bucket) -> str:
    """Returns the prefix. Code there never changes, so a version is served by the code that made it."""
    prefix, objects = _bundled()
    sizes = {item["Key"]: item["Size"] for item in bucket.objects(prefix)}
    for name, data in objects.items():
        if sizes.get(prefix + name) != len(data):
            bucket.put(prefix + name, data)
    return prefix


def restore(bucket: Bucket, prefix: str) -> None:
    """Put back serving code that has been deleted, from this deployment or the bucket's earlier versions."""
    for key in (f"{prefix}{SERVING}{name}" for name in (_BOOTSTRAP, ARCHIVE)):
        if bucket.head(key):
            continue
        if _bundled()[0] == prefix:
            publish(bucket)
        elif versions := bucket.versions_of(key):
            bucket.put(key, bucket.open(key, VersionId=versions[0]["VersionId"]).read())
        else:
            raise NestlingError(
                f"{bucket.uri(key)} has been deleted, and this stack has other code now. A version runs "
                "only with the code that made it, so make a new one with `nestling run`."
            )


def model_digest() -> str:
    """Of the code that shapes a model. While it stays the same, a trained model is not trained again."""
    files = sorted(bundles.job_files().items())
    return digest([_statements_digest(*file) for file in files if _shapes_models(file[0])])


def job_digest() -> str:
    """Of all the code that makes, judges and serves a model."""
    return digest([_statements_digest(*file) for file in sorted(bundles.job_files().items())])


@cache
def _shapes_models(name: str) -> bool:
    return not any(fnmatch(name, pattern) for pattern in _SHAPES_NO_MODEL)


@cache
def _statements_digest(name: str, source: bytes) -> str:
    """Of a file's syntax tree without its docstrings, so that comments and layout do not count."""
    if not name.endswith(".py"):
        return digest(name, [line.partition("#")[0].strip() for line in source.decode().splitlines()])
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                s for s in node.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
            ]
    return digest(name, ast.dump(tree, annotate_fields=False))


def prefix_of(key: str) -> str:
    return "/".join(key.split("/")[:2]) + "/"


def _bundled() -> tuple[str, dict[str, bytes]]:
    objects = {
        f"{JOBS}{_BOOTSTRAP}": bundles.bootstrap(),
        f"{JOBS}{ARCHIVE}": _packed(*bundles.job_files().items()),
        f"{SERVING}{_BOOTSTRAP}": bundles.bootstrap(),
        f"{SERVING}{ARCHIVE}": _packed(*bundles.serving_files().items()),
    }
    return f"code/{hashlib.sha256(b''.join(objects.values())).hexdigest()[:20]}/", objects


@lru_cache(2)
def _packed(*files: tuple[str, bytes]) -> bytes:
    return as_tar_gz(dict(files))
