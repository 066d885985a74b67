"""nestling's errors as HTTP statuses."""

from collections.abc import Callable
from functools import wraps

from chalice import app as http
from pydantic import ValidationError

from nestling.core.errors import ConflictError, InputError, NestlingError, NotFoundError
from nestling.pipeline.review.views import View


class FailedError(http.ChaliceViewError):
    """The request was sound, and something behind the API failed."""

    STATUS_CODE = 502


_STATUSES = (
    (NotFoundError, http.NotFoundError),
    (ConflictError, http.ConflictError),
    (InputError, http.BadRequestError),
    (NestlingError, FailedError),
)


def explained(view: Callable[..., View]) -> Callable[..., View]:
    """Chalice hides the message of any error that is not its own, before middleware can see it."""

    @wraps(view)
    def answer(**parameters: str) -> View:
        try:
            return view(**parameters)
        except NestlingError as error:
            raise next(theirs for ours, theirs in _STATUSES if isinstance(error, ours))(str(error)) from error

    return answer


def refusal(error: ValidationError, whole: str) -> InputError:
    faults = (
        f"{'.'.join(map(str, fault['loc'])) or whole}: {fault['msg'].removeprefix('Value error, ')}."
        for fault in error.errors()[:10]
    )
    return InputError(" ".join(faults))
