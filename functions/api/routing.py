"""What the routes share: matching a path, validating a request, and turning errors into HTTP statuses."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

from chalice import app as http
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python
from werkzeug.exceptions import NotFound
from werkzeug.routing import Map, MapAdapter, Rule

from nestling.core.errors import ConflictError, InputError, NestlingError, NotFoundError

Model = TypeVar("Model", bound=BaseModel)
Handler = Callable[..., object]
"""It takes the path's parameters, and returns a pydantic model or a JSON object that may hold some."""

_AS_WERKZEUG = str.maketrans("{}", "<>")


class FailedError(http.ChaliceViewError):
    """The request was sound, and something behind the API failed."""

    STATUS_CODE = 502


_STATUSES = (
    (NotFoundError, http.NotFoundError),
    (ConflictError, http.ConflictError),
    (InputError, http.BadRequestError),
    (NestlingError, FailedError),
)


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", val_json_bytes="base64")


class ImageUri(RequestModel):
    uri: str


class Routes(http.Blueprint):
    """A group of routes, and the request that one of them is answering."""

    def get(self, path: str) -> Callable[[Handler], Handler]:
        return lambda handler: self.route(path)(_translate_errors(handler))

    def post(self, path: str) -> Callable[[Handler], Handler]:
        return lambda handler: self.route(path, methods=["POST"])(_translate_errors(handler))

    def query(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(dict(self.current_request.query_params or {}))
        except ValidationError as error:
            raise _input_error(error, "The query") from error

    def body(self, model: type[Model]) -> Model:
        try:
            return model.model_validate_json(self.current_request.raw_body or "{}")
        except ValidationError as error:
            raise _input_error(error, "The body") from error

    def caller(self) -> str:
        """Who signed the request, as API Gateway found it."""
        return str(self.current_request.context["identity"]["userArn"])


class ProxiedChalice(http.Chalice):
    """Chalice behind a single `/{proxy+}` resource. Matching routes here keeps them out of the template."""

    @cached_property
    def _router(self) -> MapAdapter:
        rules = [Rule(route.translate(_AS_WERKZEUG), endpoint=route) for route in self.routes]
        # Merging slashes would answer with a redirect, which a signed request cannot follow.
        return Map(rules, merge_slashes=False).bind("")

    def __call__(self, event: Any, context: Any) -> dict[str, Any]:
        path = "/" + (event.get("pathParameters") or {}).get("proxy", "").strip("/")
        try:
            route, parameters = self._router.match(path)
        except NotFound:
            body = {"Code": "NotFoundError", "Message": f"The API has no {path}. Start from /projects."}
            return http.Response(body, status_code=404).to_dict()
        routed = {
            "pathParameters": dict(parameters),
            "requestContext": event["requestContext"] | {"resourcePath": route},
        }
        return super().__call__(event | routed, context)


def _translate_errors(handler: Handler) -> Handler:
    """Chalice hides the message of any error that is not its own, before middleware can see it."""

    @wraps(handler)
    def answer(**parameters: str) -> object:
        try:
            return to_jsonable_python(handler(**parameters))
        except NestlingError as error:
            raise next(theirs for ours, theirs in _STATUSES if isinstance(error, ours))(str(error)) from error

    return answer


def _input_error(error: ValidationError, whole: str) -> InputError:
    faults = (
        f"{'.'.join(map(str, fault['loc'])) or whole}: {fault['msg'].removeprefix('Value error, ')}."
        for fault in error.errors()[:10]
    )
    return InputError(" ".join(faults))
