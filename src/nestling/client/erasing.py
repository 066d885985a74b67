"""Erasing images, or a whole project, for good. It previews before it removes."""

import hashlib
import os
from collections.abc import Iterable, Mapping

from nestling.client.arguments import Images, collect_images
from nestling.client.session import ProjectClient, translate_errors
from nestling.console.drafts import Drafts
from nestling.core.errors import InputError
from nestling.core.results import Result
from nestling.core.storage.layout import S3Uri


class Erased(Result):
    removed: bool
    images: int
    """How many were erased, or would be. Those erased earlier are not counted again."""
    versions: list[int]
    """Those that learnt from any erased image. With `all`, those that are deleted."""
    shared: dict[str, int]
    """How many of the images each other project uses. Their bytes stay for that project."""
    outside: list[str]
    """The originals in your own buckets, which are left for you to delete."""
    receipt: str | None
    """Its S3 URI."""
    warnings: list[str]


class ErasingMethods(ProjectClient):
    """Erasing images."""

    @translate_errors
    def erase(
        self,
        images: Images = (),
        *,
        where: Mapping[str, str] | str | Iterable[str] = (),
        all: bool = False,
        yes: bool = False,
    ) -> Erased:
        """Say what erasing these images would do, and with `yes` remove every copy of them for good.

        `images` are files, folders, S3 URIs or bytes. `where` adds the images whose columns have all these
        values, as a dict or as `COLUMN=VALUE`. `all` deletes the whole project.
        """
        from nestling.pipeline.erasure.erase import erase_images  # It needs NumPy, which is slow to import.
        from nestling.pipeline.erasure.survey import Selection

        given = [images] if isinstance(images, str | bytes | os.PathLike) else list(images)
        if "" in given:  # As a path, it would be every image under the working folder.
            raise InputError("An image's name is empty. Give a file, a folder or an S3 URI.")
        uris = {
            str(S3Uri.parse(each)) for each in given if isinstance(each, str) and each.startswith("s3://")
        }
        files, columns = [each for each in given if each not in uris], _columns(where)
        if all == bool(given or columns):
            raise InputError(
                "Name images, or give --where COLUMN=VALUE. To delete the project, give only --all."
            )
        hashes, etags = set(), set()
        for file in collect_images(files) if files else ():
            data = file if isinstance(file, bytes) else file.read_bytes()
            hashes.add(hashlib.sha256(data).hexdigest())
            etags.add(hashlib.md5(data, usedforsecurity=False).hexdigest())
        services = self._session.open()
        with self._session.progress.status("Erasing" if yes else "Looking for every copy"):
            found = erase_images(
                services, self.name, Selection(hashes, etags, uris, columns, all), remove=yes
            )
        if yes:
            drafts = Drafts.at(self._session.home, services.bucket.name)
            drafts.forget(self.name, None if all else found.uris)
        return Erased.from_record(found, removed=yes)


def _columns(where: Mapping[str, str] | str | Iterable[str]) -> dict[str, str]:
    if isinstance(where, Mapping):
        where = [f"{column}={value}" for column, value in where.items()]
    columns: dict[str, str] = {}
    for condition in [where] if isinstance(where, str) else where:
        column, _, value = (part.strip() for part in condition.partition("="))
        if not (column and value):
            raise InputError(f"--where {condition!r} needs a column and a value, such as supplier=acme.")
        if columns.setdefault(column.casefold(), value) != value:
            raise InputError(f"--where gives {column} two values, and no image has both. Erase each in turn.")
    return columns
