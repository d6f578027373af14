from typing import Any

from django.core.management import BaseCommand, CommandError

from audit.signing import public_keys
from gateway.vault import VaultError


class Command(BaseCommand):
    help = "Print, in PEM, the public key that verifies checkpoints and evidence packs. Older versions follow it."

    def handle(self, *args: Any, **options: Any) -> str:
        try:
            return "".join(key.pem for key in public_keys())
        except VaultError as error:
            raise CommandError(str(error)) from None
