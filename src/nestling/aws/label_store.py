"""S3, as the label reader sees it when it looks for images and for maps of class names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from botocore.exceptions import ClientError, ParamValidationError

from nestling.aws.clients import Clients, error_code
from nestling.core.labels.locating import FileStore
from nestling.core.storage.layout import S3Uri

_OUT_OF_REACH = {
    *("403", "AccessDenied", "AccessDeniedException", "AllAccessDisabled"),
    *("404", "NoSuchKey", "NoSuchBucket", "InvalidBucketName"),
}


class S3Store(FileStore):
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def exists(self, uri: str) -> bool:
        bucket, key = S3Uri.parse(uri)
        with _if_in_reach():
            return bool(self._clients["s3"].head_object(Bucket=bucket, Key=key))
        return False

    def files(self, folder: str, *, deep: bool) -> Iterator[str]:
        bucket, prefix = S3Uri.parse(folder)
        options = {"Bucket": bucket, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        with _if_in_reach():
            for item in self._clients.pages("s3", "list_objects_v2", "Contents", **options):
                yield item["Key"].removeprefix(prefix)

    def read(self, uri: str, most: int) -> bytes:
        bucket, key = S3Uri.parse(uri)
        with _if_in_reach(), closing(self._clients["s3"].get_object(Bucket=bucket, Key=key)["Body"]) as body:
            return bytes(body.read(most))
        return b""


@contextmanager
def _if_in_reach() -> Iterator[None]:
    try:
        with suppress(ParamValidationError):
            yield
    except ClientError as error:
        if error_code(error) not in _OUT_OF_REACH:
            raise
