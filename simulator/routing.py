"""Chooses the engine for a request: first a worker behind the router, then a data-parallel rank of that worker."""

import random
from collections import Counter

from simulator.cache import block_digests
from simulator.faults import Faults
from simulator.shapes import Request

# How much of a prompt a prefix-aware router looks at.
ROUTED_TOKENS = 64


class Router:
    def __init__(self) -> None:
        self._worker_turn = 0
        self._rank_turns: Counter[int] = Counter()

    def choose_worker(self, request: Request, faults: Faults, chance: random.Random) -> int:
        if faults.workers == 1:
            return 0
        match faults.routing:
            case "random":
                return chance.randrange(faults.workers)
            case "connection":
                return _spread(request.connection, faults)
            case "prefix" | "prefix-and-salt":
                head = [str(token) for prompt in request.prompts[:1] for token in prompt[:ROUTED_TOKENS]]
                # A prompt without a whole block has no prefix to route by, and is taken in turn.
                if digests := block_digests(head, None if faults.routing == "prefix" else request.salt):
                    return _spread(digests[-1].hex(), faults)
        self._worker_turn += 1
        return (self._worker_turn - 1) % faults.workers

    def choose_rank(self, worker: int, request: Request, faults: Faults) -> int:
        """Called for each sequence, since vLLM balances the prompts of a list and the `n` choices one by one."""
        pinned = pinned_rank(request, faults)
        if pinned is not None and pinned in range(faults.ranks):
            return pinned
        self._rank_turns[worker] += 1
        return (self._rank_turns[worker] - 1) % faults.ranks


def pinned_rank(request: Request, faults: Faults) -> int | None:
    """vLLM 0.32.0 reads the rank header for chat, completions and messages, but not in a beam search."""
    dropped_by_router = faults.workers > 1 and not faults.forward_rank
    unread = request.route == "/v1/responses" or request.is_pooling or "beam-search" in request.shapes
    return None if dropped_by_router or unread else request.rank


def _spread(key: object, faults: Faults) -> int:
    return random.Random(f"{faults.seed} {key}").randrange(faults.workers)  # noqa: S311 (it must be repeatable)
