"""InvokeEndpoint."""

import time
from datetime import UTC, datetime

from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Request, Response, ServiceError
from nestling.local.sagemaker.capture import Capture, Exchange, Payload
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.endpoints import EndpointService
from nestling.local.sagemaker.fleet import InvocationResult, Route
from nestling.local.sagemaker.records import ENDPOINT

_MOST_BYTES = 6 << 20
_MOST_SERVERLESS_BYTES = 4 << 20
_SECONDS = 60
_ATTRIBUTES = "x-amzn-sagemaker-custom-attributes"
_VARIANT = "x-amzn-sagemaker-target-variant"
_ID = "x-amzn-sagemaker-inference-id"
_PASSED_ON = ("content-type", "accept", _ATTRIBUTES, _ID)


def _refused(message: str) -> ServiceError:
    return ServiceError("ValidationError", message)


class Runtime:
    def __init__(self, cloud: Cloud, endpoints: EndpointService) -> None:
        self._cloud, self._endpoints = cloud, endpoints
        self._capture = Capture(cloud.storage)

    def invoke(self, request: Request) -> Response:
        name, _, operation = request.path.removeprefix("/endpoints/").partition("/")
        if (request.method, operation) != ("POST", "invocations"):
            raise _refused(f"The laptop does not support {operation}. Use InvokeEndpoint.")
        self._cloud.access.require(request.role, "sagemaker:InvokeEndpoint", ENDPOINT.arn(name))
        for header in request.headers:
            if header.startswith("x-amzn-sagemaker-") and header not in (*_PASSED_ON, _VARIANT):
                raise _refused(f"The laptop does not support the header {header}.")
        if not (traffic := self._endpoints.traffic(name)):
            raise _refused(f"Endpoint {name} of account {ACCOUNT} not found.")
        with traffic.route(request.headers.get(_VARIANT)) as route:
            most = _MOST_SERVERLESS_BYTES if "ServerlessConfig" in route.variant else _MOST_BYTES
            if len(request.body) > most:
                raise _refused(f"The request is {len(request.body)} bytes, and the limit is {most}.")
            headers = {header: request.headers[header] for header in _PASSED_ON if header in request.headers}
            started = time.perf_counter()
            answer = route.instance.invoke(headers, request.body, _SECONDS)
            if len(answer.body) > most:
                answer = InvocationResult(0, {}, f"The response is larger than {most} bytes.".encode())
            self._measure(name, route, answer, time.perf_counter() - started)
        reply = _reply(route, answer)
        asked = Payload(headers.get("content-type", ""), request.body)
        answered = Payload(answer.headers.get("content-type", ""), answer.body)
        self._capture.offer(
            Exchange(name, route.variant, asked, answered, headers.get(_ID), datetime.now(UTC))
        )
        return reply

    def _measure(self, name: str, route: Route, answer: InvocationResult, seconds: float) -> None:
        counts = {
            "Invocations": 1,
            "Invocation4XXErrors": int(400 <= answer.status < 500),
            "Invocation5XXErrors": int(not 200 <= answer.status < 500),
            "InvocationModelErrors": int(not 200 <= answer.status < 300),
        }
        # Two significant digits let equal latencies be stored once.
        latency = {"ModelLatency": float(f"{seconds * 1e6:.1e}")}
        variant = {"EndpointName": name, "VariantName": route.variant["VariantName"]}
        for dimensions in (variant, {**variant, "EndpointConfigName": route.config_name}):
            self._cloud.monitoring.measure("AWS/SageMaker", dimensions, counts)
            self._cloud.monitoring.measure("AWS/SageMaker", dimensions, latency, "Microseconds")


def _reply(route: Route, answer: InvocationResult) -> Response:
    if 200 <= answer.status < 300:
        headers = {
            name: answer.headers[name] for name in ("content-type", _ATTRIBUTES) if name in answer.headers
        }
        return Response(
            200, {**headers, "x-amzn-invoked-production-variant": route.variant["VariantName"]}, answer.body
        )
    message, container = answer.body[:2048].decode(errors="replace"), route.instance.container
    side = "client" if 400 <= answer.status < 500 else "server"
    raise ServiceError(
        "ModelError",
        f'Received {side} error ({answer.status}) from primary with message "{message}".',
        424,
        OriginalStatusCode=answer.status,
        OriginalMessage=message,
        LogStreamArn=f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{container.log_group}",
    )
