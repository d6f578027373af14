"""Which of a server's endpoints may serve a request. Worked out when a config arrives, so a request only looks up."""

from collections.abc import Mapping, Set

from gateway.contract import ALL_ROUTES, ENDPOINT_HEADER, ENGINE_HEADER, UPSTREAM_HEADER, Closure, Model, Server, Shape
from gateway.policy.errors import Refusal
from gateway.policy.shapes import TOOL_GRAMMAR
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason

_KNOWN_SHAPES = frozenset(Shape)

#: For each shape: what to call it, and how to do without it.
_SHAPE_WORDS: dict[str, tuple[str, str]] = {
    Shape.STREAM: ("Streaming", "Leave out `stream`"),
    Shape.TOOLS: ("Calling tools", "Leave out `tools` and `tool_choice`"),
    Shape.SEQUENCES: ("Generating several sequences", "Send one request for each, without `n`"),
    Shape.STRUCTURED: ("Structured output", "Ask for the format in the prompt"),
    Shape.LIST: ("A list of prompts, inputs or documents", "Send one in each request"),
    Shape.TOKENIZED: ("A prompt of token ids", "Send text"),
    Shape.CHAT_INPUT: ("Embedding chat messages", "Send text as `input`"),
    Shape.LONG: ("A prompt of over about 1,000 tokens", "Send a shorter one, try again in a few minutes"),
    Shape.IMAGE: ("Image input", "Leave out images and files"),
    Shape.AUDIO: ("Audio input", "Leave out the audio"),
    Shape.VIDEO: ("Video input", "Leave out the video"),
    TOOL_GRAMMAR: (
        "A forced, strict or single tool call is structured output, which",
        "Set `tool_choice` to auto, allow parallel calls and leave out `strict`",
    ),
}

_CLOSURE_WORDS: dict[str, str] = {
    Closure.LEAKS: "an isolation check found that it leaks between tenants",
    Closure.INCONCLUSIVE: "its isolation check was inconclusive",
    Closure.UNSUPPORTED: "the server did not accept it, so it could not be checked",
    Closure.PENDING: "its isolation check is still under way",
}


def urls_of(server: Server) -> list[str]:
    """Every endpoint, open or not."""
    return [endpoint.url for endpoint in server.endpoints] or server.urls


class Routing:
    """Where one model is open. A shape that this gateway cannot recognise closes all that it is named for."""

    def __init__(self, server: Server, model: Model) -> None:
        self._server, self._model = server, model
        self._refused = set(server.refused_shapes)
        self._unknown = sorted(self._refused - _KNOWN_SHAPES)
        if Shape.STRUCTURED in self._refused:
            self._refused.add(TOOL_GRAMMAR)
        #: By open route and then by URL, the closed shapes with their causes.
        self._closed: dict[str, dict[str, dict[str, str]]] = {}
        if not server.endpoints:
            self._closed = {route: {url: {} for url in server.urls} for route in model.routes}
        for endpoint in server.endpoints:
            for entry in endpoint.routes:
                if entry.model == model.name and _KNOWN_SHAPES.issuperset(entry.closed_shapes):
                    self._closed.setdefault(entry.route, {})[endpoint.url] = entry.closed_shapes
        if self._unknown:
            self._closed = {}
        for name, route in ROUTE_TABLE.items():
            if base := next((base for base in route.opens_with if base in self._closed), None):
                self._closed[name] = self._closed[base]
        #: By open route, its URLs and the shapes that are closed at any of them.
        self._open = {route: (list(urls), self._refused.union(*urls.values())) for route, urls in self._closed.items()}

    def urls(self, route: str, shapes: Set[str]) -> list[str]:
        """Where a tenant's request may go. The list is shared, so do not change it."""
        urls, closed_somewhere = self._open.get(route) or ([], set())
        if closed_somewhere.isdisjoint(shapes):
            return urls
        if not self._refused.isdisjoint(shapes):
            return []
        return [url for url, closed in self._closed[route].items() if shapes.isdisjoint(closed)]

    def probe_urls(self, route: str, shapes: Set[str]) -> list[str]:
        """A probe that names no endpoint goes where a tenant's request would, or as near to that as there is."""
        return self.urls(route, shapes) or self.urls(route, frozenset()) or urls_of(self._server)

    def require_route(self, route: str) -> None:
        if route in self._open:
            return
        if not urls_of(self._server):
            message = f"The server of {self._model.name} has no running pod just now. Try again later."
            raise Refusal(503, Reason.UNAVAILABLE, message, headers={"Retry-After": "10"})
        routes = ", ".join(path for name, path in ALL_ROUTES.items() if name in self._open) or "none"
        message = f"{ROUTE_TABLE[route].path} is closed for {self._model.name}. Open routes: {routes}."
        if self._unknown:
            message += f" The server refuses `{self._unknown[0]}`, which only a newer gateway can recognise."
        raise Refusal(403, Reason.ROUTE, message)

    def require_urls(self, route: str, shapes: Set[str]) -> list[str]:
        """For an open route. Empty only if the server has no URL."""
        if (urls := self.urls(route, shapes)) or not (self._closed[route] or shapes & self._refused):
            return urls
        if refused := shapes & self._refused:
            causes = dict.fromkeys(refused, "a security owner refuses it on this server")
            remedy = "ask a security owner for a server that allows it"
        else:
            nearest = min(self._closed[route].values(), key=lambda closed: len(shapes & closed.keys()))
            causes = {
                shape: _CLOSURE_WORDS.get(nearest[shape], "it has not passed") for shape in shapes & nearest.keys()
            }
            remedy = "ask the server's operator to have it checked again"
        sentences = (
            f"{_SHAPE_WORDS[shape][0]} is closed for {self._model.name} on {ROUTE_TABLE[route].path} "
            f"(shape `{Shape.STRUCTURED if shape == TOOL_GRAMMAR else shape}`): {cause}. "
            f"{_SHAPE_WORDS[shape][1]}, or {remedy}."
            for shape, cause in sorted(causes.items())
        )
        raise Refusal(403, Reason.ROUTE, " ".join(sentences))


def pinned_url(server: Server, headers: Mapping[str, str]) -> str | None:
    """The endpoint that a probe names. Only a URL from the config is ever returned."""
    if (url := headers.get(ENDPOINT_HEADER.lower())) is not None:
        if url not in urls_of(server):
            raise Refusal(400, Reason.FIELD, f"{ENDPOINT_HEADER} must be the URL of an endpoint of {server.name}.")
        return url
    if (index := headers.get(UPSTREAM_HEADER.lower())) is None:
        return None
    if index not in map(str, range(len(server.urls))):
        raise Refusal(400, Reason.FIELD, f"{UPSTREAM_HEADER} must be a number below {len(server.urls)}.")
    return server.urls[int(index)]


def pinned_engine(headers: Mapping[str, str]) -> dict[str, str]:
    """The header that takes a probe to the rank that it names. vLLM would silently ignore one that is no number."""
    if (rank := headers.get(ENGINE_HEADER.lower())) is None:
        return {}
    if not (rank.isascii() and rank.isdecimal() and len(rank) <= 4):
        raise Refusal(400, Reason.FIELD, f"{ENGINE_HEADER} must be a number from 0 to 9999.")
    return {"X-data-parallel-rank": rank}
