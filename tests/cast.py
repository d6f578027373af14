"""One fixed cast for tests that run in this process, and a register that they can act on."""

from datetime import timedelta
from functools import cached_property

import pytest
from django.test import Client
from django.utils import timezone

from audit.actors import System

SETUP = System("test set-up")


class Cast:
    """People by role. `owner` owns the tenants that `tenant()` makes, `outsider` owns others, `member` may look."""

    ROLES = ("operator", "security", "auditor", "owner", "member", "outsider")

    def __init__(self):
        from tenants.models import Duty, DutyKind, Person

        people = Person.objects.bulk_create(
            Person(email=f"{name}@saltern.test", granted_roles=[name] if name in self.ROLES[:3] else [])
            for name in self.ROLES
        )
        vars(self).update(zip(self.ROLES, people, strict=True))
        Duty.objects.bulk_create(Duty(kind=kind, holder=self.security) for kind in DutyKind)

    @cached_property
    def server(self):
        """A shared server on record, with the models `chat` and `large`. Nothing answers at its URL."""
        return self.add_server("pool")

    @cached_property
    def gateway(self):
        """A gateway credential and its secret."""
        from tenants.rollout.actions import issue_gateway_credential

        return issue_gateway_credential(actor=SETUP, name="test gateways")

    def add_server(self, name, isolation="shared", models=("chat", "large"), urls=("http://127.0.0.1:9",)):
        from gateway.contract import ROUTES
        from tenants.actions import servers
        from tenants.discovery import Discovery
        from tenants.models import Server

        server = Server.objects.create(name=name, urls=list(urls), isolation=isolation)
        servers.accept_discovery(server, Discovery("0.32.0", True, dict.fromkeys(models, 8192)), actor=SETUP)
        for model in server.served_models.all():
            servers.clear_routes(model, actor=SETUP, routes=list(ROUTES), reason="test")
        return server

    def request(self, slug="alpha", **terms):
        """A pending tenant."""
        from tenants.actions.requests import request_tenant

        defaults = {"name": slug.title(), "owner": self.owner.email, "sensitivity": "internal"}
        defaults["models"] = [f"chat@{self.server.name}"]
        return request_tenant(actor=self.operator, slug=slug, **defaults | terms)

    def sign(self, tenant):
        """Give the open request every signature that it lacks."""
        from tenants.actions import signing
        from tenants.queries import approvals

        tenant.refresh_from_db()
        request = approvals.open_request(tenant)
        for line in approvals.lines(request):
            if line.signature:
                continue
            if line.partner:
                signing.agree_to_share(request, line.partner, actor=line.partner.owner, reason="agreed")
            elif line.capacity == "owner":
                signing.approve(tenant, actor=request.approver, reason="approved")
            elif line.capacity == "handover":
                signing.approve(tenant, actor=tenant.owner, reason="handed over")
            else:
                signing.confirm_isolation(tenant, actor=self.security, reason="confirmed")
        tenant.refresh_from_db()
        return tenant

    def approved(self, slug="alpha", **terms):
        """A tenant that is provisioning: it waits for the rotation reconciler."""
        return self.sign(self.request(slug, **terms))

    def tenant(self, slug="alpha", **terms):
        """A live tenant. Its salt has a path, but no rotation and nothing in Vault."""
        from tenants.actions import lifecycle
        from tenants.models import Salt

        tenant = self.approved(slug, **terms)
        path = f"salts/{tenant.salt_id}"
        Salt.objects.filter(pk=tenant.salt_id).update(path=path, switched_at=timezone.now(), renewal_reason="")
        lifecycle.begin_verifying(tenant, actor=SETUP)
        lifecycle.clear_tenant(tenant, actor=SETUP, reason="test")
        tenant.live_at = timezone.now()
        tenant.move_to("live")
        return tenant

    def report(self, replica="replica-1", **status):
        """Report as a gateway does, by default that it has applied the newest config."""
        from gateway.contract import Status
        from tenants.rollout.actions import accept_status
        from tenants.rollout.queries import newest_version

        accept_status(Status(replica, **{"applied": newest_version()} | status), actor=self.gateway[0])

    def config(self):
        """The whole config that a gateway would get now."""
        from tenants.rollout.queries import config_at, newest_version

        return config_at(newest_version())

    def browser(self, person):
        """Django's test client, signed in."""
        client = Client()
        client.force_login(person)
        return client

    def api(self, person):
        """DRF's test client with a token of this person, or of the gateways for "gateway"."""
        from rest_framework.test import APIClient

        from tenants.actions.tokens import issue_token

        if person == "gateway":
            secret = self.gateway[1]
        else:
            _, secret = issue_token(person, actor=SETUP, name="test", expires_at=timezone.now() + timedelta(days=1))
        return APIClient(headers={"Authorization": f"Bearer {secret}"})


@pytest.fixture
def cast(db):
    return Cast()


@pytest.fixture
def vault_as(settings, vault_server):
    """Call with "web", "worker" or "gateway" to give this process that role in the real Vault."""

    def take(role):
        settings.VAULT = vault_server.access(role)

    return take


@pytest.fixture
def simulated_vllm():
    from simulator import serve_in_thread

    with serve_in_thread(key="upstream-key", record=True) as server:
        yield server
