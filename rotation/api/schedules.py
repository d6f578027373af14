import uuid
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from audit.actors import require
from rotation.actions import schedules as actions
from rotation.api.fields import TenantSlug
from rotation.api.rotations import DueRunSerializer
from rotation.models import Freeze, Schedule
from rotation.models.schedules import WEEKDAYS
from rotation.queries import schedules as queries
from rotation.queries.outlook import outlook_of
from tenants.authentication import SeesAll
from tenants.permissions import can_secure
from tenants.queries.register import tenant_for
from web.api import Input, ReasonInput


class TimingFields(serializers.Serializer):
    every_days = serializers.IntegerField(required=False, allow_null=True, help_text="Give this or `cron`.")
    cron = serializers.CharField(required=False, allow_blank=True, max_length=100)
    time_zone = serializers.CharField(required=False, max_length=64, help_text="An IANA name. The default is UTC.")
    window_days = serializers.ListField(child=serializers.ChoiceField(WEEKDAYS), required=False, max_length=7)
    window_start = serializers.TimeField(required=False, allow_null=True, input_formats=["%H:%M", "%H:%M:00"])
    window_end = serializers.TimeField(required=False, allow_null=True, input_formats=["%H:%M", "%H:%M:00"])
    max_age_days = serializers.IntegerField(required=False, allow_null=True)


class PreviewInput(Input, TimingFields):
    pass


class ScheduleInput(ReasonInput, TimingFields):
    pass


class ScheduleSerializer(TimingFields):
    level = serializers.ChoiceField(["sensitivity", "tenant", "group"])
    name = serializers.CharField()
    set_at = serializers.DateTimeField(allow_null=True, help_text="Null for a built-in default.")


class DefaultsSerializer(serializers.Serializer):
    defaults = ScheduleSerializer(many=True)


class PreviewSerializer(serializers.Serializer):
    runs = DueRunSerializer(many=True)


class FreezeFields(serializers.Serializer):
    name = serializers.CharField(max_length=100)
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField()
    tenant = TenantSlug(required=False, allow_null=True, help_text="Without one it covers everyone.")


class FreezeInput(ReasonInput, FreezeFields):
    pass


class FreezeSerializer(FreezeFields):
    id = serializers.UUIDField()


class OneOffInput(ReasonInput):
    at = serializers.DateTimeField()


class OneOffSerializer(OneOffInput):
    id = serializers.UUIDField()
    owner = serializers.CharField(allow_null=True)


class PostponeInput(ReasonInput):
    until = serializers.DateTimeField()


class OutlookSerializer(serializers.Serializer):
    schedule = ScheduleSerializer()
    max_age_days = serializers.IntegerField()
    in_use_since = serializers.DateTimeField(allow_null=True)
    deadline = serializers.DateTimeField(source="plan.deadline", allow_null=True)
    postponed_to = serializers.DateTimeField(source="plan.postponed_to", allow_null=True)
    overdue = serializers.BooleanField(source="plan.is_overdue", default=False)
    runs = DueRunSerializer(many=True)
    one_offs = OneOffSerializer(many=True)
    freezes = FreezeSerializer(many=True)


class Defaults(views.APIView):
    """The schedule of each sensitivity."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=DefaultsSerializer)
    def get(self, request: Any) -> Response:
        return Response(DefaultsSerializer({"defaults": queries.defaults().values()}).data)


class Overrides(generics.ListAPIView):
    """The schedules of single tenants and groups, the last set first."""

    permission_classes = (SeesAll,)
    queryset = queries.overrides()
    serializer_class = ScheduleSerializer


class SetSchedule(views.APIView):
    """Replace the whole schedule of a `sensitivity`, `tenant` or `group`."""

    @extend_schema(request=ScheduleInput, responses=ScheduleSerializer)
    def put(self, request: Any, level: str, name: str) -> Response:
        target = _target(request, level, name)
        saved = actions.set_schedule(target, actor=request.user, **ScheduleInput.read(request))
        return Response(ScheduleSerializer(saved).data)


class PreviewSchedule(views.APIView):
    """The next five runs of a schedule, or why it would be refused. Nothing is saved."""

    @extend_schema(request=PreviewInput, responses=PreviewSerializer)
    def post(self, request: Any, level: str, name: str) -> Response:
        runs = actions.preview(_target(request, level, name), **PreviewInput.read(request))
        return Response(PreviewSerializer({"runs": runs}).data)


class RemoveSchedule(views.APIView):
    """Go back to the next wider schedule, or for a sensitivity to the built-in one."""

    @extend_schema(request=ReasonInput, responses={204: None})
    def post(self, request: Any, level: str, name: str) -> Response:
        actions.remove_schedule(_target(request, level, name), actor=request.user, **ReasonInput.read(request))
        return Response(status=204)


class Freezes(generics.ListAPIView):
    """Change freezes that have not ended."""

    request: Any
    queryset = Freeze.objects.none()
    serializer_class = FreezeSerializer

    def get_queryset(self) -> QuerySet[Freeze]:
        return queries.freezes_for(self.request.user)

    @extend_schema(request=FreezeInput, responses={201: FreezeSerializer})
    def post(self, request: Any) -> Response:
        """Hold routine rotations back for a time."""
        require(request.user, can_secure)
        freeze = actions.add_freeze(actor=request.user, **FreezeInput.read(request))
        return Response(FreezeSerializer(freeze).data, status=201)


class LiftFreeze(views.APIView):
    """End a change freeze now."""

    @extend_schema(request=ReasonInput, responses={204: None})
    def post(self, request: Any, pk: uuid.UUID) -> Response:
        require(request.user, can_secure)
        freeze = get_object_or_404(queries.current_freezes(), pk=pk)
        actions.lift_freeze(freeze, actor=request.user, **ReasonInput.read(request))
        return Response(status=204)


class TenantPlan(views.APIView):
    """The schedule that governs a tenant, the age of its salt, and its next runs."""

    @extend_schema(responses=OutlookSerializer)
    def get(self, request: Any, slug: str) -> Response:
        return Response(OutlookSerializer(outlook_of(tenant_for(request.user, slug))).data)


class Postpone(views.APIView):
    """Move the next scheduled rotation later, within the salt's maximum age."""

    @extend_schema(request=PostponeInput, responses=OutlookSerializer)
    def post(self, request: Any, slug: str) -> Response:
        tenant = tenant_for(request.user, slug)
        actions.postpone(tenant, actor=request.user, **PostponeInput.read(request))
        return Response(OutlookSerializer(outlook_of(tenant)).data)


class AddOneOff(views.APIView):
    """Plan one more rotation, on a chosen date."""

    @extend_schema(request=OneOffInput, responses={201: OneOffSerializer})
    def post(self, request: Any, slug: str) -> Response:
        one_off = actions.add_one_off(tenant_for(request.user, slug), actor=request.user, **OneOffInput.read(request))
        return Response(OneOffSerializer(one_off).data, status=201)


class CancelOneOff(views.APIView):
    """Take back a one-off rotation that has not begun."""

    @extend_schema(request=ReasonInput, responses={204: None})
    def post(self, request: Any, pk: uuid.UUID) -> Response:
        one_off = get_object_or_404(queries.one_offs_for(request.user), pk=pk)
        actions.cancel_one_off(one_off, actor=request.user, **ReasonInput.read(request))
        return Response(status=204)


def _target(request: Any, level: str, name: str) -> Schedule:
    """Permission comes first, or a 404 would tell an owner which tenants exist."""
    require(request.user, can_secure)
    return queries.schedule_at(level, name)


urlpatterns = [
    path("schedules/defaults/", Defaults.as_view(), name="schedule-defaults"),
    path("schedules/overrides/", Overrides.as_view(), name="schedule-overrides"),
    path("schedules/<slug:level>/<slug:name>/", SetSchedule.as_view(), name="schedule"),
    path("schedules/<slug:level>/<slug:name>/preview/", PreviewSchedule.as_view(), name="schedule-preview"),
    path("schedules/<slug:level>/<slug:name>/remove/", RemoveSchedule.as_view(), name="schedule-remove"),
    path("freezes/", Freezes.as_view(), name="freeze-list"),
    path("freezes/<uuid:pk>/lift/", LiftFreeze.as_view(), name="freeze-lift"),
    path("tenants/<slug:slug>/rotation-plan/", TenantPlan.as_view(), name="rotation-plan"),
    path("tenants/<slug:slug>/rotation-plan/postpone/", Postpone.as_view(), name="rotation-postpone"),
    path("tenants/<slug:slug>/rotation-plan/one-offs/", AddOneOff.as_view(), name="one-off-add"),
    path("one-offs/<uuid:pk>/cancel/", CancelOneOff.as_view(), name="one-off-cancel"),
]
