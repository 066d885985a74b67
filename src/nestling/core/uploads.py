"""One upload of a manifest, which is one run."""

from datetime import datetime

from pydantic import BaseModel

from nestling.core import names
from nestling.core.layout import S3Uri

# The S3 metadata by which one upload changes its own run.
OVERRIDES_METADATA = "nestling-overrides"
FORCE_METADATA = "nestling-force"
# It names the run whose model this one gives another policy.
MODEL_METADATA = "nestling-model-of"


class Upload(BaseModel):
    """One version of one manifest."""

    project: str
    bucket: str
    key: str
    version_id: str
    time: datetime

    @property
    def run_id(self) -> str:
        return names.run_id(self.project, self.bucket, self.key, self.version_id)

    @property
    def name(self) -> str:
        return self.key.split("/", 2)[2]

    @property
    def uri(self) -> str:
        return str(S3Uri(self.bucket, self.key))
