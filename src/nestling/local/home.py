"""The folder that holds one local stack, and the port and keys that last as long as it does."""

import fcntl
import json
import os
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from nestling.core.errors import InputError

FORMAT = 1
ACCOUNT = "000000000000"
REGION = "us-east-1"
LOOPBACK = "127.0.0.1"
DOCKER_HOST = "host.docker.internal"  # A container's name for this machine.


@dataclass(frozen=True)
class Identity:
    port: int
    access_key: str
    secret_key: str

    @classmethod
    def generate(cls, port: int) -> "Identity":
        return cls(port, "LOCAL" + secrets.token_hex(8).upper()[:15], secrets.token_hex(20))

    @property
    def endpoint_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.identity_file = self.root / "identity.json"
        self.account = self.root / "account.toml"
        self.log = self.root / "daemon.log"
        self.data = self.root / "data"
        self.snapshot = self.root / "snapshot.json"
        self.calls = self.root / "calls.jsonl"
        self.work = self.root / "work"
        self.code = self.root / "code"
        self.run = self.root / "run"
        self.ready = self.run / "ready.json"
        self.reserve = self.run / "reserve"
        self.children = self.run / "children"
        self.daemon_lock = self.run / "daemon.lock"
        self.control_lock = self.run / "control.lock"

    def create(self) -> None:
        for folder in (self.root, self.data, self.run):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def identity(self) -> Identity:
        try:
            document = json.loads(self.identity_file.read_bytes())
            if (found := document.pop("format")) != FORMAT:
                raise InputError(
                    f"{self.root} has format {found}, and this version of nestling reads format {FORMAT}. "
                    "Use the version that made it, or choose another home."
                )
            return Identity(**document)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.identity_file} is damaged. Delete it to get a new port and keys; no data is lost."
            ) from error

    def keep(self, identity: Identity) -> None:
        write_atomically(self.identity_file, json.dumps({"format": FORMAT, **asdict(identity)}).encode())

    def occupied(self) -> bool:
        """Whether a daemon is alive here. The kernel drops its lock however it dies, so no pid is trusted."""
        try:
            with self.daemon_lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


def fingerprint(folder: Path) -> str:
    """It follows a folder that is moved, and differs in a copy of it."""
    found = folder.stat()
    return f"{found.st_dev:x}-{found.st_ino:x}"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all, readable by its owner only."""
    partial = path.with_name(path.name + ".partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
