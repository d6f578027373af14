import sys
from pathlib import Path

import click

from gateway.environment import setting


@click.command()
@click.option("--slow", is_flag=True, help="Serve the queue of checks and exports instead of the default one.")
@click.option("--threads", type=click.IntRange(min=1), default=7, show_default=True)
@click.option(
    "--ready-file", type=click.Path(dir_okay=False, path_type=Path), help="Touched while the worker is connected."
)
def command(slow: bool, threads: int, ready_file: Path | None) -> None:
    """Run a Celery worker."""
    from portal.background import WakeOnConnect, heartbeat, prepare

    app = prepare()
    setting("VAULT_URL")
    if not slow:
        setting("LIMITS_URL")
    app.steps["consumer"].add(WakeOnConnect)
    if ready_file:
        app.steps["consumer"].add(heartbeat(ready_file))
    # A job that makes many short calls would otherwise wait 5 ms after each, for a thread that is computing.
    sys.setswitchinterval(0.0005)
    queue = "slow" if slow else "default"
    app.worker_main(
        [
            "--quiet",
            "worker",
            "--pool=threads",
            f"--concurrency={threads}",
            f"--queues={queue}",
            f"--hostname={queue}@%h",
            # Workers share their state through PostgreSQL and have nothing to tell each other.
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
    )
