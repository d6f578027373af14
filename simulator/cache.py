"""A prefix cache that works like vLLM's, keeping the digests of blocks and none of their contents."""

import hashlib
import heapq
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from itertools import takewhile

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


def block_keys(tokens: Sequence[Hashable], salt: str | None, size: int = BLOCK_SIZE) -> list[int]:
    """Chained like `block_digests` and much cheaper, but comparable only within one process."""
    key = hash(salt)
    return [key := hash((key, block)) for block in zip(*[iter(tokens)] * size, strict=False)]


class PrefixCache:
    """Holds at most `capacity` blocks and evicts the least recently stored."""

    def __init__(self, capacity: int = 16_384) -> None:
        self.capacity = capacity
        # For each block, the hash of the salt that its first writer sent, whether or not the cache honoured it.
        self._blocks: OrderedDict[int, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks)

    def lookup(self, tokens: Sequence[str], salt: str | None) -> int:
        """Count the leading tokens that are cached. The last never is: computing it yields the first output token."""
        return len(self.writers(block_keys(tokens[:-1], salt))) * BLOCK_SIZE

    def store(self, tokens: Sequence[str], salt: str | None) -> None:
        self.insert(block_keys(tokens, salt), hash(salt))

    def writers(self, keys: list[int]) -> list[int]:
        """Who wrote each of the leading blocks that are cached."""
        return [self._blocks[key] for key in takewhile(self._blocks.__contains__, keys)]

    def insert(self, keys: list[int], writer: int) -> None:
        blocks = self._blocks
        # Tail first, so that eviction shortens a prefix instead of cutting off its head.
        for key in reversed(keys):
            blocks[key] = blocks.pop(key, writer)
        for _ in range(len(blocks) - self.capacity):
            blocks.popitem(last=False)

    def clear(self) -> None:
        self._blocks.clear()


class DelayedCache(PrefixCache):
    """A cache outside the engine, in which a write shows only some time later."""

    def __init__(self) -> None:
        super().__init__()
        self._pending: list[tuple[float, int, list[int], int]] = []
        self._writes = 0

    def insert_at(self, time: float, keys: list[int], writer: int) -> None:
        self._writes += 1
        heapq.heappush(self._pending, (time, self._writes, keys, writer))

    def apply_due_writes(self, now: float) -> None:
        while self._pending and self._pending[0][0] <= now:
            _, _, keys, writer = heapq.heappop(self._pending)
            self.insert(keys, writer)
