"""Sets up the installation of docker-compose.yml. Every step can be repeated, and runs at each `docker compose up`."""

import click


class InstallError(click.ClickException):
    """The set-up failed. The message is shown as it is, so it names the cause and what to do."""
