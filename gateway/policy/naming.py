"""Gives a reply the model's public name, whatever the server called it."""

from functools import lru_cache

import msgspec
from msgspec import Raw

from gateway.contract import Model

_members = msgspec.json.Decoder(dict[str, Raw]).decode
#: The members in which a stream's event repeats the head of the whole reply.
_HOLDERS = ("response", "message")


def with_public_name(text: bytes, model: Model, *, is_flat: bool) -> bytes:
    """`text` is one JSON object, or a stream's events.

    `is_flat` says that no object of the caller's own can be in it, such as a tool's input with a `model` of its own.
    """
    if not (count := text.count(b'"model"')):
        return text
    served, public = _spellings(model.upstream_name, model.name)
    if text.count(public) == count:
        return text
    if is_flat and text.count(served) == count:
        return text.replace(served, public)
    if text.lstrip().startswith(b"{"):
        return _renamed(text, model.name)
    lines = text.split(b"\n")
    for index, line in enumerate(lines):
        if line.startswith(b"data:") and b'"model"' in line:
            lines[index] = b"data: " + _renamed(line[5:].lstrip(), model.name)
    return b"\n".join(lines)


@lru_cache(maxsize=1024)
def _spellings(*names: str) -> tuple[bytes, ...]:
    # Inside a JSON string the quotes would be escaped, so neither can match generated text.
    return tuple(b'"model":' + msgspec.json.encode(name) for name in names)


def _renamed(text: bytes, name: str, holders: tuple[str, ...] = _HOLDERS) -> bytes:
    """The other members stay as they were written."""
    try:
        members = _members(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text
    if "model" in members:
        members["model"] = Raw(msgspec.json.encode(name))
    for holder in members.keys() & holders:
        members[holder] = Raw(_renamed(bytes(members[holder]), name, ()))
    return msgspec.json.encode(members)
