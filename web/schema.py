"""Adds to the OpenAPI schema the refusals that any route can answer with."""

from typing import Any

from drf_spectacular.openapi import AutoSchema

_DETAIL = {"type": "object", "required": ["detail"], "properties": {"detail": {"type": "string"}}}
_REFUSALS = {
    "400": ("Bad input, by field. Nothing was changed.", {"type": "object"}),
    "401": ("The token is missing, unknown, expired or revoked.", _DETAIL),
    "403": ("The caller may not do this.", _DETAIL),
    "404": ("There is no such thing, or the caller may not see it.", _DETAIL),
    "409": ("The present state does not allow this.", _DETAIL),
    "413": ("The body is too large.", _DETAIL),
    "415": ("The body is of a type that this route does not read.", _DETAIL),
    "503": ("A service that this needs did not answer. Nothing was changed.", _DETAIL),
}


class Schema(AutoSchema):
    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        for status, (description, schema) in _REFUSALS.items() if operation else ():
            if operation and (self.method != "GET" or status not in {"413", "415"}):
                refusal = {"description": description, "content": {"application/json": {"schema": schema}}}
                operation["responses"].setdefault(status, refusal)
        if operation:
            operation["responses"]["414"] = {"description": "The path and query are over 4,000 bytes."}
        return operation
