"""A prefix cache that works like vLLM's, keeping the digests of blocks and none of their contents."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence

import msgspec

BLOCK_SIZE = 16


def block_digests(tokens: Sequence[str], salt: str | None) -> list[bytes]:
    """Each whole block's digest covers the one before, so it stands for the salt and the entire prefix."""
    digest = hashlib.sha256(msgspec.json.encode(salt)).digest()
    digests = []
    for end in range(BLOCK_SIZE, len(tokens) + 1, BLOCK_SIZE):
        digest = hashlib.sha256(digest + msgspec.json.encode(tokens[end - BLOCK_SIZE : end])).digest()
        digests.append(digest)
    return digests


class PrefixCache:
    """Holds at most `capacity` blocks and evicts the least recently stored."""

    def __init__(self, capacity: int = 16_384) -> None:
        self.capacity = capacity
        self._blocks: OrderedDict[bytes, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks)

    def lookup(self, tokens: Sequence[str], salt: str | None) -> int:
        """Count the leading tokens that are cached. The last never is: computing it yields the first output token."""
        cached = 0
        for digest in block_digests(tokens[:-1], salt):
            if digest not in self._blocks:
                break
            cached += BLOCK_SIZE
        return cached

    def store(self, tokens: Sequence[str], salt: str | None) -> None:
        # Tail first, so that eviction shortens a prefix instead of cutting off its head.
        for digest in reversed(block_digests(tokens, salt)):
            self._blocks[digest] = None
            self._blocks.move_to_end(digest)
        while len(self._blocks) > self.capacity:
            self._blocks.popitem(last=False)

    def clear(self) -> None:
        self._blocks.clear()
