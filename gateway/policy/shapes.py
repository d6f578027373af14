"""Finds a request's shapes. The server coerces types, so whatever is not plainly harmless counts as the shape."""

from typing import Any

from gateway.contract import Shape
from gateway.policy.content import Content
from gateway.routes import Route

#: Tools from which the server compiles a grammar. Evidence about tools covers them, and a security owner's refusal
#: of structured output refuses them, since that is about the grammar cache.
TOOL_GRAMMAR = "tool_grammar"

#: All but the first are the spellings of older releases.
_CONSTRAINTS = frozenset(
    {"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag"}
)
_FORMATS = frozenset({"response_format", "output_format"})
_FORMAT_HOLDERS = frozenset({"text", "output_config"})
_STRUCTURING = _CONSTRAINTS | _FORMATS | _FORMAT_HOLDERS


def shapes_of(body: dict[str, Any], fields: Route, content: Content) -> set[str]:
    """For a body that has passed the fence, which checked the types of `stream`, `n` and `tools`."""
    shapes: set[str] = set(content.shapes)
    if body.get("stream"):
        shapes.add(Shape.STREAM)
    if fields.output_caps and (body.get("n") or 1) > 1:
        shapes.add(Shape.SEQUENCES)
    if not _STRUCTURING.isdisjoint(body) and any(_constrains(name, body[name]) for name in _STRUCTURING & body.keys()):
        shapes.add(Shape.STRUCTURED)
    if content.tools or "tools" in body or "tool_choice" in body or "functions" in body:
        shapes.update(_tool_shapes(body, [*(body.get("tools") or ()), *content.tools]))
    for name in fields.batches:
        if (batch := body.get(name)) is not None and type(batch) is not str:
            shapes.update(_document_shapes(batch) if fields.repeated else _prompt_shapes(batch))
    return shapes


def _constrains(name: str, value: Any) -> bool:
    if name in _FORMAT_HOLDERS:
        value = value.get("format") if type(value) is dict else None
    return value is not None and (name in _CONSTRAINTS or _kind(value) != "text")


def _tool_shapes(body: dict[str, Any], tools: list[dict[str, Any]]) -> tuple[str, ...]:
    choice = body.get("tool_choice")
    if choice is not None and _kind(choice) not in ("auto", "none"):
        return Shape.TOOLS, TOOL_GRAMMAR
    if not tools:
        return (Shape.TOOLS,) if body.get("functions") else ()
    one_call = body.get("parallel_tool_calls") not in (None, True) or (
        type(choice) is dict and choice.get("disable_parallel_tool_use")
    )
    if _kind(choice) != "none" and (one_call or any(map(_is_strict, tools))):
        return Shape.TOOLS, TOOL_GRAMMAR
    return (Shape.TOOLS,)


def _is_strict(tool: Any) -> bool:
    """Also a custom tool that brings a grammar of its own, and a namespace that holds either kind."""
    if type(tool) is not dict:
        return False
    if tool.get("strict") or _kind(tool.get("format")) not in (None, "text"):
        return True
    members = tools if type(tools := tool.get("tools")) is list else ()
    return any(map(_is_strict, (tool.get("function"), tool.get("custom"), *members)))


def _prompt_shapes(batch: Any) -> list[str]:
    """Texts, token ids or messages, or a list of lists of either. `[1.0, "2"]` is token ids to the server."""
    if type(batch) is not list:
        return []
    kinds = set(map(type, batch))
    shapes: list[str] = [Shape.LIST] if len(batch) > 1 and (list in kinds or kinds == {str}) else []
    if list in kinds:
        kinds = {type(item[0]) for item in batch if type(item) is list and item}
    elif kinds <= {str}:
        return shapes
    return [*shapes, Shape.CHAT_INPUT if dict in kinds else Shape.TOKENIZED]


def _document_shapes(documents: Any) -> list[str]:
    if type(documents) is dict:
        documents = documents.get("content")  # vLLM 0.13.0 scores each part as a document.
    return [Shape.LIST] if type(documents) is list and len(documents) > 1 else []


def _kind(value: Any) -> Any:
    return value.get("type", "") if type(value) is dict else value
