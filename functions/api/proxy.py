"""Chalice behind a single `/{proxy+}` resource."""

from functools import cached_property
from typing import Any

from chalice.app import Chalice, Response
from werkzeug.exceptions import NotFound
from werkzeug.routing import Map, MapAdapter, Rule

_AS_WERKZEUG = str.maketrans("{}", "<>")


class ProxiedChalice(Chalice):
    """Chalice expects API Gateway to match routes. Matching them here keeps them out of the template."""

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
            return Response(body, status_code=404).to_dict()
        routed = {
            "pathParameters": dict(parameters),
            "requestContext": event["requestContext"] | {"resourcePath": route},
        }
        return super().__call__(event | routed, context)
