from typing import Any

import click
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from gateway.environment import setting
from portal.transport import is_loopback


class ServerLog(Logger):
    """Leaves gunicorn's messages to the portal's own log, and keeps no access log: a URL can hold a secret."""

    def setup(self, cfg: Any) -> None:
        self.error_log.propagate = True


class WebServer(BaseApplication):
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)
        if "control_socket_disable" in self.cfg.settings:  # The gunicorn that LiteLLM pins has no such socket.
            self.cfg.set("control_socket_disable", True)

    def load(self) -> Any:
        from portal.wsgi import application

        return application


@click.command()
@click.option("--listen", default="127.0.0.1:8400", show_default=True, metavar="HOST:PORT")
@click.option("--processes", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--threads", type=click.IntRange(min=1), default=8, show_default=True, help="For each process.")
def command(listen: str, processes: int, threads: int) -> None:
    """Serve the portal's pages and REST API."""
    from django.conf import settings

    if settings.LOCAL_MODE and (settings.PORTAL_URL.startswith("https:") or not is_loopback(listen.rpartition(":")[0])):
        raise click.ClickException(
            "Local mode signs people in by link, so it serves plain HTTP on loopback only. "
            "To serve others, unset SALTERN_MODE and set up single sign-on."
        )
    if not settings.LOCAL_MODE:
        setting("VAULT_URL")  # Without Vault it could not notice a restored database.
    options = {
        "bind": listen,
        "worker_class": "portal.server.WaitressWorker",
        "workers": processes,
        "threads": threads,
        "preload_app": True,  # A wrong setting stops the command with its message, instead of a loop of failing forks.
        "graceful_timeout": 5,
        "logger_class": ServerLog,
    }
    WebServer(options).run()
