"""The stack's API, called with the user's own credentials. They never reach the browser."""

import json
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import boto3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from nestling.core.errors import NestlingError
from nestling.pipeline.review.views import View

# A little more than API Gateway waits for the function.
_TIMEOUT_SECONDS = 35
SIGN_IN = (
    "Sign in again. If they came from variables or a file, run `nestling console` again too: "
    "it keeps what you have typed and marked."
)


class ApiError(NestlingError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, url: str, session: boto3.Session) -> None:
        self._url, self._session = url, session
        proxies = {} if urlsplit(url).hostname == "127.0.0.1" else get_environ_proxies(url)
        self._http = URLLib3Session(timeout=_TIMEOUT_SECONDS, proxies=proxies)

    def get(self, *path: str | int, **query: Any) -> View:
        given = {name: value for name, value in query.items() if value is not None}
        return self._call(AWSRequest("GET", self._address(path, given)))

    def post(self, *path: str | int, **body: Any) -> View:
        headers = {"Content-Type": "application/json"}
        return self._call(AWSRequest("POST", self._address(path, {}), headers, json.dumps(body).encode()))

    def _address(self, path: tuple[str | int, ...], query: dict[str, Any]) -> str:
        address = "/".join([self._url, *(quote(str(part), safe="") for part in path)])
        # A signature covers spaces as %20, never as +.
        return f"{address}?{urlencode(query, quote_via=quote)}" if query else address

    def _sign(self, request: AWSRequest) -> None:
        try:
            if not (credentials := self._session.get_credentials()):
                raise NoCredentialsError
            frozen = credentials.get_frozen_credentials()
        # botocore raises RuntimeError for credentials that it renewed, and that have still expired.
        except (BotoCoreError, ClientError, RuntimeError) as error:
            cause = str(error).rstrip(".")
            raise ApiError(403, f"Your AWS credentials cannot be used: {cause}. {SIGN_IN}") from error
        SigV4Auth(frozen, "execute-api", self._session.region_name).add_auth(request)

    def _call(self, request: AWSRequest) -> View:
        self._sign(request)
        try:
            response = self._http.send(request.prepare())
        except BotoCoreError as error:
            advice = "If it is local, `nestling up` starts it; otherwise check your network."
            raise ApiError(502, f"The stack cannot be reached. {advice} {error}") from error
        if response.status_code != 200:
            raise ApiError(response.status_code, _explanation(response.status_code, response.text))
        return dict(json.loads(response.content))


def _explanation(status: int, text: str) -> str:
    try:
        answer = json.loads(text)
        message = str(answer.get("Message") or answer["message"])
    except (ValueError, KeyError, AttributeError):
        message = f"The API answered with status {status}."
    if status == 403 and "token included in the request is expired" in message:
        return f"Your AWS credentials have expired. {SIGN_IN}"
    if status == 403:
        return f"{message.rstrip('.')}. The console needs current credentials that allow execute-api:Invoke."
    return f"{message} The stack's function log has the cause." if status == 500 else message
