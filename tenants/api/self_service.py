from typing import Any

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from tenants.operations.maintainers import NameMaintainer, RemoveMaintainer
from tenants.operations.self_service import ChangeSelfService, SelfServiceFields
from tenants.queries.catalogue import catalogue, connection
from tenants.queries.policy import self_service
from tenants.queries.register import maintainers_for, tenant_for
from web.views import api_list, api_view


def _price(**options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(max_digits=12, decimal_places=6, help_text="For a million tokens.", **options)


class CatalogueEntrySerializer(serializers.Serializer):
    name = serializers.CharField()
    reference = serializers.CharField(help_text="Names it where several servers offer the name.")
    max_tokens = serializers.IntegerField(allow_null=True, help_text="The context length.")
    routes = serializers.ListField(source="open_routes", child=serializers.CharField())
    prompt_price = _price()
    cached_price = _price(source="effective_cached_price")
    completion_price = _price()
    simulated = serializers.BooleanField(source="server.simulated")


class SnippetSerializer(serializers.Serializer):
    client = serializers.CharField()
    hint = serializers.CharField()
    text = serializers.CharField(allow_blank=True, help_text="Empty if the route that the client needs is closed.")


class ConnectionSerializer(serializers.Serializer):
    base_url = serializers.CharField()
    models = serializers.ListField(child=serializers.CharField())
    model = serializers.CharField(allow_null=True, help_text="The one that the snippets call.")
    snippets = SnippetSerializer(many=True)


class MaintainerSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    email = serializers.CharField(source="person.email")
    may_approve = serializers.BooleanField()
    named_at = serializers.DateTimeField()


@api_list(CatalogueEntrySerializer)
def models(request: Any) -> Any:
    """The models on shared servers that a tenant can ask for."""
    return catalogue()


@api_view(SelfServiceFields, put=ChangeSelfService.as_api_method(SelfServiceFields))
def policy(request: Any) -> Any:
    """Whether people may request tenants of their own, and the default limits."""
    return self_service()


@api_view(ConnectionSerializer, parameters=[OpenApiParameter("model")])
def connect(request: Any, slug: str) -> Any:
    """The gateway's address, and snippets that call one of the tenant's models."""
    return connection(tenant_for(request.user, slug), request.query_params.get("model", ""))


@api_list(MaintainerSerializer, post=NameMaintainer.as_api_method(MaintainerSerializer, 201))
def maintainers(request: Any, slug: str) -> Any:
    """Those who handle the tenant's keys and ask for changes, beside its owner."""
    return maintainers_for(request.user).filter(tenant=tenant_for(request.user, slug))


remove_maintainer = RemoveMaintainer.as_api_view(None, 204)
