"""One serving process, without its HTTP front. The proxy and the LiteLLM plug-in each put theirs on it."""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

from gateway import series
from gateway.admission import Admission
from gateway.contract import ENDPOINT_HEADER, KEY_PREFIX, Spend, Status, Tenant, digest_of
from gateway.limits.limiter import Limiter
from gateway.limits.report import usage_report
from gateway.logs import RequestLog
from gateway.metrics import Metrics
from gateway.policy import POLICY
from gateway.policy.cors import cors_headers, preflight_headers
from gateway.policy.endpoints import model_list, no_route, one_model
from gateway.policy.fence import Call
from gateway.policy.register import Caller, Change, Register
from gateway.policy.sources import source_of
from gateway.settings import Settings
from gateway.sharing.places import Places
from gateway.sync.keyring import Keyring
from gateway.sync.periodic import repeat
from gateway.sync.portal import Portal, PortalError
from gateway.sync.refused_keys import RefusedKeyReporter
from gateway.sync.rollout import Rollout
from gateway.sync.spool import Spool
from gateway.sync.state import StateFolder
from gateway.vault import Vault
from gateway.visit import Visit

# How long a starting replica waits for the portal, and then for Vault, before it serves what it has.
_PORTAL_TIMEOUT = 10
_VAULT_TIMEOUT = 5
_SHUTDOWN_TIMEOUT = 3
_LEDGER_INTERVAL = 300


class Replica:
    def __init__(self, settings: Settings, log: BinaryIO, *, policy: str = POLICY) -> None:
        self.settings = settings
        self._policy = policy
        self._report_due = asyncio.Event()
        self._ledger_due = asyncio.Event()
        changed = self._report_due.set
        self._limiter = Limiter(settings.limits_url, on_change=changed, on_data_lost=self._ledger_due.set)
        self._state = StateFolder(settings.state, settings.lease)
        self.name = settings.replica or self._state.replica_name()
        self.register = Register(settings.lease)
        self._portal = Portal(settings, self.name)
        self._keyring = Keyring(Vault(settings.vault), retry_after=settings.interval, on_change=changed)
        self._rollout = Rollout(
            settings, self._portal, self._state, self.register, on_apply=self._follow, on_change=changed
        )
        self._spool = Spool(self._state.spool, self._portal, self.name)
        self._metrics = Metrics(self.register)
        self._log = RequestLog(log)
        self._refused_keys = RefusedKeyReporter(self.register, self._portal)
        self._ledger: Spend | None = None
        self._keys_used: dict[str, float] = {}
        self.places = Places(settings, on_change=changed)
        self.admission = Admission(
            settings, self.register, self._keyring, self._limiter, self.places, self.authenticate
        )
        #: Paths that were never read and have left the config, but not yet the acknowledged one.
        self._dropped_unread: set[str] = set()
        self._has_been_ready = False
        self._jobs: list[asyncio.Task[None]] = []
        self.open_requests = 0
        self.started = self._announced = False

    # A request takes these steps in order, and always the last.

    def arrive(self, method: str, path: str, headers: Mapping[str, str], peer: str = "") -> Visit:
        self.open_requests += 1
        visit = Visit(method, path, headers)
        visit.source = source_of(peer, headers, self.settings.trusted_proxies)
        if origins := self.settings.cors_origins:
            visit.reply_headers |= cors_headers(origins, headers)
            if method == "OPTIONS" and (allowed := preflight_headers(origins, path, headers)):
                visit.route = "preflight"
                visit.reply_headers |= allowed
        return visit

    async def answer(self, visit: Visit) -> bytes:
        """For the gateway's own routes, in place of all the steps between."""
        body = b""
        if visit.route == "usage":
            caller, now = self.authenticate(visit), self._limiter.now()
            body = usage_report(caller, await self._limiter.read(caller, now), self._ledger, now)
            visit.reply_headers["Cache-Control"] = "no-store"
        elif visit.route != "preflight":
            models = self.register.models_of(self.authenticate(visit))
            body = one_model(models, visit.path) if visit.route == "model" else model_list(models)
        visit.succeed()
        return body

    def authenticate(self, visit: Visit) -> Caller:
        now = time.time()
        visit.version = self.register.version.number if self.register.version else None
        visit.identify(self.register.identify(visit.secret, now))
        if visit.caller is None and visit.secret.startswith(KEY_PREFIX):
            visit.refused_key = digest_of(visit.secret)
        if visit.caller and visit.caller.key.probe:
            url = visit.headers.get(ENDPOINT_HEADER.lower())
            if url and url.isprintable():
                visit.reply_headers[ENDPOINT_HEADER] = url
        if not visit.route:
            raise no_route(visit.path)
        caller = self.register.require_serving(visit.caller, now)
        self._keys_used[caller.key.id] = now
        return caller

    def receive(self, visit: Visit, caller: Caller, size: int) -> None:
        """Call for each piece of the body."""
        self.admission.receive(visit, caller, size)

    async def admit(self, visit: Visit, caller: Caller, raw: bytes) -> tuple[Call, list[str]]:
        """Model, fields, salt and limits. Gives the call and the API keys. `admission` goes on from here."""
        return await self.admission.admit(visit, caller, raw)

    def leave(self, visit: Visit) -> None:
        self.open_requests -= 1
        now, duration = self._limiter.now(), visit.elapsed
        self.admission.finish(visit, now)
        if visit.tokens and visit.call and visit.caller and not visit.caller.key.probe:
            self._spool.add(visit.caller, visit.call, visit.tokens, now)
        self._metrics.count(visit, duration)
        if visit.refused_key:
            self._refused_keys.note(visit.refused_key, visit.source, now)
        self._log.add(visit, duration, self._refused_keys.ended(visit.refused_key, now) if visit.refused_key else None)

    @property
    def ready(self) -> bool:
        """A new replica waits for every server's API key. After that one server is enough, or a server that is added
        while Vault is away would take every replica out of service."""
        servers, keyring = self.register.servers.values(), self._keyring
        if not self.started or time.time() >= self.register.expires_at:
            return False
        self._has_been_ready = self._has_been_ready or all(map(keyring.has_answer_for, servers))
        return self._has_been_ready and (not servers or any(map(keyring.can_call, servers)))

    @property
    def problems(self) -> list[str]:
        expired = self.register.version is not None and time.time() >= self.register.expires_at
        lapse = "The config or the lease has expired, so every request is refused." if expired else ""
        sharing = self._limiter.problem or self.places.board.problem
        alone = filter(None, [lapse, self._rollout.problem, self._rollout.saver.problem, sharing])
        return [*alone, *self._keyring.problems, *self._spool.problems]

    async def metrics_page(self) -> bytes:
        version = self.register.version
        gauges = [
            (series.CONFIG_VERSION, "The number of the config being served.", version.number if version else 0),
            (series.CONFIG_EXPIRY, "When serving stops unless the portal answers.", self.register.expires_at),
            (series.LEASE, "How long it serves without the portal, or 0 without a lease.", self.settings.lease),
            (series.DEGRADED, "1 while anything is not working.", bool(self.problems or self._rollout.error)),
            (series.UNREAD_SALTS, "Salts and API keys not yet read from Vault.", len(self._keyring.unread_paths)),
            (series.OPEN_REQUESTS, "Requests being served.", self.open_requests),
            (series.WAITING_REQUESTS, "Requests waiting for a place on a server.", self.places.waiting),
            (series.HELD_BYTES, "Memory counted for open requests.", self.admission.memory.held),
            (series.EJECTED_ENDPOINTS, "Endpoints passed over as hung or failing.", len(self.places.ejected_urls)),
        ]
        return await asyncio.to_thread(self._metrics.page, gauges)

    async def start(self) -> None:
        """Returns when it is time to serve: the saved config may hold a key that was revoked since."""
        self._rollout.restore()
        self._spawn(self._rollout.run(), self._keyring.run(), self._limiter.run())
        await self._limiter.heartbeat()
        for tried, timeout in ((self._rollout.tried, _PORTAL_TIMEOUT), (self._keyring.tried, _VAULT_TIMEOUT)):
            with suppress(TimeoutError):
                await asyncio.wait_for(tried.wait(), timeout)
        await self._wait_until_saved()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._read_ledger(), 0.1 if self._rollout.problem else _SHUTDOWN_TIMEOUT)

    def announce(self) -> None:
        """Call once requests are being accepted: the portal sends its checks to a replica that has reported."""
        interval = self.settings.interval
        self.started = self._announced = True
        self._report_due.set()
        self._spawn(
            repeat(self._report, interval, self._report_due),
            repeat(self._limiter.heartbeat, interval),
            repeat(self.places.board.heartbeat, interval),
            repeat(self.admission.checker.child.stop_if_idle, interval),
            repeat(self._spool.write, interval / 2),
            repeat(self._spool.send, interval / 2),
            repeat(self._read_ledger, _LEDGER_INTERVAL, self._ledger_due),
            repeat(self._report_refused_keys, interval),
            repeat(self._log.flush, interval / 20),
        )

    async def stop(self) -> None:
        """Call once no request is open."""
        self.started = False
        await self._wait_until_saved()
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await self._limiter.close()
        await self.places.close()
        await self.admission.checker.child.close()
        await self._spool.write()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._report_refused_keys(), 1)
        await self._log.flush()
        if self.settings.retire_on_exit:
            self._state.discard()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._spool.send(), _SHUTDOWN_TIMEOUT)
        if self._announced or self.settings.retire_on_exit:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._report(leaving=self.settings.retire_on_exit), _SHUTDOWN_TIMEOUT)
        await self._portal.close()
        self._state.close()

    def _spawn(self, *jobs: Coroutine[Any, Any, None]) -> None:
        self._jobs += map(asyncio.create_task, jobs)

    async def _wait_until_saved(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._rollout.saver.idle.wait(), _SHUTDOWN_TIMEOUT)

    def _follow(self, change: Change) -> None:
        unread = set(self._keyring.unread_paths)
        self._keyring.follow(change)
        self._dropped_unread |= unread.difference(self._keyring.unread_paths)
        self._metrics.follow(change)
        self.admission.follow(change)
        self._refused_keys.follow(change)
        if _with_budgets(change.new_tenants) - _with_budgets(change.old_tenants):
            self._ledger_due.set()  # Only counters that had a budget were rebuilt after Redis last lost its data.

    async def _report(self, *, leaving: bool = False) -> None:
        rollout = self._rollout
        if rollout.acknowledged == self.register.version:
            self._dropped_unread.clear()
        status = Status(
            replica=self.name,
            applied=rollout.acknowledged,
            error=rollout.error,
            unread_salts=list(self._dropped_unread.union(self._keyring.unread_paths)),
            degraded=self.problems,
            url=self.settings.url,
            metrics_url=self.settings.metrics_url,
            policy=self._policy,
            keys_used=self._keys_used.copy(),
            held=self.register.whole() if rollout.in_conflict else None,
            leaving=leaving,
            ejected=self.places.ejected_urls,
        )
        with suppress(PortalError):  # Fetching config meets the same fault, and logs it.
            await self._portal.report(status)
            for key, used_at in status.keys_used.items():
                if self._keys_used.get(key) == used_at:
                    del self._keys_used[key]

    async def _report_refused_keys(self) -> None:
        with self._log.naming_keys(self._refused_keys.ended):
            await self._refused_keys.report()

    async def _read_ledger(self) -> None:
        try:
            spend = self._ledger = await self._portal.spend()
        except PortalError as error:
            if error.status not in (404, 405):
                asyncio.get_running_loop().call_later(self.settings.interval, self._ledger_due.set)
            return
        now = self._limiter.now()
        if spend.month != time.strftime("%Y-%m", time.gmtime(now)):
            return
        for tenant in self.register.tenants.values():
            if tenant.limits.budget is not None and tenant.slug in spend.tenants:
                self._limiter.raise_spend(f"tenant:{tenant.slug}", tenant.limits, spend.tenants[tenant.slug], now)
            for key in tenant.keys:
                if key.limits.budget is not None and key.account in spend.accounts:
                    self._limiter.raise_spend(f"key:{key.account}", key.limits, spend.accounts[key.account], now)


def _with_budgets(tenants: list[Tenant]) -> set[str]:
    accounts = {key.account for tenant in tenants for key in tenant.keys if key.limits.budget}
    return accounts | {tenant.slug for tenant in tenants if tenant.limits.budget}
