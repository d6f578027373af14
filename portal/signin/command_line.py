import getpass
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import OperationalError, ProgrammingError

from audit.actors import System


class RecordedCommand(BaseCommand):
    """A command that changes who can get in. Its change records name the server's account that ran it."""

    requires_system_checks = ()

    @property
    def actor(self) -> System:
        try:
            return System(f"command line ({getpass.getuser()})")
        except (KeyError, OSError):  # A container may run under a UID that has no user name.
            return System("command line")

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        except (OperationalError, ProgrammingError) as error:
            raise CommandError(f"The database is unreachable, or `saltern migrate` has not been run: {error}") from None
