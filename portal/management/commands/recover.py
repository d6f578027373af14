from argparse import ArgumentParser
from typing import Any

from portal.signin.command_line import RecordedCommand
from portal.signin.recovery import issue_link


class Command(RecordedCommand):
    help = "Used by `saltern recover`: print a link that signs someone in without the provider."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email")
        parser.add_argument("--reason", required=True)

    def handle(self, *args: Any, email: str, reason: str, **options: Any) -> str:
        return issue_link(email, actor=self.actor, reason=reason)
