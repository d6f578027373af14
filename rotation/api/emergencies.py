from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from rotation.actions import emergencies as actions
from rotation.api.fields import Named, TenantSlug
from rotation.forms import REVIEW_LENGTH
from rotation.models import Emergency
from rotation.queries import rotations as queries
from tenants.authentication import SeesAll
from tenants.models import Server
from tenants.permissions import can_secure
from web.api import UUID_PATTERN, Input, ReasonInput


class EmergencyInput(ReasonInput):
    tenant = TenantSlug(required=False)
    server = Named(slug_field="name", queryset=Server.objects.all(), required=False)
    revoke_keys = serializers.BooleanField(default=False)
    confirmation = serializers.CharField(max_length=100, help_text="The tenant, the server, or `everyone` for neither.")


class EmergencyReviewInput(Input):
    review = serializers.CharField(max_length=REVIEW_LENGTH)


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


class Emergencies(viewsets.ReadOnlyModelViewSet):
    """Emergency rotations and their reviews, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.emergencies()
    lookup_value_regex = UUID_PATTERN

    def get_serializer_class(self) -> type[EmergencySerializer]:
        return EmergencySerializer if self.action == "list" else EmergencyDetailSerializer

    @extend_schema(request=EmergencyInput, responses={201: EmergencyDetailSerializer})
    def create(self, request: Any) -> Response:
        """Replace at once the salts of a tenant, of all on a server, or of everyone. No window or freeze holds."""
        require(request.user, can_secure)
        asked = EmergencyInput.read(request)
        actions.confirm(asked.pop("confirmation"), asked.get("tenant"), asked.get("server"))
        return Response(self.get_serializer(actions.declare(actor=request.user, **asked)).data, status=201)

    @extend_schema(request=EmergencyReviewInput)
    @action(["post"], detail=True)
    def review(self, request: Any, pk: str) -> Response:
        """Sign the review, once the new salts are live."""
        emergency = self.get_object()
        actions.sign_review(emergency, actor=request.user, **EmergencyReviewInput.read(request))
        return Response(self.get_serializer(emergency).data)


router = routers.SimpleRouter()
router.register("emergencies", Emergencies)
urlpatterns = router.urls
