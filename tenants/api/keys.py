from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import mixins, serializers, viewsets

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.api.serializers import RolloutSerializer, WithFleet
from tenants.models import Key
from tenants.operations.keys import IssueKey, ReplaceKey, RevokeKey
from tenants.operations.terms import LimitFields
from tenants.queries.register import keys_for, tenant_for, with_standing
from web.api import UUID_PATTERN
from web.views import ScopedToViewer, api_list


class KeySerializer(WithFleet, CredentialSerializer, LimitFields):
    tenant = serializers.CharField()
    models = serializers.ListField(source="only_models", child=serializers.CharField())
    needs_replacing = serializers.BooleanField()
    has_no_models = serializers.BooleanField(help_text="None of the models that it may use is left.")
    rollout = serializers.SerializerMethodField()

    @extend_schema_field(RolloutSerializer)
    def get_rollout(self, key: Key) -> Any:
        return RolloutSerializer(self.fleet.rollout(key.config_version)).data


@api_list(KeySerializer, post=IssueKey.as_api_method(SecretSerializer, 201))
def of_tenant(request: Any, slug: str) -> Any:
    """A tenant's keys, newest first."""
    return with_standing(keys_for(request.user)).filter(tenant=tenant_for(request.user, slug))


class Keys(ScopedToViewer, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """One key. `rollout` shows which replicas have its latest state."""

    queryset = Key.objects.none()
    visible_to = keys_for
    serializer_class = KeySerializer
    lookup_value_regex = UUID_PATTERN

    revoke = RevokeKey.as_api_action("revoke", KeySerializer)
    replace = ReplaceKey.as_api_action("replace", SecretSerializer, 201)
