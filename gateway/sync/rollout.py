"""Keeps the register current: fetch, apply, save, and only then acknowledge."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from redis import RedisError
from redis.asyncio import Redis

from gateway.contract import CONFIG_CHANNEL, Config, Frozen, Version
from gateway.policy.register import Change, ConfigError, Register
from gateway.settings import Settings
from gateway.sync.changes import narrowed, with_whole_tenants
from gateway.sync.periodic import repeat
from gateway.sync.portal import FrozenError, Portal, PortalError
from gateway.sync.saver import Saver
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
        self._want_whole = False
        self._narrowed_to: Version | None = None
        self._error = self._problem = ""
        self.saver = Saver(state, register, on_change)
        #: The portal's history lacks the version held, and it asks for the config.
        self.in_conflict = False
        #: Set once the portal has been tried.
        self.tried = asyncio.Event()

    @property
    def acknowledged(self) -> Version | None:
        return self.saver.version

    @property
    def error(self) -> str:
        """Why the newest config is not acknowledged."""
        return self._error or self.saver.error

    @property
    def problem(self) -> str:
        """Why the portal could not be asked."""
        return self._problem

    def restore(self) -> None:
        if saved := self._state.load():
            config, confirmed_at = saved
            self._apply(config)
            self._register.confirmed_at = min(confirmed_at, time.time())
            self.saver.version = config.version

    async def run(self) -> None:
        self._announced.set()
        # The poll bounds the delay of a revocation when the worker or Redis is away, and nothing is pushed.
        polling = repeat(self._fetch, self._settings.interval / 2, self._announced)
        await asyncio.gather(polling, self._listen(), self.saver.run())

    async def _fetch(self) -> None:
        register, asked_at = self._register, time.time()
        before = (register.version, self._error, self._problem, self.in_conflict)
        try:
            config = await self._portal.config(
                register.version,
                whole=self._want_whole,
                unconfirmed_for=asked_at - register.confirmed_at,
                narrowed_to=self._narrowed_to,
            )
            self._accept(config and with_whole_tenants(config, register), asked_at)
        except ConfigError as error:
            self._error, self._problem = str(error), ""
            if not self._want_whole:
                self._want_whole = True
                self._announced.set()
        except FrozenError as error:
            self._error, self._problem = str(error), ""
            self._accept_frozen(error.frozen, asked_at)
        except PortalError as error:
            self._error, self._problem = (str(error), "") if error.status == 200 else (self._error, str(error))
        finally:
            self.tried.set()
        if (register.version, self._error, self._problem, self.in_conflict) != before:
            number = register.version.number if register.version else None
            trouble = self._error or self._problem
            logger.log(logging.WARNING if trouble else logging.INFO, "Config version %s. %s", number, trouble)
            if trouble or register.version == before[0]:  # A new version is reported once it is saved.
                self._on_change()

    def _accept(self, config: Config | None, asked_at: float) -> None:
        if config is not None:
            self._apply(config)
        self._register.confirmed_at = asked_at
        self.in_conflict = self._want_whole = False
        self._error = self._problem = ""
        self._narrowed_to = None
        self.saver.save_soon(config)

    def _accept_frozen(self, frozen: Frozen, asked_at: float) -> None:
        self.in_conflict = frozen.wants_held
        if (held := self._register.version) is None:
            return
        config = None
        if frozen.ceiling and frozen.ceiling.version != self._narrowed_to:
            config = narrowed(held, self._register, frozen.ceiling)
            self._apply(config)
            self._narrowed_to = frozen.ceiling.version
        if frozen.renews:
            self._register.confirmed_at = asked_at
        self.saver.save_soon(config)

    def _apply(self, config: Config) -> None:
        self._on_apply(self._register.apply(config))
        if len(config.tenants) > 1000:
            # Or each full garbage collection would stop requests while it walks every tenant and key.
            gc.freeze()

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
