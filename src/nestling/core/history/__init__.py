"""A project's decisions and releases, and the rule for which version should be live."""

from nestling.core.history.log import History
from nestling.core.history.records import (
    RELEASE_STEPS,
    Approval,
    Decision,
    Release,
    ReleaseStatus,
    Verification,
    Version,
)

__all__ = [
    "RELEASE_STEPS",
    "Approval",
    "Decision",
    "History",
    "Release",
    "ReleaseStatus",
    "Verification",
    "Version",
]
