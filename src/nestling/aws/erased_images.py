"""Reading what a project has erased, for the functions and the jobs that must not use it again."""

from nestling.aws.bucket import Bucket
from nestling.core.dataset.erasures import ErasedImages
from nestling.core.storage.layout import ProjectKeys


def erased_images(bucket: Bucket, project: str) -> ErasedImages:
    return bucket.find(ProjectKeys(project).erased, ErasedImages) or ErasedImages()
