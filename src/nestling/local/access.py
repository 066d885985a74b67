"""Who is calling, and whether their role lets them.

A role's keys are derived from the home's secret, so nothing is stored and they outlast a restart.
"""

import hashlib
import hmac
import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from nestling.local import environment
from nestling.local.home import FORMAT, Identity
from nestling.local.messages import ServiceError

Policy = Callable[[str, str, str, Mapping[str, str]], bool]

_ROLE_KEY = "LOCALROLESESSION0000"
_MOST_RECORDED = 20_000


class Access:
    def __init__(self, identity: Identity, policy: Policy, journal: Path) -> None:
        self._identity = identity
        self._policy = policy
        self._journal = journal
        self._recorded: set[tuple[str, str, str, bool]] = set()
        self._lock = threading.Lock()
        journal.unlink(missing_ok=True)

    def environment(self, role: str) -> dict[str, str]:
        """The whole environment of a process that acts as the role."""
        keys = environment.for_clients(self._identity.endpoint_url, _ROLE_KEY, self._role_secret(role))
        return {**environment.scrubbed(), **keys, "AWS_SESSION_TOKEN": role}

    def claimed(self, access_key: str, token: str) -> tuple[str | None, str]:
        """The role that a caller claims, and the secret that must have signed the request."""
        if access_key == self._identity.access_key:
            return None, self._identity.secret_key
        if access_key == _ROLE_KEY and token:
            return token, self._role_secret(token)
        message = "These are not this local stack's keys. `nestling env` prints them."
        raise ServiceError("InvalidClientTokenId", message, 403)

    def allows(self, role: str | None, action: str, resource: str, context: Mapping[str, str] = {}) -> bool:
        return role is None or self._policy(role, action, resource, context)

    def require(self, role: str | None, action: str, resource: str, context: Mapping[str, str] = {}) -> None:
        if role is None:
            return
        allowed = self._policy(role, action, resource, context)
        self._record(role, action, resource, allowed)
        if not allowed:
            raise ServiceError(
                "AccessDenied" if action.startswith("s3:") else "AccessDeniedException",
                f"User: {role} is not authorized to perform: {action} on resource: {resource} "
                f"because no identity-based policy allows the {action} action",
                403,
            )

    def _role_secret(self, role: str) -> str:
        return hmac.new(self._identity.secret_key.encode(), role.encode(), hashlib.sha256).hexdigest()

    def _record(self, role: str, action: str, resource: str, allowed: bool) -> None:
        if allowed and action.startswith("s3:") and "/" in resource:
            # An object's name would outlive the object here, so only its top folder is kept.
            resource = "/".join([*resource.split("/")[:-1][:2], "*"])
        call = (role, action, resource, allowed)
        with self._lock:
            if call in self._recorded or (allowed and len(self._recorded) >= _MOST_RECORDED):
                return
            self._recorded.add(call)
            line = {
                "format": FORMAT,
                "role": role,
                "action": action,
                "resource": resource,
                "allowed": allowed,
            }
            # A full disk must not stop reads.
            with suppress(OSError), self._journal.open("a") as journal:
                journal.write(json.dumps(line) + "\n")
