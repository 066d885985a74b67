"""Chalice behind a single `/{proxy+}` resource."""

import re
from typing import Any

from chalice.app import Chalice, Response


class ProxiedChalice(Chalice):
    """Chalice expects API Gateway to match routes. Matching them here keeps them out of the template."""

    def __call__(self, event: Any, context: Any) -> dict[str, Any]:
        path = "/" + (event.get("pathParameters") or {}).get("proxy", "").strip("/")
        for route in self.routes:
            if match := re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route), path):
                routed = {
                    "pathParameters": match.groupdict(),
                    "requestContext": event["requestContext"] | {"resourcePath": route},
                }
                return super().__call__(event | routed, context)
        body = {"Code": "NotFoundError", "Message": f"The API has no {path}. Start from /projects."}
        return Response(body, status_code=404).to_dict()
