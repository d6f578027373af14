"""Turns each API's input into tokens."""

import hashlib
import re
import zlib
from typing import Any

import msgspec

from simulator.bodies import Json
from simulator.errors import ApiError

IMAGE_TOKENS = 64
_TOKEN = re.compile(r" ?[A-Za-z]{1,10}|.", re.DOTALL)


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def token_id(token: str) -> int:
    return zlib.crc32(token.encode()) % 50_000


def plain_prompts(prompt: str | list[Any]) -> list[list[str]]:
    """Accept a text, a list of token ids, or a list of either."""
    single = isinstance(prompt, str) or all(isinstance(item, int) for item in prompt)
    items = [prompt] if single else prompt
    if any(isinstance(item, int) or not item for item in items):
        raise ApiError("Each prompt must be a non-empty text or list of token ids.")
    return [tokenize(item) if isinstance(item, str) else [f"<{number}>" for number in item] for item in items]


def chat_prompt(messages: list[Json], *, system: object = None, tools: list[Json] | None = None) -> list[str]:
    """Apply a chat template, under which a conversation's earlier turns are a prefix of its later ones."""
    if not messages:
        raise ApiError("The conversation must have at least one message.")
    preamble = [
        {"role": role, "content": content} for role, content in (("tools", tools), ("system", system)) if content
    ]
    tokens = []
    for message in [*preamble, *messages]:
        # Tool calls and their results have no content, and count as their JSON.
        tokens += [f"<{message.get('role')}>", *_content_tokens(message.get("content") or message), "<end>"]
    return [*tokens, "<assistant>"]


def has_image(prompt: list[str]) -> bool:
    # An image is a run of IMAGE_TOKENS tokens, so this stride cannot step over one.
    return any(token.startswith("<image ") for token in prompt[::IMAGE_TOKENS])


def _content_tokens(content: object) -> list[str]:
    return [token for part in (content if isinstance(content, list) else [content]) for token in _part_tokens(part)]


def _part_tokens(part: object) -> list[str]:
    match part:
        case str(text) | {"text": str(text)}:
            return tokenize(text)
        case {"source": {"type": "base64", "data": str(data)}}:
            return _image_tokens(data)
        case {"image_url": str(url) | {"url": str(url)}} | {"source": {"url": str(url)}}:
            if not url.startswith("data:"):
                raise ApiError("The simulator fetches no media. Send the image as a data: URL.")
            return _image_tokens(url)
    return tokenize(msgspec.json.encode(part).decode())


def _image_tokens(data: str) -> list[str]:
    return [f"<image {hashlib.sha256(data.encode()).hexdigest()}>"] * IMAGE_TOKENS
