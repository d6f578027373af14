from rest_framework import serializers

from rotation.models import Emergency
from rotation.operations.rotations import DeclareEmergency, ReviewEmergency
from rotation.queries import rotations as queries
from tenants.authentication import SeesAll
from web.views import ResourceViewSet


class EmergencySerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    server = serializers.CharField(allow_null=True)

    class Meta:
        model = Emergency
        fields: tuple[str, ...] = (
            *("id", "scope", "tenant", "server", "reason", "keys_revoked", "declared_by", "declared_at"),
            *("review", "reviewed_by", "reviewed_at"),
        )


class EmergencyDetailSerializer(EmergencySerializer):
    progress = serializers.SerializerMethodField(help_text="How many `salts` there are, and how many are `waiting`.")

    class Meta(EmergencySerializer.Meta):
        fields = (*EmergencySerializer.Meta.fields, "progress")

    def get_progress(self, emergency: Emergency) -> dict[str, int]:
        return queries.progress_of(emergency)


class Emergencies(ResourceViewSet):
    """Emergency rotations and their reviews, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.emergencies()
    serializer_class, detail_serializer_class = EmergencySerializer, EmergencyDetailSerializer

    create = DeclareEmergency.as_api_method(EmergencyDetailSerializer, 201)
    review = ReviewEmergency.as_api_action("review", EmergencyDetailSerializer)
