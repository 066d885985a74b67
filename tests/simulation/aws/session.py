"""What stands in for boto3: clients whose calls go straight to the fakes, with nothing serialised."""

from functools import cache, partial
from types import SimpleNamespace

import botocore.session
from botocore.exceptions import ClientError

REGION, ACCOUNT = "us-east-1", "123456789012"


def refusal(code, message=""):
    return ClientError({"Error": {"Code": code, "Message": message or code}}, "Simulated")


def invalid(message):
    return refusal("ValidationException", message)


def arn(kind, name):
    return f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:{kind}/{name}"


class Session:
    region_name = REGION

    def __init__(self, call):
        self._call = call

    def client(self, service, **options):
        return Client(service, self._call)


class Client:
    def __init__(self, service, call):
        self._service, self._call = service, call

    def __getattr__(self, operation):
        return partial(self._call, self._service, operation)

    def get_paginator(self, operation):
        """Every listing fits one page."""

        def paginate(PaginationConfig=None, **request):
            yield self._call(self._service, operation, **request)

        return SimpleNamespace(paginate=paginate)

    @property
    def meta(self):
        return SimpleNamespace(service_model=_model(self._service), region_name=REGION)


@cache
def _model(service):
    return botocore.session.Session().get_service_model(service)
