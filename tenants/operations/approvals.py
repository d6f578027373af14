"""Answers to an open request. Who may give one depends on the request, so the actions alone decide."""

from typing import Any

from django.shortcuts import get_object_or_404

from audit.actors import require
from tenants.actions import signing
from tenants.models import TenantRequest
from tenants.operations.tenants import RevisionInput, TenantOperation
from tenants.permissions import can_agree_to_share
from tenants.queries.approvals import asking_to_share_with
from tenants.queries.register import tenant_for
from web.operations import Operation


class Answer(TenantOperation):
    input = RevisionInput


class Approve(Answer):
    """Sign the open request as its owner, or as the present owner of a tenant that it transfers."""

    action = signing.approve


class ConfirmIsolation(Answer):
    """Sign the open request as a security owner. On a transfer, a second one signs in place of the present owner."""

    action = signing.confirm_isolation


class Reject(Answer):
    """Turn the open request down. A pending tenant ends with it."""

    action = signing.reject


class Withdraw(Answer):
    """Take the open request back. A pending tenant ends with it."""

    action = signing.withdraw


class SharingAnswer(Operation):
    input = RevisionInput

    def find(self, url: dict[str, Any]) -> TenantRequest:
        self.partner = tenant_for(self.user, url["slug"])
        require(self.user, can_agree_to_share, self.partner)
        return get_object_or_404(asking_to_share_with(self.partner), pk=url["pk"])

    def perform(self, **values: Any) -> None:
        super().perform(partner=self.partner, **values)


class AgreeToShare(SharingAnswer):
    """Agree, as this tenant's owner, to another's request to join its cache."""

    action = signing.agree_to_share


class DeclineToShare(SharingAnswer):
    """Decline, as this tenant's owner, another's request to join its cache."""

    action = signing.decline_to_share
