"""Runs in the SAM CLI's interpreter. It takes a `sam` command's arguments, and stops short of Docker.

It prints what SAM would start the function's container with.
"""

import json
import sys

from samcli.cli.main import cli
from samcli.commands.local.cli_common.invoke_context import InvokeContext
from samcli.commands.local.invoke import cli as invoke
from samcli.commands.local.lib.local_lambda import LocalLambdaRunner
from samcli.lib.providers.sam_function_provider import SamFunctionProvider
from samcli.lib.providers.sam_stack_provider import SamLocalStackProvider


def resolve(context, name, template, event, no_event, variables, *rest):
    provider = SamFunctionProvider(SamLocalStackProvider.get_stacks(template)[0])
    overrides = InvokeContext._get_env_vars_value(variables)
    runner, function = (
        LocalLambdaRunner(None, provider, ".", ".", env_vars_values=overrides),
        provider.get(name),
    )
    container = {
        "variables": runner._make_env_vars(function).resolve(),
        "folders": [function.codeuri, *(f"{layer.codeuri}/python" for layer in function.layers)],
        "handler": function.handler,
        "event": event,
        "hosts": next(each for each in rest if isinstance(each, dict) and each),
    }
    print(json.dumps(container))


invoke.do_cli = resolve
cli(sys.argv[1:], prog_name="sam")
