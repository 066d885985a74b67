import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlencode

import pytest

from functions.api.app import app
from nestling.console.server import application
from tests.pipeline.conftest import CONTEXT, sample, services  # noqa: F401


@pytest.fixture
def call(services):  # noqa: F811
    """Calls the handler with the event that API Gateway would send, on moto."""

    def call(method, address, body=None, status=200):
        path, _, query = address.partition("?")
        event = sample("api")
        event["requestContext"]["httpMethod"] = method
        event["pathParameters"] = {"proxy": path.removeprefix("/")}
        event["multiValueQueryStringParameters"] = parse_qs(query) or None
        event["body"] = body if body is None or isinstance(body, str) else json.dumps(body)
        response = app(event, CONTEXT)
        assert response["statusCode"] == status, response["body"]
        return json.loads(response["body"])

    return call


def console_over(call, clients):
    """A test client of the console, whose API is the handler itself."""

    def get(*path, **query):
        given = {name: value for name, value in query.items() if value is not None}
        return call("GET", f"/{'/'.join(map(str, path))}?{urlencode(given)}")

    def post(*path, **body):
        return call("POST", f"/{'/'.join(map(str, path))}", body)

    no_drafts = SimpleNamespace(of=lambda page: {})
    return application(SimpleNamespace(get=get, post=post), clients, no_drafts, "moto").test_client()
