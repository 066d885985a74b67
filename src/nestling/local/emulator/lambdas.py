"""Runs ministack's functions in our workers, and gives events the retries and dead-letter queue they lack."""

import json
from collections.abc import Callable
from typing import Any

from ministack.services import eventbridge, lambda_svc
from ministack.services.cloudformation import provisioners

from nestling.local.functions import Function, Functions
from nestling.local.messages import Document, as_service_error


def _function(record: Document, config: Document) -> Function:
    if not config.get("Runtime", "").startswith("python") or not record.get("code_zip"):
        raise ValueError(
            f"the laptop runs Python functions from zip files, and {config['FunctionName']} is not"
        )
    layers = (lambda_svc._resolve_layer_zip(layer) for layer in config.get("Layers") or [])
    variables = (config.get("Environment") or {}).get("Variables") or {}
    return Function(
        name=config["FunctionName"],
        arn=config["FunctionArn"],
        role=config["Role"],
        handler=config["Handler"],
        timeout=int(config["Timeout"]),
        memory=int(config["MemorySize"]),
        log_group=(config.get("LoggingConfig") or {}).get("LogGroup")
        or f"/aws/lambda/{config['FunctionName']}",
        variables={name: v if isinstance(v, str) else json.dumps(v) for name, v in variables.items()},
        code=record["code_zip"],
        layers=tuple(filter(None, layers)),
    )


def _deliver(arn: str, payload: str) -> None:
    record, config, name = lambda_svc._get_func_record_for_ref(arn)
    if not record:
        raise LookupError(f"function {name} does not exist")
    lambda_svc.invoke_async_with_retry(
        lambda_svc._execution_record_for_config(record, config), json.loads(payload)
    )


def _keeping_dead_letters(provision: Callable[..., Any], position: int) -> Callable[..., Any]:
    def provision_and_keep(*arguments: Any, **named: Any) -> Any:
        result = provision(*arguments, **named)
        config = lambda_svc._functions[result[0]]["config"]
        config.pop("DeadLetterConfig", None)
        if target := arguments[position].get("DeadLetterConfig"):
            config["DeadLetterConfig"] = target
        return result

    return provision_and_keep


def install(functions: Functions) -> None:
    def execute(record: Document, config: Document, event: Any, request_id: str, started: float) -> Document:
        try:
            answer = functions.invoke(_function(record, config), event, request_id)
        except Exception as error:
            answer = {
                "error": {
                    "errorType": "Lambda.ServiceException",
                    "errorMessage": as_service_error(error).message,
                }
            }
        return {"body": answer["error"], "error": True} if "error" in answer else {"body": answer["result"]}

    lambda_svc._execute_function_dispatch = execute
    # The workers count every invocation; ministack counts only those made through the API.
    lambda_svc._emit_lambda_metrics = lambda *arguments, **named: None
    eventbridge._dispatch_to_lambda = _deliver
    handlers = provisioners._RESOURCE_HANDLERS["AWS::Lambda::Function"]
    handlers["create"] = _keeping_dead_letters(handlers["create"], 1)
    handlers["update"] = _keeping_dead_letters(handlers["update"], 2)
