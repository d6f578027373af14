from typing import Any

import click
from gunicorn.app.base import BaseApplication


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
    options = {
        "bind": listen,
        "worker_class": "gthread",
        "workers": processes,
        "threads": threads,
        "preload_app": True,  # A wrong setting stops the command with its message, instead of a loop of failing forks.
        "graceful_timeout": 5,
        "accesslog": None,  # A sign-in link carries its secret in the URL.
    }
    WebServer(options).run()
