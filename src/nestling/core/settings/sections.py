"""What the sections of the settings have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
InstanceType = Annotated[str, Field(pattern=r"^ml\.[a-z0-9-]+\.[a-z0-9]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Job(Section):
    instance_type: InstanceType = Field("ml.c5.2xlarge", description="The SageMaker instance type.")
    volume_gb: int = Field(30, ge=1, le=16384, description="Disk for each host.")
    max_minutes: int = Field(240, ge=1, le=7200, description="The job is stopped after this long.")
