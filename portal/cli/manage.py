import os
from pathlib import Path

import click

from gateway.environment import setting
from portal.stack.environments import inherited, recall_settings
from portal.stack.state import DEFAULT_STATE, State


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("--state", type=click.Path(path_type=Path), help="Use the local stack that runs on this folder.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(state: Path | None, arguments: tuple[str, ...]) -> None:
    """Run a Django management command.

    Without --state or SALTERN_DATABASE_URL, it uses the local stack in ./.saltern if there is one.
    """
    from django.core.management import execute_from_command_line

    if state is None and not setting("DATABASE_URL", "") and DEFAULT_STATE.exists():
        state = DEFAULT_STATE
    if state is not None:
        environment = inherited() | recall_settings(State(state), "web")
        os.environ.clear()
        os.environ.update(environment)
    execute_from_command_line(["saltern manage", *arguments])
