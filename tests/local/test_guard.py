import json

import boto3
import psutil
import pytest
import urllib3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.local.stack import BUCKET


def signed(stack, path, service="s3", method="GET", body=b"", headers=None):
    request = AWSRequest(method, stack.connection.endpoint_url + path, headers, body)
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    signer(stack.session.get_credentials(), service, stack.connection.region).add_auth(request)
    return request


def send(request, body=None):
    return urllib3.request(
        request.method, request.url, headers=dict(request.headers), body=body or request.body
    )


def client(stack, service, credentials, **config):
    session = boto3.Session(*credentials.get_frozen_credentials()[:3], stack.connection.region)
    return session.client(
        service, endpoint_url=stack.connection.endpoint_url, config=Config(proxies={}, **config)
    )


@pytest.mark.parametrize("path", ["/", f"/{BUCKET}", "/_ministack/health", "/endpoints/a/invocations"])
def test_an_unsigned_request_is_refused(stack, path):
    assert urllib3.request("GET", stack.connection.endpoint_url + path).status == 403


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://example.test"}, {"Origin": "null"}, {"Host": "example.test"}]
)
def test_a_web_page_or_another_host_is_refused_even_with_the_keys(stack, headers):
    assert send(signed(stack, "/", headers=headers)).status == 403


def test_no_reply_invites_other_origins(stack):
    reply = send(signed(stack, "/"))
    assert reply.status == 200
    assert not [name for name in reply.headers if name.lower().startswith("access-control")]


def test_only_this_homes_keys_open_it(stack):
    worker = stack.call({})["environment"]
    other_role = "arn:aws:iam::000000000000:role/tiny-jobs"
    strangers = [
        Credentials("test", "test"),
        Credentials("000000000000", "test"),
        Credentials(stack.connection.access_key, "wrong"),
        Credentials(worker["AWS_ACCESS_KEY_ID"], worker["AWS_SECRET_ACCESS_KEY"], other_role),
    ]
    calls = {
        "s3": "list_buckets",
        "sts": "get_caller_identity",
        "lambda": "list_functions",
        "logs": "describe_log_groups",
    }
    for credentials, (service, operation) in zip(strangers, calls.items(), strict=True):
        with pytest.raises(ClientError) as caught:
            getattr(client(stack, service, credentials), operation)()
        assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403


def test_a_body_that_differs_from_the_signed_one_is_refused(stack):
    assert send(signed(stack, f"/{BUCKET}/changed", method="PUT", body=b"signed"), b"SIGNED").status == 400
    assert stack.keys("changed") == []


def test_a_presigned_link_opens_one_object(stack):
    stack.put("linked", b"photo")
    s3 = client(stack, "s3", stack.session.get_credentials(), signature_version="s3v4")
    link = s3.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": "linked"})
    assert urllib3.request("GET", link).data == b"photo"
    assert urllib3.request("GET", link.replace("linked", "other")).status == 403


def test_ministacks_other_services_and_admin_paths_are_closed(stack):
    with pytest.raises(ClientError, match="does not offer ecs"):
        stack["ecs"].list_clusters()
    assert send(signed(stack, "/_ministack/health", "sts")).status == 400


def test_an_api_learns_who_signed(stack):
    outputs = stack["cloudformation"].describe_stacks(StackName="tiny")["Stacks"][0]["Outputs"]
    api = next(output["OutputValue"] for output in outputs if output["OutputKey"] == "Api")
    reply = send(signed(stack, f"/_aws/execute-api/{api}/Prod/hello", "execute-api"))
    assert json.loads(reply.data)["userArn"] == stack["sts"].get_caller_identity()["Arn"]


def test_every_listener_is_on_loopback_and_guarded(stack, sagemaker):
    endpoint = stack.endpoint("blue")
    daemon = psutil.Process(stack.connection.pid)
    addresses = {
        connection.laddr
        for process in (daemon, psutil.Process(stack.ask(endpoint)["pid"]))
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert [address.ip for address in addresses] == ["127.0.0.1"] * 2
    assert {urllib3.request("GET", f"http://127.0.0.1:{each.port}/ping").status for each in addresses} == {
        403
    }
    sagemaker.delete_endpoint(EndpointName=endpoint)


def test_the_keys_are_readable_by_their_owner_only(stack):
    assert (stack.home / "identity.json").stat().st_mode & 0o777 == 0o600
