from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from portal.signin.command_line import RecordedCommand
from portal.signin.recovery import appoint_security_owner


class Command(RecordedCommand):
    help = "Used by `saltern first-admin`: make someone a security owner."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email")
        parser.add_argument("--reason", default="")

    def handle(self, *args: Any, email: str, reason: str, **options: Any) -> str:
        person = appoint_security_owner(email, actor=self.actor, reason=reason)
        return f"{person} is a security owner. Sign in with that address at {settings.PORTAL_URL}/."
