"""A request's id. It holds the second and the start of the key's id, so the portal can place it with nothing stored."""

import random
import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

_NO_KEY = "0" * 8
_ID = re.compile(r"\breq_(?:([0-9a-f]{8})([0-9a-f]{8})[0-9a-f]{16}|[0-9a-f]{24})\b", re.IGNORECASE)


class RequestId(NamedTuple):
    text: str
    #: None in the ids of the first release, which are random throughout.
    at: datetime | None
    #: The first eight digits of the key's id. Empty if no working key came with the request.
    key: str


def new_id() -> str:
    return f"req_{int(time.time()):08x}{_NO_KEY}{random.getrandbits(64):016x}"


def with_key(request_id: str, key_id: str) -> str:
    start = key_id[:8].rjust(8, "0")
    return f"{request_id[:12]}{start}{request_id[20:]}" if start.isascii() and start.isalnum() else request_id


def find_in(text: str) -> RequestId | None:
    """People paste a whole header or error message. Anyone can make an id up, so it proves nothing."""
    if not (found := _ID.search(text)):
        return None
    second, key = found.groups("")
    at = datetime.fromtimestamp(int(second, 16), UTC) if second else None
    return RequestId(found[0].lower(), at, key.lower().replace(_NO_KEY, ""))
