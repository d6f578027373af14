import msgspec

from portal.local.more_examples import Simulators, prepare
from portal.management.commands import prepare_local


class Command(prepare_local.Command):
    help = "Used by `saltern up`: enter the examples that follow the first three. JSON in, JSON out."

    def prepare(self, text: str) -> object:
        return prepare(msgspec.json.decode(text, type=Simulators))
