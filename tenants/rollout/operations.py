from typing import Any

from django import forms
from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse

from tenants.models import Status, Tenant
from tenants.operations.credentials import IssueInput, Replacement, expiry_field
from tenants.rollout import actions
from tenants.rollout.models import GatewayCredential, Replica
from tenants.rollout.queries import Fleet
from web.operations import Operation, SecretOperation


class RetireReplica(Operation):
    """Changes will go live without its confirmation. Be sure that it has stopped and that its state folder is
    deleted: a replica that is only cut off serves its old config, revoked keys included, until that expires."""

    action = actions.retire_replica
    queryset = Replica.objects.all()
    title, submit, danger = "Retire the replica {subject}", "Retire replica", True
    done = "{subject} is retired."
    back = "rollout:gateways"


class ShowsGatewayToken(SecretOperation):
    back = "rollout:gateways"

    def secret_context(self, made: GatewayCredential, secret: str) -> dict[str, Any]:
        return {
            "title": f"Gateway token {made}",
            "example": f"SALTERN_PORTAL_URL={settings.PORTAL_URL}\nSALTERN_GATEWAY_TOKEN={secret}",
            "if_lost": {"label": "Replace the new token", "url": reverse("rollout:replace-credential", args=[made.pk])},
        }


class IssueGatewayToken(ShowsGatewayToken):
    """Gateways fetch their config and report their state with this token. Replicas may share one."""

    action = actions.issue_gateway_credential
    input = IssueInput
    title, submit = "Issue a gateway token", "Issue token"

    def prepare_form(self, form: forms.Form) -> None:
        form.fields["expires_at"] = expiry_field()


class ReplaceGatewayToken(ShowsGatewayToken, Replacement):
    """Both tokens work until the grace period ends. Restart each replica with the new one before then."""

    action = actions.replace_gateway_credential
    queryset = GatewayCredential.objects.all()
    title, submit = "Replace the gateway token “{subject}”", "Replace token"


class RevokeGatewayToken(Operation):
    """Replicas that use this token get no more config, and serve what they hold until it expires."""

    action = actions.revoke_gateway_credential
    queryset = GatewayCredential.objects.all()
    title, submit, danger = "Revoke the gateway token “{subject}”", "Revoke token", True
    done = "The token {subject} is revoked."
    back = "rollout:gateways"
    impact = "Replicas use this token. Unless they are given another, they will stop serving"

    def affected(self) -> QuerySet[Tenant]:
        is_used = any(replica.credential_id == self.subject.pk for replica in Fleet.now().replicas)
        return Tenant.objects.filter(status=Status.LIVE) if is_used else Tenant.objects.none()
