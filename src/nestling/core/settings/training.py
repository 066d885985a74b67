"""The `training` section."""

from typing import Literal

from pydantic import Field

from nestling.core.settings.sections import Job


class Training(Job):
    mode: Literal["head"] = Field("head", description="What is trained.")
    seed: int = Field(0, ge=0, le=2**31 - 1, description="Seeds training; it never moves an image's split.")
