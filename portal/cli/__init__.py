"""The `saltern` command. Each module here is one subcommand, named after the module and defined as its `command`.

Only the module asked for is imported, so the gateway never loads Django. A command that needs Django imports it
inside its function, because `saltern --help` imports every module and must work without any settings.
"""

import atexit
import gc
import importlib
import os
import pkgutil
from typing import Any

import click

from gateway.environment import SettingError


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands)
def main() -> None:
    """Keep the tenants of a shared vLLM server out of each other's prefix cache."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    # By default, garbage collection takes a quarter of the time that Django needs to load, and half a second at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
