"""The models that anyone may ask for, and how a tenant calls its own."""

from dataclasses import dataclass

from django.db.models import QuerySet

from tenants.models import Isolation, ServedModel, Tenant
from tenants.models.servers import AVAILABLE
from tenants.rollout.queries import gateway_url
from tenants.snippets import Snippet, snippets


@dataclass(frozen=True)
class Connection:
    #: For OpenAI's clients. Anthropic's add `/v1` themselves.
    base_url: str
    models: list[str]
    #: The one that the snippets call.
    model: str | None
    snippets: list[Snippet]


def catalogue() -> QuerySet[ServedModel]:
    """A dedicated server's models would tell of its tenant."""
    return ServedModel.objects.filter(AVAILABLE, server__isolation=Isolation.SHARED).select_related("server")


def first_to_try(models: list[ServedModel]) -> ServedModel | None:
    return min(models, key=lambda model: ("chat" not in model.open_routes, not model.open_routes), default=None)


def connection(tenant: Tenant, model_name: str = "") -> Connection:
    url, served = gateway_url(), [model for model in tenant.allowlist.all() if model.open_routes]
    model = first_to_try([model for model in served if model.name == model_name] or served)
    examples = snippets(url, model.name, model.open_routes) if model else []
    return Connection(f"{url}/v1", [model.name for model in served], model.name if model else None, examples)
