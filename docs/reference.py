"""Writes the manual's reference of commands and settings from the code.

python docs/reference.py
"""

import inspect
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import nestling
from nestling.cli.main import COMMANDS, application
from nestling.core.settings import Settings
from nestling.core.settings.permissions import is_for_uploaders

PAGE = Path(__file__).with_suffix(".md")
TEXT = """\
<!-- docs/reference.py writes this page. Change the code, and run `make docs`. -->
# Reference

Use this page to look up a command or a setting. `nestling COMMAND --help` explains each option.

## Commands

Commands use the local stack, and never contact AWS, unless you give `--stack NAME`. `--json` prints one
document, also on failure. The exit status is 0 when done, 1 when the work did not succeed, and 2 for bad
input. Interrupting a command never stops the run or release that it follows.

Each entry gives the command, [its Python method](api.md#python), and the keys of its result. The method of a
command that takes `-p` belongs to a project, and the others belong to the connection.

{commands}

A **run** has {run}.

## Settings

```sh
nestling settings set -p birds approval=automatic gate.min_accuracy=0.9   # for every run
nestling run photos/ -p birds --settings mine.toml --set split.seed=1     # for this run
```

`--set` overrides `--settings`, which overrides the project's settings. An uploader may override only the
settings that are marked with a dagger (†). Each is shown with its default.

{settings}
"""


def page() -> str:
    return TEXT.format(
        commands="\n".join(entry for name in COMMANDS for entry in _entries(name)),
        run=_keys(nestling.Run),
        settings="\n".join(_settings(Settings(), "")),
    )


def _entries(name: str) -> Iterator[str]:
    command: Any = typer.main.get_command(application(name)).commands[name]
    owner = nestling.Project if hasattr(nestling.Project, name) else nestling.Connection
    method = getattr(owner, name)
    if isinstance(method, property):
        group = inspect.signature(method.fget).return_annotation
        for word, member in command.commands.items():
            yield _entry(f"{name} {word}", member, getattr(group, word))
    else:
        yield _entry(name, command, method)


def _entry(name: str, command: Any, method: Any) -> str:
    shown = [p for p in command.params if p.name not in ("stack", "as_json")]
    usage = [
        _usage(p) for p in sorted(shown, key=lambda p: (p.param_type_name != "argument", not p.required))
    ]
    signature = inspect.signature(method)
    call = f"{name.replace(' ', '.')}({', '.join(list(signature.parameters)[1:])})"
    summary, result = command.help.split("\n")[0], _result(signature.return_annotation)
    return (
        f"- **`{' '.join([name, *usage])}`**\\\n  {summary} `{call}`{f' gives {result}' if result else ''}."
    )


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        word = (parameter.metavar or parameter.name.upper()).replace("[", "").replace("]", "")
    else:
        name = (parameter.secondary_opts or parameter.opts)[0]
        word = {"--project": "-p P", "--output": "-o PATH"}.get(name, name)
    return word if parameter.required else f"[{word}]"


def _result(kind: Any) -> str:
    if kind is Settings:
        return "the settings"
    if get_args(kind):
        item = _result(get_args(kind)[0])
        return item and f"a list, each {item if item == 'a run' else f'with {item}'}"
    if not issubclass(kind, BaseModel):
        return ""
    if issubclass(kind, nestling.Run):
        return "a run" if kind is nestling.Run else f"a run, with {_keys(kind, nestling.Run)}"
    return _keys(kind)


def _keys(kind: type[BaseModel], base: type[BaseModel] = nestling.Result) -> str:
    fields = kind.model_fields.items()
    return ", ".join(
        f"`{key}`" for key, field in fields if not field.exclude and key not in base.model_fields
    )


def _settings(section: BaseModel, prefix: str) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), prefix + name
        if isinstance(value, BaseModel):
            yield from [] if prefix else [f"\n### {name}\n"]
            yield from _settings(value, f"{key}.")
        elif name != "format":
            default = json.dumps(section.model_dump(mode="json")[name], separators=(",", ":"))
            shown = key if value is None else f"{key}={default}"
            mark, words = "†" * is_for_uploaders(key, None), escape(field.description or "", quote=False)
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            others = ", ".join(f"`{choice}`" for choice in choices if choice != value)
            yield f"- `{shown}`{mark}{f' (or {others})' if others else ''}: {words}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
