"""Notifies signers, once each, of statements that are missing, about to expire or expired."""

from django.urls import reverse

from evidence.models import Statement
from evidence.queries import missing_by_server, requirements
from notices.actions import notify
from notices.queries import people_with
from tenants.models import Role
from web.times import stamp


def remind() -> None:
    required, url = requirements(), reverse("evidence:statements")
    signers = people_with(Role.SECURITY, Role.OPERATOR)
    for server, titles in missing_by_server(required).items():
        # Only a withdrawal makes one go missing again, which deserves a new notice.
        withdrawals = Statement.objects.filter(server=server, ending=Statement.Ending.WITHDRAWN).count()
        notify(
            "isolation.statement_missing",
            key=f"statements-missing:{server.pk if server else 0}:{withdrawals}",
            subject=f"Statements are missing for {server or 'the installation'}",
            body=f"Nobody has signed: {'; '.join(titles)}. Evidence packs list each as a gap until someone does.",
            url=url,
            people=signers,
        )
    for statement in (requirement.statement for requirement in required):
        if statement and (state := statement.state) != "stated":
            verb = "expired" if state == "expired" else "expires"
            notify(
                f"isolation.statement_{state}",
                key=f"statement-{state}:{statement.pk}",
                subject=f"The {statement} {verb} on {stamp(statement.expires_at)}",
                body=f"{statement.signer} stated: {statement.wording} Renew it if that is still true.",
                url=url,
                people=signers,
            )
