"""What a process of the stack inherits from the user's shell, and what points a caller at the stack."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nestling.local.home import LOOPBACK, REGION

_INHERITED = {"HOME", "LANG", "LANGUAGE", "TMPDIR", "TZ", "USER", "XDG_CACHE_HOME", "LD_LIBRARY_PATH"}
_CERTIFICATES = {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
_PROXIES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}
TUNING = {
    # Huge pages halve the time that a program takes to copy a model's weights about. Only glibc reads this.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # NumPy, SciPy and faiss each have an OpenBLAS, whose idle threads would spin on the others' cores.
    "OPENBLAS_THREAD_TIMEOUT": "16",
}


def scrubbed() -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED | _CERTIFICATES or name.upper() in _PROXIES or name.startswith(("LC_", "HF_"))
    }
    interpreters = str(Path(sys.executable).parent)
    path = dict.fromkeys([interpreters, *os.environ.get("PATH", os.defpath).split(os.pathsep)])
    return {
        **inherited,
        **_bypass_proxy(),
        "PATH": os.pathsep.join(path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def for_clients(endpoint_url: str, access_key: str, secret_key: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_ACCESS_KEY_ID": access_key,
        "AWS_SECRET_ACCESS_KEY": secret_key,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "SAM_CLI_TELEMETRY": "0",
        **_bypass_proxy(),
    }


def _bypass_proxy() -> dict[str, str]:
    if not any(name.upper() in _PROXIES for name in os.environ):
        return {}
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    hosts = ",".join(dict.fromkeys(filter(None, [*listed.split(","), LOOPBACK, "localhost"])))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


@dataclass(frozen=True)
class Application:
    """A SAM template, with the zip file for each of its CodeUri and ContentUri values."""

    name: str
    template: Path
    code: Mapping[str, bytes] = field(repr=False)
    parameters: Mapping[str, str]


@dataclass(frozen=True)
class LocalConnection:
    pid: int
    endpoint_url: str
    access_key: str
    secret_key: str = field(repr=False)
    region: str

    def environment(self) -> dict[str, str]:
        """The variables that point boto3, `aws` and `sam` at this stack."""
        return for_clients(self.endpoint_url, self.access_key, self.secret_key)
