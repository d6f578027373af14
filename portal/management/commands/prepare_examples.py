import sys
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import BaseCommand, CommandError

from portal.local.more_examples import Simulators, prepare


class Command(BaseCommand):
    help = "Used by `saltern up`: enter the examples that follow the first three. JSON in, JSON out."
    requires_system_checks = ()

    def handle(self, *args: Any, **options: Any) -> str:
        if not settings.LOCAL_MODE:
            raise CommandError("This command exists in local mode only.")
        try:
            return msgspec.json.encode(prepare(msgspec.json.decode(sys.stdin.read(), type=Simulators))).decode()
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        except PermissionDenied as error:
            raise CommandError(str(error)) from None
