"""Usage on its way to the portal's ledger: totals in memory, then batches on disk until the portal has them."""

import asyncio
import time
import uuid
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec

from gateway.contract import Price, Usage, UsageBatch
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.policy.tokens import Tokens
from gateway.sync.portal import Portal, PortalError
from gateway.sync.state import write_durably

_ROWS_PER_BATCH = 1000

#: Tenant, key, server, model, hour and price.
_Row = tuple[str, str, str, str, int, Price]


class Spool:
    def __init__(self, folder: Path, portal: Portal, replica: str) -> None:
        self._folder = folder
        self._portal = portal
        self._replica = replica
        self._totals: dict[_Row, list[int]] = {}
        #: Batches that have their file name, and so their id, but are not yet on disk.
        self._unwritten: dict[str, bytes] = {}
        #: Listed and not yet sent. A day without the portal leaves 86,400 files, too many to list at every attempt.
        self._backlog: deque[Path] = deque()
        self._writing = asyncio.Lock()
        self._write_problem = self._send_problem = ""
        self._set_aside = 0

    @property
    def problems(self) -> list[str]:
        refused = f"Usage batches that the portal refused: {self._set_aside}. See *.refused in {self._folder}."
        return list(filter(None, [self._write_problem, self._send_problem, refused if self._set_aside else ""]))

    def add(self, caller: Caller, call: Call, tokens: Tokens, now: float) -> None:
        row = (caller.tenant.slug, caller.key.id, call.server.name, call.model.name, int(now // 3600) * 3600)
        totals = self._totals.setdefault((*row, call.model.price), [0, 0, 0, 0, 0])
        totals[0] += 1
        totals[1] += tokens.prompt
        totals[2] += tokens.cached
        totals[3] += tokens.completion
        totals[4] += tokens.estimated

    async def write(self) -> None:
        async with self._writing:
            rows = [Usage(*row, *totals) for row, totals in self._totals.items()]
            self._totals = {}
            for start in range(0, len(rows), _ROWS_PER_BATCH):
                batch = UsageBatch(str(uuid.uuid4()), self._replica, rows[start : start + _ROWS_PER_BATCH])
                self._unwritten[f"{time.time_ns()}-{batch.id}.json"] = msgspec.json.encode(batch)
            try:
                for name, content in list(self._unwritten.items()):
                    await asyncio.to_thread(write_durably, self._folder / name, content)
                    self._unwritten.pop(name, None)
            except OSError as error:
                self._write_problem = f"Usage cannot be saved in SALTERN_GATEWAY_STATE: {error.strerror}."
            else:
                self._write_problem = ""

    async def send(self) -> None:
        """Oldest first. A batch is deleted only after the portal has answered, and its id makes a repeat harmless."""
        try:
            await self._send_backlog()
            self._backlog.extend(await self._list("*.json"))
            await self._send_backlog()
            self._set_aside = len(await self._list("*.refused"))
            # With a full disk, the portal is the only safe place left.
            for name, content in list(self._unwritten.items()) if self._write_problem else []:
                await self._portal.send_usage(content)
                self._unwritten.pop(name, None)
        except PortalError as error:
            # 404 is a portal that keeps no ledger. The batches wait for one that does.
            self._send_problem = "" if error.status == 404 else f"Usage is waiting on disk. {error}"
        else:
            self._send_problem = ""

    async def _list(self, pattern: str) -> list[Path]:
        return await asyncio.to_thread(lambda: sorted(self._folder.glob(pattern)))

    async def _send_backlog(self) -> None:
        while self._backlog:
            with suppress(FileNotFoundError):
                await self._send_file(self._backlog[0])
            self._backlog.popleft()

    async def _send_file(self, path: Path) -> None:
        try:
            await self._portal.send_usage(await asyncio.to_thread(path.read_bytes))
        except PortalError as error:
            if error.status not in (400, 413, 422):
                raise
            # It will never be accepted, and must not hold up those behind it.
            await asyncio.to_thread(path.rename, path.with_suffix(".refused"))
        else:
            await asyncio.to_thread(path.unlink)
