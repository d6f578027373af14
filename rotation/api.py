from typing import Any

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import generics, routers, serializers, viewsets
from rest_framework.response import Response

from rotation import actions, queries
from rotation.models import Rotation
from tenants.api.serializers import RolloutSerializer, WithFleet
from tenants.queries.register import tenant_for
from web.api import UUID_PATTERN, ReasonInput


class RotateInput(ReasonInput):
    emergency = serializers.BooleanField(default=False)


class RotationSerializer(WithFleet, serializers.ModelSerializer):
    tenants = serializers.ListField(source="tenants.all", child=serializers.CharField())
    rollout = serializers.SerializerMethodField()

    class Meta:
        model = Rotation
        fields = (
            *("id", "status", "kind", "tenants", "requested_by", "reason", "error", "rollout"),
            *("requested_at", "stored_at", "published_at", "live_at", "closed_at"),
        )

    @extend_schema_field(RolloutSerializer(allow_null=True))
    def get_rollout(self, rotation: Rotation) -> Any:
        rollout = queries.rollout_of(rotation, self.fleet)
        return rollout and RolloutSerializer(rollout).data


class Rotations(viewsets.ReadOnlyModelViewSet):
    """Salt rotations, newest first."""

    request: Any
    queryset = Rotation.objects.none()
    serializer_class = RotationSerializer
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Rotation]:
        return queries.rotations_for(self.request.user)


class TenantRotations(generics.ListAPIView):
    """A tenant's rotations, newest first."""

    request: Any
    queryset = Rotation.objects.none()
    serializer_class = RotationSerializer

    def get_queryset(self) -> QuerySet[Rotation]:
        viewer = self.request.user
        return queries.rotations_for(viewer).filter(tenants=tenant_for(viewer, self.kwargs["slug"]))

    @extend_schema(request=RotateInput, responses={201: RotationSerializer})
    def post(self, request: Any, slug: str) -> Response:
        """Rotate the tenant's salt now, as a security owner."""
        rotation = actions.rotate(tenant_for(request.user, slug), actor=request.user, **RotateInput.read(request))
        return Response(self.get_serializer(rotation).data, status=201)


router = routers.SimpleRouter()
router.register("rotations", Rotations)
urlpatterns = [path("tenants/<slug:slug>/rotations/", TenantRotations.as_view(), name="tenant-rotations"), *router.urls]
