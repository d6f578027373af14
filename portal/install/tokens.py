"""The tokens with which the installation's gateways and Prometheus call the portal."""

from datetime import timedelta

from django.utils import timezone

from audit.actors import System
from portal.install.keyring import Keyring
from tenants.actions.people import AUTOMATION_DOMAIN, add_automation
from tenants.actions.tokens import issue_token
from tenants.models import ApiToken, Person, Role
from tenants.queries.tokens import longest_life
from tenants.rollout.actions import issue_gateway_credential
from tenants.rollout.models import GatewayCredential

ACTOR = System("set-up")
NAME = "docker compose"
RENEW_WITHIN = timedelta(days=270)


def distribute(keyring: Keyring) -> None:
    """A token that still works is kept. One that was revoked stays so, and a new one takes its place."""
    kept = keyring.kept.read()
    gateway, monitoring = _gateway(kept.get("token.gateway", "")), _monitoring(kept.get("token.prometheus", ""))
    for service, token in {"gateway": gateway, "prometheus": monitoring}.items():
        keyring.kept.write(f"token.{service}", token)
        keyring.give(service, token=token)


def _gateway(secret: str) -> str:
    credential = GatewayCredential.presented(secret)
    return secret if credential and not credential.replaced_at else issue_gateway_credential(actor=ACTOR, name=NAME)[1]


def _monitoring(secret: str) -> str:
    account = Person.objects.filter(email=f"prometheus@{AUTOMATION_DOMAIN}").first() or add_automation(
        actor=ACTOR, name="prometheus", roles=[Role.AUDITOR.value], reason="It reads the portal's metrics and targets."
    )
    token, now = ApiToken.presented(secret), timezone.now()
    if not account.is_active or (token and token.expires_at and token.expires_at > now + RENEW_WITHIN):
        return secret
    return issue_token(account, actor=ACTOR, name=NAME, expires_at=now + longest_life(account))[1]
