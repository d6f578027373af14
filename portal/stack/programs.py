"""Saltern's own processes in the local stack: the same `saltern` subcommands that a deployment runs."""

import re
import subprocess
import sys
from typing import Any

from portal.stack import StackError
from portal.stack.environments import Settings
from portal.stack.service import Service, http_status
from portal.stack.state import State


class Program(Service):
    def __init__(self, name: str, state: State, arguments: list[str], environment: Settings) -> None:
        super().__init__(name, state)
        self._arguments = arguments
        self._environment = environment

    def command(self) -> list[str]:
        return [sys.executable, "-m", "portal", *self._arguments]

    def options(self) -> dict[str, Any]:
        return {"env": self._environment}


class HttpProgram(Program):
    def __init__(self, name: str, state: State, arguments: list[str], environment: Settings, health_url: str) -> None:
        super().__init__(name, state, arguments, environment)
        self._health_url = health_url

    def answers(self) -> bool:
        return http_status(self._health_url) == 200


class CeleryProgram(Program):
    """It listens on no port, so it reports by creating a file."""

    def __init__(self, name: str, state: State, arguments: list[str], environment: Settings) -> None:
        self._ready_file = state.folder("pids") / f"{name}.ready"
        super().__init__(name, state, [*arguments, f"--ready-file={self._ready_file}"], environment)

    def prepare(self) -> None:
        self._ready_file.unlink(missing_ok=True)

    def answers(self) -> bool:
        return self._ready_file.exists()


class TrafficProgram(Program):
    """The example tenants' requests. It is no subcommand, since no deployment runs it, and nothing waits for it."""

    def command(self) -> list[str]:
        return [sys.executable, "-m", "portal.local.traffic"]

    def answers(self) -> bool:
        return True


class Step(Program):
    """A command that runs once, to its end."""

    def run(self, given: str = "") -> str:
        """Return what it prints, which may hold secrets. Only what it says on stderr is logged."""
        try:
            process = self.spawn(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            printed, _ = process.communicate(given.encode())
        finally:
            self.stop()
        if process.returncode:
            plain = re.search(r"^(?:Command)?Error: (.+)", self.logged(), re.MULTILINE | re.DOTALL)
            raise StackError(plain[1].strip()) if plain else self.failure("failed")
        return printed.decode()
