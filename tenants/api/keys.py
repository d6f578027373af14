from typing import Any

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import generics, mixins, routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from tenants.actions import keys as actions
from tenants.api.credentials import CredentialSerializer, IssueInput, ReplaceInput, SecretSerializer, issued
from tenants.api.serializers import LimitFields, RolloutSerializer, WithFleet
from tenants.models import Key
from tenants.queries.register import keys_for, tenant_for
from web.api import UUID_PATTERN, ReasonInput


class KeyInput(IssueInput, LimitFields):
    models = serializers.ListField(child=serializers.CharField(max_length=200), max_length=200, required=False)


class KeySerializer(WithFleet, CredentialSerializer, LimitFields):
    tenant = serializers.CharField()
    models = serializers.ListField(source="only_models", child=serializers.CharField())
    needs_replacing = serializers.BooleanField()
    rollout = serializers.SerializerMethodField()

    @extend_schema_field(RolloutSerializer)
    def get_rollout(self, key: Key) -> Any:
        return RolloutSerializer(self.fleet.rollout(key.config_version)).data


class TenantKeys(generics.ListAPIView):
    """A tenant's keys, newest first."""

    request: Any
    queryset = Key.objects.none()
    serializer_class = KeySerializer

    def get_queryset(self) -> QuerySet[Key]:
        return keys_for(self.request.user).filter(tenant=tenant_for(self.request.user, self.kwargs["slug"]))

    @extend_schema(request=KeyInput, responses={201: SecretSerializer})
    def post(self, request: Any, slug: str) -> Response:
        """Issue a key, as the tenant's owner."""
        return issued(*actions.issue_key(tenant_for(request.user, slug), actor=request.user, **KeyInput.read(request)))


class Keys(mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """One key. `rollout` shows which replicas have its latest state."""

    request: Any
    queryset = Key.objects.none()
    serializer_class = KeySerializer
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Key]:
        return keys_for(self.request.user)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def revoke(self, request: Any, pk: str) -> Response:
        """Stop a key for good."""
        actions.revoke_key(self.get_object(), actor=request.user, **ReasonInput.read(request))
        return self.retrieve(request)

    @extend_schema(request=ReplaceInput, responses={201: SecretSerializer})
    @action(["post"], detail=True)
    def replace(self, request: Any, pk: str) -> Response:
        """Issue a successor. Both work until the grace period ends."""
        return issued(*actions.replace_key(self.get_object(), actor=request.user, **ReplaceInput.read(request)))


router = routers.SimpleRouter()
router.register("keys", Keys)
urlpatterns = [path("tenants/<slug:slug>/keys/", TenantKeys.as_view(), name="tenant-keys"), *router.urls]
