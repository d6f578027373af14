"""Keeps the register current: fetch, apply, save, and only then acknowledge."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from redis import RedisError
from redis.asyncio import Redis

from gateway.contract import CONFIG_CHANNEL, Config, Version
from gateway.policy.register import Change, ConfigError, Register
from gateway.settings import Settings
from gateway.sync.periodic import repeat
from gateway.sync.portal import Portal, PortalError
from gateway.sync.state import StateFolder

logger = logging.getLogger(__name__)


class Rollout:
    def __init__(
        self,
        settings: Settings,
        portal: Portal,
        state: StateFolder,
        register: Register,
        *,
        on_apply: Callable[[Change], None],
        on_change: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._portal = portal
        self._state = state
        self._register = register
        self._on_apply = on_apply
        self._on_change = on_change
        self._announced = asyncio.Event()
        self._on_disk: Version | None = None
        self._want_whole = False
        #: The newest version that a restart cannot undo.
        self.acknowledged: Version | None = None
        #: Why the newest config is not acknowledged.
        self.error = ""
        #: Why the portal could not be asked.
        self.problem = ""
        #: The portal's history lacks the version held.
        self.in_conflict = False
        #: Held from applying a config until it is saved, so that a report never mixes two versions.
        self.lock = asyncio.Lock()
        #: Set once the portal has been tried.
        self.tried = asyncio.Event()

    def restore(self) -> None:
        if saved := self._state.load():
            config, confirmed_at = saved
            self._apply(config)
            self._register.confirmed_at = min(confirmed_at, time.time())
            self.acknowledged = self._on_disk = config.version

    async def run(self) -> None:
        self._announced.set()
        await asyncio.gather(repeat(self._fetch, self._settings.interval, self._announced), self._listen())

    async def _fetch(self) -> None:
        before = (self.acknowledged, self.error, self.problem)
        asked_at = time.time()
        try:
            config = await self._portal.config(self._register.version, whole=self._want_whole)
            await self._accept(config, asked_at)
        except ConfigError as error:
            self.error, self.problem = str(error), ""
            if not self._want_whole:
                self._want_whole = True
                self._announced.set()
        except PortalError as error:
            self._note(error)
        finally:
            self.tried.set()
        if (self.acknowledged, self.error, self.problem) != before:
            number = self.acknowledged.number if self.acknowledged else None
            trouble = self.error or self.problem
            logger.log(logging.WARNING if trouble else logging.INFO, "Config version %s. %s", number, trouble)
            self._on_change()

    def _note(self, error: PortalError) -> None:
        if error.status == 409:
            self.in_conflict = True
            self.error, self.problem = "The portal's history lacks the version held, or is being reconciled.", ""
        elif error.status == 200:
            self.error, self.problem = str(error), ""
        else:
            self.problem = str(error)

    async def _accept(self, config: Config | None, asked_at: float) -> None:
        async with self.lock:
            # Applied before it is saved: a slow or full disk must not keep a revoked key working.
            if config is not None:
                self._apply(config)
            self._register.confirmed_at = asked_at
            self.in_conflict = self._want_whole = False
            self.problem = ""
            try:
                await self._save(config, asked_at)
            except OSError as error:
                self.error = f"The config is being served but cannot be saved in SALTERN_GATEWAY_STATE: {error}"
                # What is on disk may hold a key that has since been revoked.
                self._on_disk = None
                with suppress(OSError):
                    self._state.discard()
            else:
                self.acknowledged, self.error = self._register.version, ""

    def _apply(self, config: Config) -> None:
        self._on_apply(self._register.apply(config))
        if len(config.tenants) > 1000:
            # Or each full garbage collection would stop requests while it walks every tenant and key.
            gc.freeze()

    async def _save(self, config: Config | None, asked_at: float) -> None:
        follows_disk = config is not None and config.since in (None, self._on_disk)
        if not follows_disk:
            config = None if self._on_disk == self._register.version else self._register.whole()
        if config is not None:
            await asyncio.to_thread(self._state.save, config)
            self._on_disk = config.version
        await asyncio.to_thread(self._state.confirm, asked_at)

    async def _listen(self) -> None:
        """A push only brings the next poll forward, so nothing in it is trusted and losing one only delays."""
        interval = self._settings.interval
        while True:
            with suppress(RedisError, OSError):
                async with (
                    Redis.from_url(self._settings.limits_url, health_check_interval=10) as client,
                    client.pubsub() as channel,
                ):
                    await channel.subscribe(CONFIG_CHANNEL)
                    while True:
                        # The confirmation of the subscription counts too, and covers what was missed before it.
                        if await channel.get_message(timeout=5):
                            self._announced.set()
            await asyncio.sleep(interval)
