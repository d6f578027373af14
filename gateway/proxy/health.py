"""Passes over an endpoint or engine that hangs or fails, and takes it back when it has shown that it works.

A tenant's request is no proof either way: it may be slow, or fail, by its own doing. So a failure or a silence only
starts a check, which is a request of the gateway's own for one token. vLLM's /health answers while an engine hangs.
"""

import asyncio
import logging
import secrets
import time
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.proxy.upstream import Upstream
from gateway.replica import Replica
from gateway.series import Outcome
from gateway.sharing.targets import Target
from gateway.visit import Visit

logger = logging.getLogger(__name__)

#: A target with open requests is checked when it has produced nothing for this long, and has as long to answer.
SILENCE_SECONDS = 5.0
CHECK_TIMEOUT = 5.0
PASSES_TO_RETURN = 2
_LONGEST_PAUSE = 30

_CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
#: On any other route, the error for an empty body at least shows that the server answers.
_CHECKS: dict[str, dict[str, Any]] = {
    "chat": _CHAT,
    "messages": _CHAT,
    "completions": {"prompt": "Hi", "max_tokens": 1},
    "responses": {"input": "Hi", "max_output_tokens": 1, "store": False},
    "embeddings": {"input": "Hi"},
    "rerank": {"query": "Hi", "documents": ["Hi"]},
}


class _Attempt(msgspec.Struct):
    target: Target
    call: Call
    sent_at: float
    tokens_seen: int = 0


class Health:
    def __init__(self, replica: Replica, upstream: Upstream) -> None:
        self._replica, self._upstream = replica, upstream
        self._attempts: dict[Visit, _Attempt] = {}
        self._checks: dict[Target, asyncio.Task[None]] = {}
        self._recoveries: dict[Target, asyncio.Task[None]] = {}

    def watch(self, visit: Visit, call: Call, target: Target) -> None:
        if call.uses_engine and not visit.pinned_url and self._replica.places.queue(call.server).has_choice:
            self._attempts[visit] = _Attempt(target, call, time.monotonic())

    def unreachable(self, visit: Visit, cause: str) -> None:
        """The connection could not be made or was lost, which holds for all of the endpoint's engines."""
        if attempt := self._attempts.pop(visit, None):
            for target in self._replica.places.queue(attempt.call.server).targets.get(attempt.target.url, ()):
                self._eject(target, attempt.call, cause)

    def failed(self, visit: Visit) -> None:
        if attempt := self._attempts.pop(visit, None):
            self._check(attempt, suspect=True)

    def ended(self, visit: Visit) -> asyncio.Future[None] | None:
        """A caller who gave up on a target that hangs is not charged. Gives the check that will decide that, if any."""
        if (attempt := self._attempts.pop(visit, None)) is None:
            return None
        target = attempt.target
        if visit.outcome is Outcome.SERVER_ERROR:
            self._check(attempt, suspect=True)
        elif visit.outcome is Outcome.OK:
            target.heard_at = time.monotonic()
        elif visit.outcome is Outcome.CANCELLED and visit.tokens and not visit.tokens.completion:

            def waive(_: object = None) -> None:
                if target.ejected:
                    visit.tokens = None

            waive()
            if target.heard_at < attempt.sent_at and (check := self._check(attempt, suspect=True)):
                check.add_done_callback(waive)
                return check
        return None

    async def look_for_silence(self) -> None:
        now = time.monotonic()
        for visit, attempt in self._attempts.items():
            if visit.tokens and visit.tokens.completion > attempt.tokens_seen:
                attempt.tokens_seen, attempt.target.heard_at = visit.tokens.completion, now
        for attempt in self._attempts.values():
            if now - max(attempt.sent_at, attempt.target.heard_at) > SILENCE_SECONDS:
                self._check(attempt, suspect=False)

    async def close(self) -> None:
        jobs = [*self._checks.values(), *self._recoveries.values()]
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)

    def _check(self, attempt: _Attempt, *, suspect: bool) -> asyncio.Task[None] | None:
        target = attempt.target
        if target.ejected:
            return None
        # Not after a recent pass, or a tenant with a request that always fails could keep others off their caches.
        target.suspect |= suspect and time.monotonic() - target.passed_at > SILENCE_SECONDS
        if target not in self._checks:
            self._checks[target] = asyncio.create_task(self._decide(target, _check_like(attempt.call)))
        return self._checks[target]

    async def _decide(self, target: Target, check: Call) -> None:
        try:
            if cause := await self._fault(target, check):
                self._eject(target, check, cause)
        finally:
            target.suspect = False
            del self._checks[target]
            self._replica.places.queue(check.server).review()

    def _eject(self, target: Target, call: Call, cause: str) -> None:
        if not target.ejected and target.in_config:
            logger.warning("%s of the server %s is passed over: %s.", target.name, call.server.name, cause)
            self._recoveries[target] = asyncio.create_task(self._recover(target, _check_like(call)))
            self._replica.places.set_ejected(call.server, target, ejected=True)

    async def _recover(self, target: Target, check: Call) -> None:
        pause, passes = self._replica.settings.interval, 0
        while passes < PASSES_TO_RETURN and target.in_config:
            await asyncio.sleep(self._replica.settings.interval if passes else pause)
            if target.in_config and await self._fault(target, check):
                pause, passes = min(pause * 1.5, _LONGEST_PAUSE), 0
            else:
                passes += 1
        if target.in_config:
            logger.info("%s of the server %s serves again.", target.name, check.server.name)
        del self._recoveries[target]
        self._replica.places.set_ejected(check.server, target, ejected=False)

    async def _fault(self, target: Target, check: Call) -> str:
        """Empty if the target passes."""
        started = time.monotonic()
        try:
            api_keys = self._replica.admission.api_keys(check)
            async with asyncio.timeout(CHECK_TIMEOUT):
                answer = await self._upstream.send_to(target, check, api_keys, {})
                try:
                    while await answer.content.readany():
                        pass
                finally:
                    answer.close()
        except TimeoutError:
            # The check waits in vLLM's first-come queue, so a busy target can answer others and not reach it.
            return "" if target.heard_at > started else f"it gave no answer in {CHECK_TIMEOUT:g} seconds"
        except (RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            return "its connection failed"
        if answer.status >= 500 or answer.status in (401, 403):
            return f"it answered {answer.status}"
        target.heard_at = target.passed_at = time.monotonic()
        return ""


def _check_like(call: Call) -> Call:
    """It holds nothing of the tenant's, and has a salt of its own."""
    salt = secrets.token_urlsafe(32)
    body = _CHECKS.get(call.route, {}) | {"model": call.model.upstream_name, "cache_salt": salt}
    return replace(call, salt=salt, payload=msgspec.json.encode(body), content_type="application/json")
