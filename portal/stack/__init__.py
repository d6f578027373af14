"""The local stack that `saltern up` runs: real services on loopback, without Docker. Nothing here imports Django."""

import click


class StackError(click.ClickException):
    """The stack failed to start or run. The message is shown as it is, so it names the cause and what to do."""
