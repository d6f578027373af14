from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from portal.signin.links import link_for
from tenants.models import Person


class Command(BaseCommand):
    help = "Print a one-time sign-in link for an account of the local stack."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email")

    def handle(self, *args: Any, email: str, **options: Any) -> str:
        if not settings.LOCAL_MODE:
            raise CommandError("Sign-in links exist in local mode only. In production, use `saltern recover`.")
        person = Person.objects.filter(email=email.lower(), is_active=True, is_automation=False).first()
        if person is None:
            raise CommandError(f"No active person has the address {email}.")
        return link_for(person)
