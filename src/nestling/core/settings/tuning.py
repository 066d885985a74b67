"""The `tuning` section."""

from pydantic import Field

from nestling.core.settings.sections import Section


class Tuning(Section):
    trials: int = Field(1, ge=1, le=1, description="Above 1, a tuning job takes the training job's place.")
