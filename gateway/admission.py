"""What stands between a caller with a key and the server: memory, the fence, limits, and a place."""

import time
from collections.abc import Callable
from functools import partial

from gateway.checker import LIGHT_BYTES, Checker, check_if_light
from gateway.contract import DROPPED_HEADER, PROBE_PREFIX, Model, Server
from gateway.limits.limiter import Limiter
from gateway.limits.memory import REQUEST_BYTES, Memory
from gateway.limits.meter import rate_headers
from gateway.limits.waste import LARGE_BODY_BYTES, Waste
from gateway.logs import user_hash
from gateway.policy.checking import Submission
from gateway.policy.endpoints import require_within
from gateway.policy.errors import Refusal, RequestError
from gateway.policy.fence import Call, place
from gateway.policy.register import Caller, Change, Register
from gateway.policy.routing import pinned_engine, pinned_url
from gateway.policy.tokens import Tokens
from gateway.series import Reason
from gateway.settings import Settings
from gateway.sharing.counting import CountingTurns
from gateway.sharing.places import Places
from gateway.sharing.queue import Ticket
from gateway.sharing.targets import Target, ranked
from gateway.sync.keyring import Keyring
from gateway.visit import Visit

#: For fair shares only. A sequence is first charged no more output than this, since most end long before `max_tokens`.
_FIRST_OUTPUT_TOKENS = 128
#: One that is abandoned is taken to have generated at this rate, and no request counts as less than the second.
_TOKENS_A_SECOND, _LEAST_TOKENS = 50, 32


class _Moved(RequestError):
    """Ends a wait for a server that no longer serves the caller this model. The request is checked again."""

    def __init__(self) -> None:
        super().__init__(503, "The model has moved.")


class Admission:
    def __init__(
        self,
        settings: Settings,
        register: Register,
        keyring: Keyring,
        limiter: Limiter,
        places: Places,
        authenticate: Callable[[Visit], Caller],
    ) -> None:
        self._settings, self._register, self._keyring, self._limiter = settings, register, keyring, limiter
        self._places, self._authenticate = places, authenticate
        self._waste = Waste()
        self._counting = CountingTurns()
        #: How many configs have been applied. One that only takes away has no version of its own.
        self._generation = 0
        self.memory = Memory(settings.buffer_limit)
        self.checker = Checker(register)

    def follow(self, change: Change) -> None:
        self._generation += 1
        self._places.follow(change)
        self._counting.review()

    def receive(self, visit: Visit, caller: Caller, size: int) -> None:
        visit.sender = _queued_as(caller)
        visit.size += size
        require_within(visit.size, self._settings.max_body_bytes)
        self.hold(visit, size if visit.held else size + REQUEST_BYTES)
        # Only keeping a burst of large bodies would stall other tenants, so those over a limit are dropped unread.
        if visit.size > LIGHT_BYTES and visit.expected_by is None:
            visit.expected_by = self._limiter.expect(caller, self._limiter.now())

    def hold(self, visit: Visit, size: int) -> None:
        """Count bytes against the tenant's memory until the request ends. Raises `Refusal`."""
        self.memory.hold(visit.sender, size)
        visit.held += size

    def drop_body(self, visit: Visit) -> None:
        """Call when what was received of a body has been thrown away."""
        self.memory.free(visit.sender, visit.held - REQUEST_BYTES)
        visit.held = REQUEST_BYTES
        self._stop_expecting(visit)

    async def admit(self, visit: Visit, caller: Caller, raw: bytes) -> tuple[Call, list[str]]:
        visit.raw = raw
        try:
            call = await self._check(visit, caller)
        finally:
            self._stop_expecting(visit)
        api_keys = self.api_keys(call)
        visit.reservation = await self._limiter.reserve(visit.caller or caller, call, self._limiter.now())
        visit.reply_headers |= rate_headers(visit.reservation.meters)
        if call.dropped:
            visit.reply_headers[DROPPED_HEADER] = ", ".join(call.dropped)
        return call, api_keys

    def api_keys(self, call: Call) -> list[str]:
        server = self._register.servers.get(call.server.name, call.server)
        api_keys = self._keyring.api_keys(server)
        if not call.urls or (server.api_key_path and not api_keys):
            message = f"The gateway has no address or API key for the server of {call.model.name} yet."
            raise Refusal(503, Reason.UNAVAILABLE, f"{message} Try again shortly.", headers={"Retry-After": "2"})
        return api_keys

    async def take_place(self, visit: Visit) -> tuple[Call, Target]:
        """Call before each attempt. Waits while the server is full, and gives what to send now and where."""
        while True:
            self.vacate(visit)
            call = _admitted(visit)
            try:
                target = await self._wait(visit, call)
            except _Moved:
                await self._check(visit, self._authenticate(visit))
                continue
            if not self._is_outdated(visit, call):
                break
            # The salt, the allowlist or the server's policy may have changed, and the change may have been confirmed.
            if not visit.raw:
                raise _changed(call)
            renewed = await self._check(visit, self._authenticate(visit))
            keeps_its_place = renewed.server.name == call.server.name and target.url in self.open_urls(visit)
            if keeps_its_place and not self._is_outdated(visit, renewed):  # Config can come while the child parses.
                call = renewed
                break
        self._drop_raw(visit)
        visit.endpoint, visit.sent_at = target.url, visit.elapsed
        # Stands unless the server reports a count or an error, so that hanging up early is not a way to be served free.
        visit.tokens = Tokens(call.prompt_estimate if call.uses_engine else 0, 0, 0, estimated=call.uses_engine)
        return call, target

    def open_urls(self, visit: Visit) -> list[str]:
        call, caller = visit.call, visit.caller
        if call is None or caller is None:
            return []
        if caller.key.probe:
            return [visit.pinned_url] if visit.pinned_url else call.urls
        if self._register.servers.get(call.server.name) is call.server:
            return call.urls
        routing = self._register.routing.get((call.server.name, call.model.name))
        urls = routing.urls(call.route, call.shapes) if routing else []
        # One that has joined since can take a request whose body is still there to be checked again.
        return urls if visit.raw else [url for url in urls if url in call.urls]

    def pass_over(self, visit: Visit) -> bool:
        """The endpoint has not started on the request. Gives whether another is open for it."""
        visit.tokens = None
        visit.tried += (visit.endpoint,)
        return any(url not in visit.tried for url in self.open_urls(visit))

    def vacate(self, visit: Visit) -> None:
        """Call as soon as the server has finished, which may be long before the caller has read the reply."""
        if visit.counting_turn:
            visit.counting_turn.release()
            visit.counting_turn = None
        if visit.place is None:
            return
        (queue, ticket), visit.place, used = visit.place, None, 0.0
        if visit.sent_at is not None:
            seconds, visit.sent_at = visit.elapsed - visit.sent_at, None
            visit.sequence_seconds += seconds * ticket.size
            if ticket.charged:
                used = _tokens_used(_admitted(visit), visit.tokens, seconds * ticket.sequences)
        queue.release(ticket, used)

    def pause_after_refusal(self, visit: Visit) -> float:
        return self._waste.pause(visit.sender, time.monotonic()) if visit.held and visit.reason else 0

    def finish(self, visit: Visit, now: float) -> None:
        self.vacate(visit)
        self._stop_expecting(visit)
        visit.raw = b""
        if visit.held:
            self.memory.free(visit.sender, visit.held)
        if visit.reservation and visit.call:
            self._limiter.settle(visit.reservation, visit.call, visit.tokens, now)
        if visit.effort and visit.reason not in (None, Reason.CAPACITY):
            self._waste.add(visit.sender, visit.effort, time.monotonic())

    def _stop_expecting(self, visit: Visit) -> None:
        if visit.expected_by:
            self._limiter.stop_expecting(visit.expected_by)

    async def _check(self, visit: Visit, caller: Caller) -> Call:
        raw = visit.raw
        if (found := check_if_light(self._submission(visit, caller), self._register)) is None:
            found = await self.checker.check_in_turn(visit.sender, raw, partial(self._submit_in_turn, visit))
            visit.effort = found.effort if len(raw) > LARGE_BODY_BYTES else 0
        visit.model, visit.sent_salt = found.model, visit.sent_salt or found.sent_salt
        visit.user = user_hash(self._settings.log_key or self._settings.token, caller.tenant.slug, found.user)
        if (call := found.call) is None:
            error, found.error = found.error, None
            raise error or AssertionError
        if visit.call is None:
            self.hold(visit, len(call.payload))
        visit.call = call
        if caller.key.probe:
            visit.pinned_url = pinned_url(call.server, visit.headers)
            visit.engine_header = pinned_engine(visit.headers)
        return call

    def _submit_in_turn(self, visit: Visit) -> Submission:
        caller = self._authenticate(visit)
        if visit.reservation is None:
            self._limiter.require_room(caller, self._limiter.now())
            if len(visit.raw) > LARGE_BODY_BYTES:
                self._waste.require_room(visit.sender, time.monotonic())
        return self._submission(visit, caller)

    def _submission(self, visit: Visit, caller: Caller) -> Submission:
        salt = self._keyring.salt(caller.tenant)
        visit.checked_with = self._generation, caller, salt
        return Submission(caller, visit.route, visit.headers, visit.raw, salt)

    def _is_outdated(self, visit: Visit, call: Call) -> bool:
        assert visit.checked_with  # noqa: S101
        generation, checked_for, salt = visit.checked_with
        if generation == self._generation and not visit.waited:
            return False
        caller = self._authenticate(visit)
        found = self._register.placement(caller, call.model.name)
        if found is None or self._keyring.salt(caller.tenant) != salt:
            return True
        if visit.raw:
            return caller != checked_for or found[0] is not call.server
        # A repeat cannot be checked again, and follows a pod's leaving often, so only what shaped its body counts.
        return _fenced_by(caller, *found) != _fenced_by(checked_for, call.server, call.model)

    async def _wait(self, visit: Visit, call: Call) -> Target:
        assert visit.checked_with  # noqa: S101
        caller, queue = visit.checked_with[1], self._places.queue(call.server)
        tenant, weight = _queued_as(caller), max(caller.tenant.weight, 1)
        size = max(call.sequences, call.prompts) if call.uses_engine else 0
        ticket = Ticket(size, 0, (), tenant, weight, size)
        visit.place = queue, ticket
        if queue.server.capacity and not call.uses_engine:
            started, seconds = visit.elapsed, self._settings.queue_timeout - visit.waited
            try:
                visit.counting_turn = await self._counting.take(tenant, seconds, partial(self._authenticate, visit))
            finally:
                visit.waited += visit.elapsed - started
        # An isolation probe times its request, so it must not wait here. It still takes a place from those that do.
        if not (queue.server.capacity and size) or visit.pinned_url:
            queue.take_now(ticket, self._targets(visit, call))
        else:
            output = min(call.output_estimate, _FIRST_OUTPUT_TOKENS * size)
            ticket.cost, started = max(call.prompt_estimate + output, _LEAST_TOKENS) / weight, visit.elapsed
            try:
                await queue.wait_for_turn(ticket, partial(self._targets_while_waiting, visit, call), visit.waited)
            finally:
                visit.waited += visit.elapsed - started
        assert ticket.target  # noqa: S101
        return ticket.target

    def _targets_while_waiting(self, visit: Visit, call: Call) -> list[Target]:
        server, model = place(self._register, self._authenticate(visit), {"model": call.model.name})
        if visit.raw and (server.name, model.name) != (call.server.name, call.model.name):
            raise _Moved
        return self._targets(visit, call)

    def _targets(self, visit: Visit, call: Call) -> list[Target]:
        known = self._places.queue(call.server).targets
        if urls := [url for url in self.open_urls(visit) if url in known and url not in visit.tried]:
            return ranked(known, urls, call.salt)
        raise _changed(call)

    def _drop_raw(self, visit: Visit) -> None:
        if size := len(visit.raw):
            visit.raw, visit.held = b"", visit.held - size
            self.memory.free(visit.sender, size)


def _fenced_by(caller: Caller, server: Server, model: Model) -> tuple[object, ...]:
    tenant = caller.tenant
    return tenant.scope, tenant.user_source, server.name, server.extra_fields, server.media_hosts, model.upstream_name


def _changed(call: Call) -> Refusal:
    message = f"The config of {call.model.name} changed before the request could be sent. Try again."
    return Refusal(503, Reason.UNAVAILABLE, message, headers={"Retry-After": "1"})


def fairness_headers(visit: Visit, server: Server) -> dict[str, str]:
    """What llm-d queues by."""
    return {"x-gateway-inference-fairness-id": _queued_as(visit.caller)} if server.fair_router and visit.caller else {}


def _queued_as(caller: Caller) -> str:
    """A probe takes neither the turn nor the memory of the tenant whose salt it carries."""
    slug = caller.tenant.slug
    return PROBE_PREFIX if caller.key.probe and not slug.startswith(PROBE_PREFIX) else slug


def _admitted(visit: Visit) -> Call:
    assert visit.call  # noqa: S101
    return visit.call


def _tokens_used(call: Call, tokens: Tokens | None, sequence_seconds: float) -> float:
    """A request that fails or is abandoned has held its place too, or sending such ones would keep a tenant first."""
    if tokens and not tokens.estimated:
        return max(tokens.prompt + tokens.completion, _LEAST_TOKENS)
    generated = max(tokens.completion if tokens else 0, min(call.output_estimate, _TOKENS_A_SECOND * sequence_seconds))
    return max(call.prompt_estimate + generated, _LEAST_TOKENS)
