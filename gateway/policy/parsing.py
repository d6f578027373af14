"""Reads a body as JSON, having first made sure that doing so is cheap."""

from array import array
from itertools import accumulate
from typing import Any

import msgspec

from gateway.policy.errors import Refusal
from gateway.series import Reason

MAX_DEPTH = 64
MAX_VALUES = 500_000

_NOT_OPENERS = bytes(set(range(256)) - set(b"[{,"))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def openers_in(raw: bytes) -> bytes:
    """Its commas and opening brackets, those in strings too, which bound the work of parsing it."""
    return raw.translate(None, _NOT_OPENERS)


def parse(raw: bytes, openers: bytes | None = None) -> dict[str, Any]:
    """Of two equal keys the last wins, and only that one is written again, so the server cannot read it otherwise."""
    openers = openers_in(raw) if openers is None else openers
    if len(openers) > MAX_VALUES or len(openers) - openers.count(b",") > MAX_DEPTH:
        _require_within_limits(raw)
    try:
        return _decode(raw)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(400, Reason.BODY, f"The body must be one JSON object in UTF-8: {_cause(error)}.") from None


def _cause(error: Exception) -> str:
    return "it has bytes that are not UTF-8" if isinstance(error, UnicodeError) else str(error)


def _require_within_limits(raw: bytes) -> None:
    """Measure the structure outside strings without building it: 32 MB of `[],` would take a gigabyte to parse."""
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    too_many = Refusal(413, Reason.BODY, f"The body has more than {MAX_VALUES:,} values. Split the request.")
    if marks.count(b'"') > 4 * MAX_VALUES:
        raise too_many
    structure = b"".join(marks.split(b'"')[::2])
    if len(structure.translate(None, b"]}")) > MAX_VALUES or len(structure) > 2 * MAX_VALUES:
        raise too_many
    if max(accumulate(array("b", structure.translate(_DEPTH_STEPS, b","))), default=0) > MAX_DEPTH:
        raise Refusal(400, Reason.BODY, f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it.")
