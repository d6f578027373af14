import pkgutil
from importlib import import_module
from types import SimpleNamespace

from django.test import Client
from django.urls import reverse
from rest_framework.test import APIClient

from tests.access import rules
from tests.cast import Cast

MODULES = [import_module(f"{rules.__name__}.{module.name}") for module in pkgutil.iter_modules(rules.__path__)]
RULES = [rule for module in MODULES for rule in module.RULES]

#: Is in every name, address and text of the tenant that `outsider` owns.
SECRET = "zanzibar"


class World(Cast):
    """`alpha` belongs to `owner` and `member`. `other` belongs to `outsider`, and sits on a dedicated server."""

    def __init__(self, vllm):
        super().__init__()
        self.vllm, self._belongings, self._clients = vllm, {}, {}
        self.outsider.email = f"{SECRET}@saltern.test"
        self.outsider.save()
        self._each("equip", self)
        self.add_server(f"{SECRET}-box", "dedicated", [f"{SECRET}-model"])
        self.other = self.furnished(
            SECRET, owner=self.outsider.email, isolation="dedicated", models=[f"{SECRET}-model"], funder=SECRET
        )
        self.alpha = self.furnished("alpha", members=[self.member.email], never_share=[SECRET])
        self.report()
        for role in (*self.ROLES, "gateway"):
            self._clients[role, True] = self.api(role if role == "gateway" else getattr(self, role))
        for role in self.ROLES:
            self._clients[role, False] = self.browser(getattr(self, role))

    def furnished(self, slug, **terms):
        tenant = self.tenant(slug, rpm=100, **terms)
        found = self._each("furnish", self, tenant)
        self._belongings[slug] = SimpleNamespace(
            **{name: thing for part in found for name, thing in (part or {}).items()}
        )
        return tenant

    def of(self, tenant):
        return self._belongings[tenant.slug]

    def call(self, rule, role, tenant, query=None):
        """Use a route as one role, about one tenant."""
        is_api = rule.route.startswith("api:") and rule.route not in {"api:docs"}
        signed_in = self._clients.get((role, is_api))
        if is_api:
            client = signed_in or APIClient()
        else:
            # A copy, so that signing out in one call does not reach the next.
            client = Client(headers={"Authorization": f"Bearer {self.gateway[1]}"} if role == "gateway" else None)
            client.cookies.load({name: c.value for name, c in signed_in.cookies.items()} if signed_in else {})
        body = rule.body(self, tenant) if callable(rule.body) else rule.body
        url = reverse(rule.route, args=rule.args(self, tenant))
        response = getattr(client, rule.method.lower())(url, query or body, **(rule.options or {}))
        content = b"".join(response.streaming_content) if response.streaming else response.content
        return SimpleNamespace(status=response.status_code, location=response.get("Location", ""), content=content)

    def _each(self, hook, *arguments):
        return [getattr(module, hook)(*arguments) for module in MODULES if hasattr(module, hook)]
