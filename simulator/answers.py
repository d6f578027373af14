"""What the simulated model says: a fixed sentence, or the JSON or tool call that a request forces."""

import json
from dataclasses import dataclass
from typing import Any

from simulator.bodies import Json
from simulator.errors import ApiError, bad_parameter

SENTENCE = "Simulated reply: no real model wrote this text."
_ANY_OBJECT = {"type": "object", "properties": {"simulated": {"const": True}}}


@dataclass(frozen=True)
class Answer:
    text: str = SENTENCE
    # When set, the text is the arguments of a call to this tool.
    tool: str | None = None


def choose_answer(tools: list[Json] | None, tool_choice: str | Json | None, output_format: object) -> Answer:
    """Understands the spellings of all three APIs, which differ only in nesting and names."""
    match tool_choice:
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return _call(tools or [], name)
        case "required" | {"type": "any"}:
            return _call(tools or [], None)
    match output_format:
        case {"json_schema": {"schema": schema}} | {"schema": schema} | {"json": schema}:
            return Answer(_json_for(schema))
        case {"type": "json_object"}:
            return Answer(_json_for(_ANY_OBJECT))
    return Answer()


def _call(tools: list[Json], wanted: str | None) -> Answer:
    for tool in tools:
        match tool.get("function", tool):
            case {"name": str(name)} as function if wanted in (None, name):
                return Answer(_json_for(function.get("parameters") or function.get("input_schema") or {}), name)
    raise bad_parameter("`tool_choice` does not match any of the specified `tools`.", "tool_choice")


def _json_for(schema: Any) -> str:
    try:
        return json.dumps(_example(schema, root=schema))
    except (AttributeError, LookupError, RecursionError, TypeError):
        raise ApiError("The simulator cannot produce a value for this JSON schema.") from None


def _example(schema: Json, root: Json) -> object:
    """Follows types, enums, unions and references, but not patterns, formats or lengths."""
    match schema:
        case {"$ref": reference}:
            target = root
            for name in reference.split("/")[1:]:
                target = target[name]
            return _example(target, root)
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": options} | {"oneOf": options}:
            # Null ends a recursive schema.
            return None if {"type": "null"} in options else _example(options[0], root)
        case {"type": [first, *_]}:
            return _example({**schema, "type": first}, root)
        case {"type": "integer" | "number"}:
            return schema.get("minimum", 1)
        case {"type": "string" | "boolean" | "null" | "array" as kind}:
            return {"string": "simulated", "boolean": True, "null": None, "array": []}[kind]
    properties: Json = schema.get("properties", {})
    return {name: _example(properties.get(name, {}), root) for name in schema.get("required") or properties}
