"""What the sections of the settings have in common."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nestling.core.storage import released

Share = Annotated[float, Field(ge=0, le=1)]
InstanceType = Annotated[str, Field(pattern=r"^ml\.[a-z0-9-]+\.[a-z0-9]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    TABLE: ClassVar[str] = ""
    """The section's name, if a record stores it apart from the other settings."""

    @model_validator(mode="before")
    @classmethod
    def _take_old_names(cls, data: Any) -> Any:
        if cls.TABLE and isinstance(data, dict):
            return released.with_new_names({cls.TABLE: data})[cls.TABLE]
        return data


class JobSettings(Section):
    instance_type: InstanceType = Field("ml.c5.2xlarge", description="The SageMaker instance type.")
    volume_gb: int = Field(30, ge=1, le=16384, description="Disk for each host.")
    max_minutes: int = Field(240, ge=1, le=7200, description="The job is stopped after this long.")
