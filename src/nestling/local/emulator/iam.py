"""ministack's roles and policy evaluator, asked by us. Its own enforcement skips state machines and jobs."""

import json
from collections.abc import Mapping
from typing import cast

from ministack import app
from ministack.core import iam_actions, iam_evaluator
from ministack.services import apigateway_v1, iam

from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, Request, Response, ServiceError


def _name(role: str) -> str:
    return role.rpartition("/")[2]


def install() -> None:
    """Have API Gateway name a caller who acts as a role. ministack knows only the keys that it gave out."""
    known = apigateway_v1._iam_caller_identity

    def identity(headers: Mapping[str, str], query_params: Document) -> Document | None:
        # The gateway has checked the signature, whose secret follows from this token.
        if role := headers.get("x-amz-security-token"):
            return {
                "accountId": ACCOUNT,
                "userArn": f"arn:aws:sts::{ACCOUNT}:assumed-role/{_name(role)}/laptop",
            }
        return cast(Document | None, known(headers, query_params))

    apigateway_v1._iam_caller_identity = identity


def role_exists(role: str) -> bool:
    return _name(role) in iam._roles


def allows(role: str, action: str, resource: str, context: Mapping[str, str]) -> bool:
    question = iam_evaluator.EvalContext(
        principal_arn=role,
        principal_type="AssumedRole",
        principal_account=ACCOUNT,
        action=action,
        resource_arn=resource,
        region=REGION,
        secure_transport=True,
        service_context={key.lower(): value for key, value in context.items()},
    )
    policies = iam_evaluator._gather_role_policies(_name(role), ACCOUNT)
    boundary = iam_evaluator._permissions_boundary(iam._roles, _name(role), ACCOUNT)
    return bool(iam_evaluator.evaluate(question, policies, *boundary).decision == "Allow")


def needed(service: str, request: Request, parameters: dict[str, list[str]]) -> list[tuple[str, str]]:
    """The actions and resources that a role needs for a request to one of ministack's services."""
    if service == "execute-api":
        api, stage, path = app._parse_execute_api_url(request.headers["host"], request.path)
        route = f"{api}/{stage}/{request.method}{path}"
        return [("execute-api:Invoke", f"arn:aws:execute-api:{REGION}:{ACCOUNT}:{route}")]
    call = (service, request.method, request.path, request.headers, request.body, parameters)
    action = iam_actions.extract_iam_action(*call) or f"{service}:Unknown"
    if action == "sts:GetCallerIdentity":
        return []
    if action == "cloudwatch:DeleteAlarms" and (names := _arguments(request).get("AlarmNames")):
        return [(action, f"arn:aws:cloudwatch:{REGION}:{ACCOUNT}:alarm:{name}") for name in names]
    if service == "dynamodb":
        items = iam_actions.dynamodb_transaction_checks(action, request.body, REGION, ACCOUNT)
        if items:
            return list(items)
    return [(action, iam_actions.extract_resource_arn(*call, REGION, ACCOUNT))]


def conditions(service: str, request: Request) -> dict[str, str]:
    """The condition keys of a request that policies may test."""
    arguments = _arguments(request) if service == "monitoring" else {}
    return {"cloudwatch:namespace": arguments["Namespace"]} if "Namespace" in arguments else {}


def _arguments(request: Request) -> Document:
    if "json" not in request.headers.get("content-type", ""):
        return {}
    return dict(json.loads(app._decompress_request_body(request.body, dict(request.headers))))


def refusal(service: str, request: Request, error: ServiceError) -> Response:
    """The error in the protocol that this service's clients parse."""
    _, headers, body = iam_actions.access_denied_response(
        service, "", "", "", error_code=error.code, message=error.message, headers=request.headers
    )
    return Response(error.status, {name.lower(): value for name, value in headers.items()}, body)
