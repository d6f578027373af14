import os
from pathlib import Path

import click


@click.command()
@click.option("--ready-file", type=click.Path(dir_okay=False, path_type=Path), help="Touched each time a job is sent.")
def command(ready_file: Path | None) -> None:
    """Run the Celery scheduler that wakes the periodic jobs."""
    from celery.signals import after_task_publish

    from audit.reconcilers import wake
    from portal.background import prepare

    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks import every view, and the scheduler needs none.
    app = prepare()
    if ready_file:
        after_task_publish.connect(lambda **_: ready_file.touch(), weak=False)
    wake()  # The scheduler waits a whole period before each job's first run.
    # What is due is kept in PostgreSQL, so the scheduler needs no file of its own.
    app.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])
