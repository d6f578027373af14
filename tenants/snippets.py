"""Commands and programs that call the gateway, ready to paste. Pure. A model's name is quoted wherever it goes."""

import json
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gateway.contract import ALL_ROUTES, AUDIO_ROUTES, ROUTES

KEY_VARIABLE = "GATEWAY_API_KEY"

_HELLO = [{"role": "user", "content": "Hello"}]
#: The smallest request of each route, with the best first example first.
_BODIES: dict[str, dict[str, Any]] = {
    "chat": {"messages": _HELLO},
    "responses": {"input": "Hello"},
    "messages": {"max_tokens": 200, "messages": _HELLO},
    "completions": {"prompt": "Hello"},
    "embeddings": {"input": "Hello"},
    "rerank": {"query": "Hello", "documents": ["Hi", "Bye"]},
    "score": {"text_1": "Hello", "text_2": "Hi"},
}
#: Its method, and where the answer is in the reply.
_OPENAI_CALLS = {
    "chat": ("chat.completions", "choices[0].message.content"),
    "responses": ("responses", "output_text"),
    "completions": ("completions", "choices[0].text"),
    "embeddings": ("embeddings", "data[0].embedding"),
}


@dataclass(frozen=True)
class Snippet:
    client: str
    #: Where to put it.
    hint: str
    #: Empty if the route that the client needs is closed, which `hint` then says.
    text: str


def curl(url: str, model: str, routes: Collection[str], key: str = f"${KEY_VARIABLE}") -> str:
    """With no route to show, it lists the models."""
    route = next((route for route in (*_BODIES, *AUDIO_ROUTES) if route in routes), None)
    lines = [
        f"curl {shlex.quote(url + (ALL_ROUTES[route] if route else '/v1/models'))}",
        f'-H "Authorization: Bearer {key}"',
    ]
    if route in AUDIO_ROUTES:
        lines += [f"--form-string {shlex.quote(f'model={model}')}", "-F file=@speech.wav"]
    elif route:
        lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(_text({'model': model, **_BODIES[route]}))}"]
    return " \\\n  ".join(lines)


def snippets(url: str, model: str, routes: Collection[str]) -> list[Snippet]:
    """For a model with these routes open, at the gateway whose address is `url`."""

    def needing(route: str, client: str, hint: str, text: str) -> Snippet:
        if route in routes:
            return Snippet(client, hint, text)
        return Snippet(client, f"It needs {ROUTES[route]}, which is not open for this model.", "")

    openai = next((route for route in _OPENAI_CALLS if route in routes), "chat")
    return [
        Snippet("curl", "In a shell.", curl(url, model, routes)),
        needing(openai, "OpenAI SDK", "Python, after pip install openai.", _openai(url, model, openai)),
        needing("messages", "Anthropic SDK", "Python, after pip install anthropic.", _anthropic(url, model)),
        needing("messages", "Claude Code", "In a shell.", _claude_code(url, model)),
        needing("responses", "Codex", "At the top of ~/.codex/config.toml.", _codex(url, model)),
        needing("chat", "Aider", "In a shell.", _aider(url, model)),
    ]


def _text(value: Any) -> str:
    """JSON's strings are also Python's and TOML's, as long as nothing is written as a surrogate pair."""
    return json.dumps(value, ensure_ascii=False)


def _arguments(model: str, route: str) -> str:
    return "".join(f"    {name}={_text(value)},\n" for name, value in {"model": model, **_BODIES[route]}.items())


def _openai(url: str, model: str, route: str) -> str:
    method, answer = _OPENAI_CALLS[route]
    return f"""import os
from openai import OpenAI

client = OpenAI(
    base_url={_text(f"{url}/v1")},
    api_key=os.environ["{KEY_VARIABLE}"],
)
reply = client.{method}.create(
{_arguments(model, route)})
print(reply.{answer})"""


def _anthropic(url: str, model: str) -> str:
    return f"""import os
from anthropic import Anthropic

client = Anthropic(
    base_url={_text(url)},
    api_key=os.environ["{KEY_VARIABLE}"],
)
reply = client.messages.create(
{_arguments(model, "messages")})
print("".join(part.text for part in reply.content if part.type == "text"))"""


def _claude_code(url: str, model: str) -> str:
    """It picks among three tiers by itself, and the gateway refuses any model that is not the tenant's."""
    names = ["ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU"))]
    lines = [f"ANTHROPIC_BASE_URL={shlex.quote(url)}", f'ANTHROPIC_AUTH_TOKEN="${KEY_VARIABLE}"']
    return " \\\n".join([*lines, *(f"{name}={shlex.quote(model)}" for name in names), "claude"])


def _codex(url: str, model: str) -> str:
    return f"""model = {_text(model)}
model_provider = "saltern"
model_providers.saltern.name = "Saltern"
model_providers.saltern.base_url = {_text(f"{url}/v1")}
model_providers.saltern.env_key = "{KEY_VARIABLE}"
model_providers.saltern.wire_api = "responses\""""


def _aider(url: str, model: str) -> str:
    lines = [f"OPENAI_API_BASE={shlex.quote(f'{url}/v1')}", f'OPENAI_API_KEY="${KEY_VARIABLE}"']
    return " \\\n".join([*lines, f"aider --model {shlex.quote(f'openai/{model}')}"])
