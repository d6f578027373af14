"""Adds to the OpenAPI schema the refusals that any route can answer with."""

from typing import Any

from drf_spectacular.openapi import AutoSchema

from web.idempotency import HEADER

_DETAIL = {"type": "object", "required": ["detail"], "properties": {"detail": {"type": "string"}}}
_REFUSALS = {
    "400": ("Bad input, by field. Nothing was changed.", {"type": "object"}),
    "401": ("The token is missing, unknown, expired or revoked.", _DETAIL),
    "403": ("The caller may not do this.", _DETAIL),
    "404": ("Not found, or the caller does not have access.", _DETAIL),
    "409": ("The present state does not allow this.", _DETAIL),
    "413": ("The body is too large.", _DETAIL),
    "415": ("The body is of a type that this route does not read.", _DETAIL),
    "422": (f"The {HEADER} was used for a different request.", _DETAIL),
    "429": ("Over the rate limit. Wait for `Retry-After`.", _DETAIL),
    "503": ("A service that this needs did not answer. Nothing was changed.", _DETAIL),
}


class Schema(AutoSchema):
    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if not (operation := super().get_operation(*args, **kwargs)):
            return None
        takes_key = any(parameter["name"] == HEADER for parameter in operation.get("parameters", ()))
        applies = {"413": self.method != "GET", "415": self.method != "GET", "422": takes_key}
        for status, (description, schema) in _REFUSALS.items():
            if applies.get(status, True):
                refusal = {"description": description, "content": {"application/json": {"schema": schema}}}
                operation["responses"].setdefault(status, refusal)
        operation["responses"]["414"] = {"description": "The path and query are over 4,000 bytes."}
        return operation

    def _get_serializer_field_meta(self, field: Any, direction: Any) -> Any:
        """Labels are for pages. As titles, they would rename the types of a generated client."""
        meta = super()._get_serializer_field_meta(field, direction)
        meta.pop("title", None)
        return meta
