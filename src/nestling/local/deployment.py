"""What `sam package` and `sam deploy` do, without the SAM CLI."""

import hashlib
import json
import posixpath
import time
from collections.abc import Iterator
from typing import Any

import yaml
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from samtranslator.yaml_helper import intrinsics_multi_constructor

from nestling.core.errors import InputError, NestlingError
from nestling.local.environment import Application, LocalConnection
from nestling.local.messages import Document
from nestling.local.sessions import isolated_session

_BUCKET = "laptop-deployments"
# The digest lives in the stack itself, so it cannot disagree with a stack restored from an older snapshot.
_DIGEST_OUTPUT = "LaptopDigest"
_UPDATABLE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")
_SECONDS = 300


class _TemplateLoader(yaml.CSafeLoader):
    """SAM's own loader is pure Python, which would add a third of a second to every command."""


yaml.add_multi_constructor("!", intrinsics_multi_constructor, _TemplateLoader)


class Package:
    """The template with its local files replaced by S3 addresses, and what belongs at those addresses."""

    def __init__(self, application: Application) -> None:
        self.files: dict[str, bytes] = {}
        self._application = application
        template = yaml.load(application.template.read_text(), _TemplateLoader)
        for properties in _property_sets(template):
            for name in ("CodeUri", "ContentUri", "DefinitionUri"):
                if isinstance(path := properties.get(name), str) and not path.startswith("s3://"):
                    properties[name] = f"s3://{_BUCKET}/{self._add(self._content(name, path))}"
        described = json.dumps([template, dict(application.parameters)], sort_keys=True, default=str)
        self.digest = hashlib.sha256(described.encode()).hexdigest()
        template.setdefault("Outputs", {})[_DIGEST_OUTPUT] = {"Value": self.digest}
        self.template_key = self._add(json.dumps(template, default=str).encode())

    def _content(self, name: str, path: str) -> bytes:
        if name == "DefinitionUri":
            return (self._application.template.parent / path).read_bytes()
        if (code := self._application.code.get(posixpath.normpath(path))) is None:
            raise InputError(f"{self._application.template} has {name} {path}, and no code was given for it.")
        return code

    def _add(self, content: bytes) -> str:
        key = f"{self._application.name}/{hashlib.sha256(content).hexdigest()}"
        self.files[key] = content
        return key


def _property_sets(template: Document) -> Iterator[Document]:
    yield from template.get("Globals", {}).values()
    yield from (resource.get("Properties", {}) for resource in template["Resources"].values())


def deploy(connection: LocalConnection, application: Application) -> None:
    try:
        _Deployment(connection, application).run()
    except (BotoCoreError, ClientError) as error:
        raise NestlingError(f"{application.template} could not be deployed locally: {error}") from error


class _Deployment:
    def __init__(self, connection: LocalConnection, application: Application) -> None:
        self._connection, self._application = connection, application
        self._session = isolated_session(connection)
        self._stacks = self._client("cloudformation")

    def run(self) -> None:
        name, package = self._application.name, Package(self._application)
        stack = self._settled()
        if _holds(stack, package):
            return
        if stack and stack["StackStatus"] not in _UPDATABLE:
            self._stacks.delete_stack(StackName=name)
            stack = self._settled()
        s3 = self._client("s3")
        s3.create_bucket(Bucket=_BUCKET)
        for key, content in package.files.items():
            s3.put_object(Bucket=_BUCKET, Key=key, Body=content)
        (self._stacks.update_stack if stack else self._stacks.create_stack)(
            StackName=name,
            TemplateURL=f"{self._connection.endpoint_url}/{_BUCKET}/{package.template_key}",
            Parameters=[
                {"ParameterKey": key, "ParameterValue": value}
                for key, value in self._application.parameters.items()
            ],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"],
        )
        if not _holds(self._settled(), package):
            raise NestlingError(
                f"{self._application.template} could not be deployed locally: {self._reason()}"
            )
        for entry in s3.list_objects_v2(Bucket=_BUCKET, Prefix=f"{name}/")["Contents"]:
            if entry["Key"] not in package.files:
                s3.delete_object(Bucket=_BUCKET, Key=entry["Key"])

    def _settled(self) -> Document | None:
        deadline = time.monotonic() + _SECONDS
        while time.monotonic() < deadline:
            try:
                stack: Document = self._stacks.describe_stacks(StackName=self._application.name)["Stacks"][0]
            except ClientError as error:
                if "does not exist" in str(error):
                    return None
                raise
            if stack["StackStatus"] == "DELETE_COMPLETE":
                return None
            if not stack["StackStatus"].endswith("IN_PROGRESS") or stack["StackStatus"].startswith("REVIEW"):
                return stack
            time.sleep(0.05)
        raise NestlingError(f"Stack {self._application.name} is still changing after {_SECONDS} seconds.")

    def _reason(self) -> str:
        events = self._stacks.describe_stack_events(StackName=self._application.name)["StackEvents"]
        reasons = [
            f"{event['LogicalResourceId']}: {event['ResourceStatusReason']}"
            for event in events
            if event["ResourceStatus"].endswith(("FAILED", "ROLLBACK_IN_PROGRESS"))
            and event.get("ResourceStatusReason")
        ]
        return "; ".join(reasons[:3])

    def _client(self, service: str) -> Any:
        once = Config(retries={"total_max_attempts": 1})
        return self._session.create_client(service, endpoint_url=self._connection.endpoint_url, config=once)


def _holds(stack: Document | None, package: Package) -> bool:
    if not stack or stack["StackStatus"] not in _UPDATABLE:
        return False
    return any(output["OutputValue"] == package.digest for output in stack.get("Outputs", []))
