"""Errors whose message is written for the user: where, what, and how to mend it."""


class NestlingError(Exception):
    """Something did not succeed, for a reason that the message gives in full."""


class InputError(NestlingError):
    """A manifest, a setting or an argument cannot be used as it is."""


class NotFoundError(InputError):
    """The named project, run, version or object does not exist."""


class ConflictError(InputError):
    """The request does not fit the present state, such as retrying a run that is still running."""


class StackError(NestlingError):
    """The stack cannot be reached, or AWS refused a call. boto3's own error is the cause."""


class OvertakenError(Exception):
    """This execution no longer owns its run or release: it was cancelled, or another execution took over."""
