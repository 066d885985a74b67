"""The laptop's one quota."""

from nestling.local.messages import ApiError

_MOST_INSTANCES = 8


def check_quota(instances: int, use: str) -> None:
    """In SageMaker's own words, from which a caller tells whether waiting can help."""
    if instances > _MOST_INSTANCES:
        raise ApiError(
            "ResourceLimitExceeded",
            f"The laptop's limit for one {use} is {_MOST_INSTANCES} Instances, with current utilization of 0 "
            f"Instances and a request delta of {instances} Instances.",
        )
