from rest_framework import serializers

from rotation.filters import KeyDeliveryFilter
from rotation.models import KeyDelivery
from rotation.operations.keys import DeliverKey, RenewDelivery, StopDelivery
from rotation.queries.keys import deliveries_for
from tenants.terms import LIMITS
from web.views import ResourceViewSet


class KeyDeliverySerializer(serializers.ModelSerializer):
    tenant = serializers.CharField()
    path = serializers.CharField(source="vault_path")
    models = serializers.ListField(source="only_models", child=serializers.CharField())
    status = serializers.CharField(help_text="`pending`, `delivered`, `failing`, `revoked` or `stopped`.")

    class Meta:
        model = KeyDelivery
        fields = (
            *("id", "tenant", "name", "path", "every_days", "grace_hours", "models", *LIMITS),
            *("created_by", "status", "key", "due_at", "error"),
        )


class KeyDeliveries(ResourceViewSet):
    """Keys that are delivered to Vault, the next to be replaced first."""

    queryset = KeyDelivery.objects.none()
    visible_to = deliveries_for
    serializer_class = KeyDeliverySerializer
    filterset_class = KeyDeliveryFilter

    replace = RenewDelivery.as_api_action("replace", KeyDeliverySerializer, 202)
    stop = StopDelivery.as_api_action("stop", KeyDeliverySerializer)


deliver = DeliverKey.as_api_view(KeyDeliverySerializer, 201)
