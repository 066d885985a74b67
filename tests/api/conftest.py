import json
from urllib.parse import parse_qs

import pytest

from functions.api.app import app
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
