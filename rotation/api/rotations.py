from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from rotation import icalendar
from rotation.filters import RotationFilter, RunFilter
from rotation.models import PlannedRun, Rotation
from rotation.operations.rotations import Rotate, RotateTenants
from rotation.queries import plans
from rotation.queries import rotations as queries
from rotation.timetable import Moved
from tenants.api.serializers import RolloutSerializer, WithFleet
from tenants.queries.register import tenant_for
from web.views import ResourceViewSet, api_list, api_view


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


@api_list(
    RotationSerializer,
    queryset=Rotation.objects.none(),
    filterset_class=RotationFilter,
    post=Rotate.as_api_method(RotationSerializer, 201),
)
def of_tenant(request: Any, slug: str) -> Any:
    """A tenant's rotations, newest first."""
    return queries.rotations_for(request.user).filter(tenants=tenant_for(request.user, slug))


@api_list(PlannedRunSerializer, queryset=PlannedRun.objects.none(), filterset_class=RunFilter)
def planned(request: Any) -> Any:
    """The next five runs of every salt, or those of the next two months if they are more. Soonest first."""
    return plans.runs_for(request.user)


@api_view({(200, "text/calendar"): OpenApiTypes.STR})
def calendar_file(request: Any) -> StreamingHttpResponse:
    """Planned rotations and change freezes as iCalendar."""
    return icalendar.download(request.user)


rotate_selection = RotateTenants.as_api_view(StartedRotationsSerializer, 201)
