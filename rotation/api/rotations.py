from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import generics, routers, serializers, views

from rotation import icalendar
from rotation.filters import RotationFilter, RunFilter
from rotation.models import PlannedRun, Rotation
from rotation.operations.rotations import Rotate, RotateTenants
from rotation.queries import plans
from rotation.queries import rotations as queries
from rotation.timetable import Moved
from tenants.api.serializers import RolloutSerializer, WithFleet
from tenants.queries.register import tenant_for
from web.views import ResourceViewSet, ScopedToViewer


class RotationSerializer(WithFleet, serializers.ModelSerializer):
    tenants = serializers.ListField(source="tenants.all", child=serializers.CharField())
    owner = serializers.CharField(allow_null=True)
    reason = serializers.SerializerMethodField()
    stalled = serializers.BooleanField(source="is_stalled")
    rollout = serializers.SerializerMethodField()

    class Meta:
        model = Rotation
        fields = (
            *("id", "status", "kind", "scheduled", "emergency", "tenants", "owner", "requested_by", "reason"),
            *("error", "stalled", "rollout", "requested_at", "stored_at", "published_at", "live_at", "closed_at"),
        )

    def get_reason(self, rotation: Rotation) -> str:
        return queries.reason_shown(rotation, self.context["request"].user)

    @extend_schema_field(RolloutSerializer(allow_null=True))
    def get_rollout(self, rotation: Rotation) -> Any:
        rollout = queries.rollout_of(rotation, self.fleet)
        return rollout and RolloutSerializer(rollout).data


class StartedRotationsSerializer(serializers.Serializer):
    rotations = RotationSerializer(many=True)


class DueRunSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    one_off = serializers.BooleanField()
    moved = serializers.ChoiceField(list(Moved), allow_blank=True, help_text="Why it is off its schedule, if it is.")


class PlannedRunSerializer(DueRunSerializer):
    tenants = serializers.ListField(source="plan.salt.tenants.all", child=serializers.CharField())
    overdue = serializers.BooleanField(source="is_overdue")


class Rotations(ResourceViewSet):
    """Salt rotations, newest first."""

    queryset = Rotation.objects.none()
    visible_to = queries.rotations_for
    serializer_class = RotationSerializer
    filterset_class = RotationFilter


class TenantRotations(generics.ListAPIView):
    """A tenant's rotations, newest first."""

    request: Any
    queryset = Rotation.objects.none()
    serializer_class = RotationSerializer
    filterset_class = RotationFilter

    def get_queryset(self) -> QuerySet[Rotation]:
        viewer = self.request.user
        return queries.rotations_for(viewer).filter(tenants=tenant_for(viewer, self.kwargs["slug"]))

    post = Rotate.as_api_method(RotationSerializer, 201)


class PlannedRuns(ScopedToViewer, generics.ListAPIView):
    """The next five runs of every salt, or those of the next two months if they are more. Soonest first."""

    queryset = PlannedRun.objects.none()
    visible_to = plans.runs_for
    serializer_class = PlannedRunSerializer
    filterset_class = RunFilter


class CalendarFile(views.APIView):
    """Planned rotations and change freezes as iCalendar."""

    @extend_schema(responses={(200, "text/calendar"): OpenApiTypes.STR})
    def get(self, request: Any) -> StreamingHttpResponse:
        return icalendar.download(request.user)


router = routers.SimpleRouter()
router.register("rotations", Rotations)
urlpatterns = [
    path("tenants/<slug:slug>/rotations/", TenantRotations.as_view(), name="tenant-rotations"),
    path("selection/rotate/", RotateTenants.as_api_view(StartedRotationsSerializer, 201), name="selection-rotate"),
    path("rotations/planned/", PlannedRuns.as_view(), name="rotation-planned"),
    path("rotations/calendar/", CalendarFile.as_view(), name="rotation-calendar"),
    *router.urls,
]
