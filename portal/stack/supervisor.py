"""Starts services side by side, restarts any that dies, and stops them all when asked."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from types import FrameType

import click

from audit.retries import Backoff
from portal.stack import StackError
from portal.stack.service import STOP_SECONDS, Service

STEADY_SECONDS = 10
BACKOFF = Backoff(first=0.5, longest=5)


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP has arrived. Not an Exception, so that no `except Exception` swallows it."""


def say(text: str) -> None:
    # The terminal may have gone, as after SIGHUP, and the services must still be stopped.
    with contextlib.suppress(OSError):
        click.echo(text)


def wait_for_all(starts: Sequence[Future[None]]) -> None:
    """Raises the first failure as soon as it happens."""
    for start in as_completed(starts):
        start.result()


class Supervisor:
    def __init__(self, on_restart: Callable[[], None]) -> None:
        self._on_restart = on_restart
        self._tiers: dict[int, list[Service]] = {}
        self._keepers: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._interruptible = True
        # Held around every spawn, so that none slips in after the stop has begun.
        self._spawning = threading.Lock()

    @contextlib.contextmanager
    def supervising(self) -> Iterator[None]:
        """Run the block until it fails or a signal asks for the end. Either way, stop every service."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning.
                signal.signal(number, self._interrupt)
        try:
            yield
        except Interrupted:
            say("\nStopping.")
        finally:
            self._interruptible = False
            self._stop()

    def keep(self, service: Service, *, tier: int) -> Future[None]:
        """Start the service in the background and keep it running. Higher tiers rely on lower ones, and stop first."""
        started: Future[None] = Future()
        keeper = threading.Thread(target=self._keep, args=(service, started), name=service.name, daemon=True)
        self._tiers.setdefault(tier, []).append(service)
        keeper.start()
        self._keepers.append(keeper)
        return started

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._interruptible:  # A second Ctrl-C must not cut the clean-up short.
            self._interruptible = False
            raise Interrupted

    def _keep(self, service: Service, started: Future[None]) -> None:
        try:
            service.prepare()
            self._spawn(service)
            service.wait_until_ready()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        failures, last_start, healthy = 0, float("-inf"), True
        while not self._stopping.wait(0.25):
            if healthy and service.running:
                continue
            # Back off if it crashed soon after starting, so that a crash loop does not use up the CPU.
            failures = 0 if time.monotonic() - last_start > STEADY_SECONDS else failures + 1
            if failures and self._stopping.wait(BACKOFF.pause(failures).total_seconds()):
                return
            last_start = time.monotonic()
            healthy = self._restart(service)

    def _restart(self, service: Service) -> bool:
        say(f"{service.name} stopped, and is being started again. Its log is {service.log_path}")
        try:
            service.reap(0)
            service.prepare()
            self._spawn(service)
            self._on_restart()
            service.wait_until_ready()
        except Exception as error:  # Whatever the cause, the next attempt may succeed, and the rest keeps serving.
            if not self._stopping.is_set():
                say(str(error))
            return False
        return True

    def _spawn(self, service: Service) -> None:
        with self._spawning:
            if self._stopping.is_set():
                raise StackError(f"{service.name} was not started, because the stack is stopping.")
            try:
                service.spawn()
            except OSError as error:
                raise StackError(f"Could not start {service.name}: {error}") from None

    def _stop(self) -> None:
        with self._spawning:
            self._stopping.set()
        for _, services in sorted(self._tiers.items(), reverse=True):
            deadline = time.monotonic() + STOP_SECONDS
            for service in services:
                service.ask_to_stop()
            for service in services:
                service.reap(max(0, deadline - time.monotonic()))
        for keeper in self._keepers:
            keeper.join()
