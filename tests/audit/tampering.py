"""What someone with the database's password can do."""

import pgtrigger
from django.db import connection

from audit import chain
from audit.actions import audited_transaction, record
from audit.models import ChangeRecord
from tenants.models import Person
from tests.cast import SETUP


@audited_transaction
def write(count=1, **details):
    return [record(SETUP, "test.written", Person(pk=1, email="owner@saltern.test"), **details) for _ in range(count)][
        -1
    ]


def unguarded():
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    return pgtrigger.ignore("audit.ChangeRecord:append_only", "audit.Checkpoint:append_only")


def alter(number, **columns):
    with unguarded():
        ChangeRecord.objects.filter(number=number).update(**columns)


def remove(rows):
    with unguarded():
        rows.delete()


def rewrite_from(number):
    """Change one record's reason, and work out every digest after it again."""
    digest = ChangeRecord.objects.get(number=number - 1).digest if number > 1 else chain.ORIGIN
    for change in ChangeRecord.objects.filter(number__gte=number).order_by("number"):
        change.reason = "forged" if change.number == number else change.reason
        text = chain.canonical(change.content())
        digest = chain.link(digest, text)
        alter(change.number, reason=change.reason, text=text, digest=digest)
