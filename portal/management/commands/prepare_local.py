import sys
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import BaseCommand, CommandError

from portal.local.setup import Wanted, prepare


class Command(BaseCommand):
    help = "Used by `saltern up`: bring the local accounts, server and examples into being. JSON in, JSON out."
    requires_system_checks = ()

    def handle(self, *args: Any, **options: Any) -> str:
        if not settings.LOCAL_MODE:
            raise CommandError("This command exists in local mode only.")
        try:
            return msgspec.json.encode(self.prepare(sys.stdin.read())).decode()
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        except PermissionDenied as error:
            raise CommandError(str(error)) from None

    def prepare(self, text: str) -> object:
        return prepare(msgspec.json.decode(text, type=Wanted))
