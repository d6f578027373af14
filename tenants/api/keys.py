from typing import Any

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema_field
from rest_framework import generics, mixins, routers, serializers, viewsets

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.api.serializers import RolloutSerializer, WithFleet
from tenants.models import Key
from tenants.operations.keys import IssueKey, ReplaceKey, RevokeKey
from tenants.operations.terms import LimitFields
from tenants.queries.register import keys_for, tenant_for, with_standing
from web.api import UUID_PATTERN
from web.views import ScopedToViewer


class KeySerializer(WithFleet, CredentialSerializer, LimitFields):
    tenant = serializers.CharField()
    models = serializers.ListField(source="only_models", child=serializers.CharField())
    needs_replacing = serializers.BooleanField()
    has_no_models = serializers.BooleanField(help_text="None of the models that it may use is left.")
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
        return with_standing(keys_for(self.request.user)).filter(
            tenant=tenant_for(self.request.user, self.kwargs["slug"])
        )

    post = IssueKey.as_api_method(SecretSerializer, 201)


class Keys(ScopedToViewer, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """One key. `rollout` shows which replicas have its latest state."""

    queryset = Key.objects.none()
    visible_to = keys_for
    serializer_class = KeySerializer
    lookup_value_regex = UUID_PATTERN

    revoke = RevokeKey.as_api_action("revoke", KeySerializer)
    replace = ReplaceKey.as_api_action("replace", SecretSerializer, 201)


router = routers.SimpleRouter()
router.register("keys", Keys)
urlpatterns = [path("tenants/<slug:slug>/keys/", TenantKeys.as_view(), name="tenant-keys"), *router.urls]
