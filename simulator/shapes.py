"""The shapes of request to which a leak or an outage can be confined."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from simulator.bodies import Json
from simulator.prompts import has_image

Shape = Literal[
    "streamed",
    "not-streamed",
    # None of the shapes below, whether streamed or not.
    "plain",
    "tools",
    "several-sequences",
    "beam-search",
    "structured-output",
    "prompt-list",
    # The prompts of a list, except for the first.
    "later-prompts",
    "token-ids",
    "media",
    # An embedding input that is longer than the context.
    "chunked",
    "chat-embedding",
]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What routing and caching need to know of an inference request. A token may be any hashable value."""

    prompts: Sequence[Sequence[Hashable]] = field(repr=False)
    salt: str | None = field(default=None, repr=False)
    route: str = "/v1/chat/completions"
    # None stands for the first model that can serve the route.
    model: str | None = None
    # Only those that the other fields do not imply: see `shapes_at`.
    shapes: Set[Shape] = frozenset()
    n: int = 1
    connection: int = 0
    # The X-data-parallel-rank header.
    rank: int | None = None
    # Embeddings or rerank. Needed only for /invocations, since the other routes imply it.
    pooling: bool = False

    @property
    def is_pooling(self) -> bool:
        return self.pooling or self.route in ("/v1/embeddings", "/v1/rerank", "/v1/score")

    def shapes_at(self, index: int, max_len: int) -> set[Shape]:
        """All the shapes that the prompt at this index has."""
        implied: dict[Shape, bool] = {
            "not-streamed": "streamed" not in self.shapes,
            "several-sequences": self.n > 1,
            "prompt-list": len(self.prompts) > 1,
            "later-prompts": index > 0,
            "chunked": len(self.prompts[index]) > max_len,
        }
        shapes = {*self.shapes, *(shape for shape, holds in implied.items() if holds)}
        if shapes <= {"streamed", "not-streamed"}:
            shapes.add("plain")
        return shapes


def shapes_in(document: Json, prompts: list[list[str]], *, pooling: bool) -> set[Shape]:
    """The shapes that a valid request body shows, in the spelling of any of the APIs."""
    given = document.get("input" if pooling else "prompt")
    first = given[0] if isinstance(given, list) and given else None
    found: dict[Shape, object] = {
        "streamed": document.get("stream") and not pooling,
        "tools": document.get("tools"),
        "beam-search": document.get("use_beam_search"),
        "structured-output": _is_structured(document),
        "prompt-list": isinstance(first, str | list),
        "token-ids": isinstance(first, int | list),
        "media": any(map(has_image, prompts)),
        "chat-embedding": pooling and "messages" in document,
    }
    return {shape for shape, holds in found.items() if holds}


def _is_structured(document: Json) -> bool:
    match document:
        case (
            {"response_format": {"type": kind}}
            | {"text": {"format": {"type": kind}}}
            | {"output_config": {"format": {"type": kind}}}
        ) if kind != "text":
            return True
    return bool(document.get("structured_outputs"))
