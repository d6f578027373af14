"""The file's JSON Schema, for editors. It is made from the fields that read the file, and knows its usual spelling."""

from typing import Any

from rest_framework import serializers

from portal.register_file.document import DEFAULT_SCHEDULE, RegisterInput, ScheduleEntry

_TYPES: dict[type, list[str]] = {
    serializers.BooleanField: ["boolean"],
    serializers.IntegerField: ["integer"],
    serializers.DecimalField: ["number", "string"],
}
_BOUNDS = {"min_value": "minimum", "max_value": "maximum"}


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Saltern register",
        **_schema(RegisterInput()),
        "patternProperties": {"^x-": {}, r"^\$schema$": {"type": "string"}},
    }


def _schema(field: Any) -> dict[str, Any]:
    found: dict[str, Any]
    if isinstance(field, serializers.Serializer):
        found = {
            "type": "object",
            "properties": {name: _described(inner) for name, inner in field.fields.items()},
            "required": [name for name, inner in field.fields.items() if inner.required],
            "additionalProperties": False,
        }
        return {"anyOf": [found, {"const": DEFAULT_SCHEDULE}]} if isinstance(field, ScheduleEntry) else found
    if isinstance(field, serializers.ChoiceField):
        return {"enum": list(field.choices)}
    if isinstance(field, serializers.ListField):
        found = {"type": "array", "items": _schema(field.child), "maxItems": field.max_length}
    else:
        types = _TYPES.get(type(field), ["string"]) + (["null"] if field.allow_null else [])
        found = {"type": types, "maxLength": getattr(field, "max_length", None)}
        found |= {name: int(bound) for key, name in _BOUNDS.items() if (bound := getattr(field, key, None)) is not None}
    return {name: value for name, value in found.items() if value is not None}


def _described(field: Any) -> dict[str, Any]:
    words = {"title": field.label, "description": field.help_text}
    return {name: str(text) for name, text in words.items() if text} | _schema(field)
