"""One child process of the stack: how it is started, known to answer, and ended with everything it started."""

import contextlib
import json
import os
import signal
import subprocess
import time
from typing import IO, Any

import psutil
import requests

from gateway.direct import direct_session
from portal.stack import StackError
from portal.stack.state import State, write_private

START_SECONDS = 180
STOP_SECONDS = 6
LOG_BYTES = 20_000_000
INHERITED = ("PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH")


def http_status(url: str) -> int | None:
    """The status that the URL answers with, or None if it does not answer."""
    try:
        with direct_session() as session:
            return session.get(url, timeout=5, allow_redirects=False).status_code
    except requests.RequestException:
        return None


class Service:
    stop_signal = signal.SIGTERM

    def __init__(self, name: str, state: State) -> None:
        self.name = name
        self.state = state
        self.log_path = state.folder("logs") / f"{name}.log"
        self._pid_file = state.folder("pids") / f"{name}.json"
        self._process: subprocess.Popen[bytes] | None = None
        self._reaped = False
        self._log_start = 0

    def command(self) -> list[str]:
        raise NotImplementedError

    def answers(self) -> bool:
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """Arguments for Popen. A service inherits next to nothing, so the caller's credentials stay with the caller."""
        return {"env": {name: os.environ[name] for name in INHERITED if name in os.environ}}

    def prepare(self) -> None:
        """Runs before every start of the process."""

    def settle(self) -> None:
        """Runs after every start, once the process answers."""

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        self.prepare()
        self.spawn()
        self.wait_until_ready()

    def spawn(self, **streams: int) -> subprocess.Popen[bytes]:
        with self.open_log() as log:
            self._log_start = log.tell()
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            options |= streams | self.options()
            # In a session of its own, Ctrl-C reaches only the supervisor, which ends the services in a safe order.
            self._process = process = subprocess.Popen(self.command(), start_new_session=True, **options)  # noqa: S603
        self._reaped = False
        record = {
            "pid": process.pid,
            "created": psutil.Process(process.pid).create_time(),
            "stop_signal": self.stop_signal,
            "state": str(self.state.path),
        }
        write_private(self._pid_file, json.dumps(record))
        return process

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running and not self.answers():
            if time.monotonic() > deadline:
                raise self.failure(f"did not answer within {START_SECONDS} seconds")
            time.sleep(0.05)
        if not self.running:
            raise self.failure("stopped while starting")
        self.settle()

    def ask_to_stop(self) -> None:
        if self._process and self.running:
            self._process.send_signal(self.stop_signal)
            self._process.send_signal(signal.SIGCONT)  # A paused process would never see the request.

    def reap(self, seconds: float) -> None:
        """Give the process this long to end, then kill it and whatever it started."""
        if self._process is None or self._reaped:  # By now the pid may have been reused.
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        _kill_tree(self._process.pid)
        self._process.wait()
        self._reaped = True
        self._pid_file.unlink(missing_ok=True)

    def stop(self) -> None:
        self.ask_to_stop()
        self.reap(STOP_SECONDS)

    def open_log(self) -> IO[bytes]:
        if self.log_path.exists() and self.log_path.stat().st_size > LOG_BYTES:
            self.log_path.replace(self.log_path.with_suffix(".log.1"))
        return open(self.log_path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))

    def logged(self) -> str:
        """What the process has written since it last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def failure(self, what: str) -> StackError:
        last_lines = self.logged().splitlines()[-8:]
        return StackError("\n    ".join([f"{self.name} {what}. Its log, {self.log_path}, ends:", *last_lines]))


def end_orphans(state: State) -> int:
    """End what a killed supervisor left running on this folder, and return how many processes that was."""
    pid_files = list(state.folder("pids").glob("*.json"))
    orphans = []
    for path in pid_files:
        with contextlib.suppress(psutil.Error, ValueError):
            record = json.loads(path.read_text())
            process = psutil.Process(record["pid"])
            # The pid may have been reused since, and the folder may be a copy of one that is running.
            if abs(process.create_time() - record["created"]) < 2 and record["state"] == str(state.path):
                process.send_signal(record["stop_signal"])
                process.resume()
                orphans.append(process.pid)
    _wait_until_gone(orphans)
    for pid in orphans:
        _kill_tree(pid)
    _wait_until_gone(orphans)
    for path in pid_files:
        path.unlink()
    return len(orphans)


def is_alive(pid: int) -> bool:
    """A zombie does not count: in a container without an init process, nothing ever collects an orphan."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _wait_until_gone(pids: list[int]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _kill_tree(pid: int) -> None:
    # PostgreSQL's children leave the process group, and the children of a dead gunicorn leave its tree.
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
