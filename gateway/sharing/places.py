"""The queues of all servers, kept in step with the config."""

import asyncio
from collections.abc import Callable

from gateway.contract import Server
from gateway.policy.register import Change
from gateway.settings import Settings
from gateway.sharing.board import Board
from gateway.sharing.queue import Queue
from gateway.sharing.targets import Target


class Places:
    def __init__(self, settings: Settings, *, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._on_change = on_change
        self._queues: dict[str, Queue] = {}
        self.board = Board(settings.limits_url, on_change=on_change)
        self.ejected: set[Target] = set()

    @property
    def waiting(self) -> int:
        return sum(queue.waiting for queue in self._queues.values())

    @property
    def ejected_urls(self) -> list[str]:
        return sorted({target.url for target in self.ejected if target.in_config})

    def queue(self, server: Server) -> Queue:
        """One without targets if the server has left the config."""
        return self._queues.get(server.name) or Queue(Server(server.name, [], []), self.board, self._settings)

    def follow(self, change: Change) -> None:
        queues, staying = list(self._queues.values()), {server.name: server for server in change.new_servers}
        for server in change.old_servers:
            if server.name not in staying:
                self._queues.pop(server.name).follow(Server(server.name, [], []))
        for name, server in staying.items():
            if name in self._queues:
                self._queues[name].follow(server)
            else:
                self._queues[name] = Queue(server, self.board, self._settings)
        for queue in queues:
            queue.review()

    def set_ejected(self, server: Server, target: Target, *, ejected: bool) -> None:
        target.ejected = ejected
        if ejected:
            self.ejected.add(target)
        else:
            self.ejected.discard(target)
        self.queue(server).review()
        self._on_change()

    async def close(self) -> None:
        jobs = {name: queue.job for name, queue in self._queues.items() if queue.job}
        for job in jobs.values():
            job.cancel()
        await asyncio.gather(*jobs.values(), return_exceptions=True)
        await self.board.close(list(jobs))
