from typing import Any

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from tenants.models import Maintainer, ServedModel
from tenants.operations.maintainers import NameMaintainer, RemoveMaintainer
from tenants.operations.self_service import ChangeSelfService, SelfServiceFields
from tenants.queries.catalogue import catalogue, connection
from tenants.queries.policy import self_service
from tenants.queries.register import maintainers_for, tenant_for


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


class Catalogue(generics.ListAPIView):
    """The models on shared servers that a tenant can ask for."""

    queryset = ServedModel.objects.none()
    serializer_class = CatalogueEntrySerializer

    def get_queryset(self) -> QuerySet[ServedModel]:
        return catalogue()


class SelfService(views.APIView):
    """Whether people may request tenants of their own, and the default limits."""

    @extend_schema(responses=SelfServiceFields)
    def get(self, request: Any) -> Response:
        return Response(SelfServiceFields(self_service()).data)

    put = ChangeSelfService.as_api_method(SelfServiceFields)


class Connect(views.APIView):
    """The gateway's address, and snippets that call one of the tenant's models."""

    @extend_schema(responses=ConnectionSerializer, parameters=[OpenApiParameter("model")])
    def get(self, request: Any, slug: str) -> Response:
        found = connection(tenant_for(request.user, slug), request.query_params.get("model", ""))
        return Response(ConnectionSerializer(found).data)


class Maintainers(generics.ListAPIView):
    """Those who handle the tenant's keys and ask for changes, beside its owner."""

    request: Any
    queryset = Maintainer.objects.none()
    serializer_class = MaintainerSerializer

    def get_queryset(self) -> QuerySet[Maintainer]:
        return maintainers_for(self.request.user).filter(tenant=tenant_for(self.request.user, self.kwargs["slug"]))

    post = NameMaintainer.as_api_method(MaintainerSerializer, 201)


urlpatterns = [
    path("catalogue/", Catalogue.as_view(), name="catalogue"),
    path("self-service/", SelfService.as_view(), name="self-service"),
    path("tenants/<slug:slug>/connect/", Connect.as_view(), name="tenant-connect"),
    path("tenants/<slug:slug>/maintainers/", Maintainers.as_view(), name="tenant-maintainers"),
    path("maintainers/<uuid:pk>/remove/", RemoveMaintainer.as_api_view(None, 204), name="maintainer-remove"),
]
