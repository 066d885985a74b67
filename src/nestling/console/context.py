"""What every page needs from its application and its request."""

from typing import cast

from flask import current_app, render_template, request
from pydantic import TypeAdapter, ValidationError

from nestling.aws.clients import Clients
from nestling.console.api import Api
from nestling.core.errors import InputError
from nestling.pipeline.review.views import View

_DRAFTS = TypeAdapter(dict[str, View])


def api() -> Api:
    return cast(Api, current_app.config["API"])


def clients() -> Clients:
    return cast(Clients, current_app.config["CLIENTS"])


def listing(*path: str, **query: object) -> View:
    """The page of a list that the request's `after` asks for."""
    after = request.args.get("after")
    return api().get(*path, after=after, **query) | {"after": after}


def drafted() -> dict[str, View]:
    """The drafts that a form was sent with, by their images' URIs."""
    try:
        return _DRAFTS.validate_json(request.form.get("drafts", "{}"))
    except ValidationError as error:
        raise InputError("The form's drafts cannot be read. Load the page again.") from error


def render_part(template: str, **context: object) -> str:
    """A whole page around a template that the scripts fetch to show inside another."""
    return render_template("console/base.html", part=template, **context)
