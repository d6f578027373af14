"""Saves what has been applied, apart from fetching: a disk that is slow, full or hung must not keep a key working."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from gateway.contract import Config, Version
from gateway.policy.register import Register
from gateway.sync.state import StateFolder

logger = logging.getLogger(__name__)

#: A write that takes longer is reported.
DISK_TIMEOUT = 5
#: Beyond this many unsaved changes the whole config is saved in their place.
_MAX_UNSAVED = 100


class Saver:
    def __init__(self, state: StateFolder, register: Register, on_change: Callable[[], None]) -> None:
        self._state = state
        self._register = register
        self._on_change = on_change
        #: What leads from the disk to the register. None if that is unknown.
        self._unsaved: list[Config] | None = []
        self._due = asyncio.Event()
        self._writing_since: float | None = None
        #: The newest version that a restart cannot undo.
        self.version: Version | None = None
        self.error = ""
        #: Set while there is nothing to write.
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def problem(self) -> str:
        hangs = self._writing_since is not None and time.monotonic() - self._writing_since > DISK_TIMEOUT
        problem = "The disk of SALTERN_GATEWAY_STATE does not answer. Changes are served, and not confirmed."
        return problem if hangs else ""

    def save_soon(self, applied: Config | None) -> None:
        """With None, only the time of the portal's last confirmation is new."""
        if applied and self._unsaved is not None:
            self._unsaved = [*self._unsaved, applied] if len(self._unsaved) < _MAX_UNSAVED else None
        self.idle.clear()
        self._due.set()

    async def run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            before = (self.version, self.error)
            await self._save()
            if not self._due.is_set():
                self.idle.set()
            if self.error and self.error != before[1]:
                logger.warning(self.error)
            if (self.version, self.error) != before:
                self._on_change()

    async def _save(self) -> None:
        register = self._register
        configs = list(filter(None, [register.whole()])) if self._unsaved is None else self._unsaved
        version, self._unsaved, self._writing_since = register.version, [], time.monotonic()
        try:
            await asyncio.to_thread(self._write, configs, register.confirmed_at)
        except OSError as error:
            self._unsaved = None
            self.error = f"The config is being served but cannot be saved in SALTERN_GATEWAY_STATE: {error}"
        else:
            self.version, self.error = version, ""
        finally:
            self._writing_since = None

    def _write(self, configs: list[Config], confirmed_at: float) -> None:
        try:
            for config in configs:
                self._state.save(config)
            self._state.confirm(confirmed_at)
        except OSError:
            with suppress(OSError):  # What is on disk may hold a key that has since been revoked.
                self._state.discard()
            raise
