"""Reads who issued each automation token from its change record, and applies that to the requests that are open."""

from typing import Any

from django.db import migrations
from django.db.models import F, Q
from django.utils import timezone


def find_issuers(apps: Any, schema_editor: Any) -> None:
    tokens = apps.get_model("tenants", "ApiToken").objects.filter(owner__is_automation=True)
    people = set(apps.get_model("tenants", "Person").objects.filter(is_automation=False).values_list("pk", flat=True))
    issued = apps.get_model("audit", "ChangeRecord").objects.filter(action="token.issued").order_by("number")
    issuers: dict[str, int | None] = {}
    for token, after in issued.values_list("subject_id", "after"):
        through = after.get("issued_through", "").rpartition("(")[2].rstrip(")")
        issuers[token] = after["shown_to_person"] if after.get("shown_to_person") in people else issuers.get(through)
        tokens.filter(pk=token).update(issued_by_id=issuers[token])

    # Which of an account's tokens wrote a request was not kept, so all their issuers are authors.
    open_requests = apps.get_model("tenants", "TenantRequest").objects.filter(state="open")
    for account, issuer in set(tokens.exclude(issued_by=None).values_list("owner", "issued_by")):
        for request in open_requests.filter(authors=account):
            request.authors.add(issuer)
    signatures = apps.get_model("tenants", "Signature").objects.filter(request__state="open")
    by_an_author = Q(capacity="security", request__authors=F("person"))
    signatures.filter(by_an_author | Q(person__is_active=False)).update(voided_at=timezone.now())


class Migration(migrations.Migration):
    dependencies = [("tenants", "0004_token_issuers_and_void_signatures"), ("audit", "0002_filter_indexes")]

    operations = [migrations.RunPython(find_issuers, migrations.RunPython.noop)]
