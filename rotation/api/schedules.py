from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from rotation.api.rotations import DueRunSerializer
from rotation.models import Freeze
from rotation.operations import schedules as operations
from rotation.operations.schedules import FreezeFields, OneOffInput, TimingFields
from rotation.queries import schedules as queries
from rotation.queries.freezes import made_overdue_by
from rotation.queries.outlook import outlook_of
from tenants.authentication import SeesAll
from tenants.queries.register import tenant_for
from web.views import ScopedToViewer


class ScheduleSerializer(TimingFields):
    level = serializers.ChoiceField(["sensitivity", "tenant", "group"])
    name = serializers.CharField()
    set_at = serializers.DateTimeField(allow_null=True, help_text="Null for a built-in default.")


class DefaultsSerializer(serializers.Serializer):
    defaults = ScheduleSerializer(many=True)


class PreviewSerializer(serializers.Serializer):
    runs = DueRunSerializer(many=True)


class FreezeSerializer(FreezeFields):
    id = serializers.UUIDField()


class NewFreezeSerializer(FreezeSerializer):
    makes_overdue = serializers.SerializerMethodField(help_text="Tenants whose salt it holds past the maximum age.")

    def get_makes_overdue(self, freeze: Freeze) -> list[str]:
        return list(made_overdue_by(freeze).values_list("slug", flat=True))


class OneOffSerializer(OneOffInput):
    id = serializers.UUIDField()
    owner = serializers.CharField(allow_null=True)


class OutlookSerializer(serializers.Serializer):
    schedule = ScheduleSerializer()
    max_age_days = serializers.IntegerField()
    in_use_since = serializers.DateTimeField(allow_null=True)
    deadline = serializers.DateTimeField(source="plan.deadline", allow_null=True)
    postponed_to = serializers.DateTimeField(source="plan.postponed_to", allow_null=True)
    overdue = serializers.BooleanField(source="plan.is_overdue", default=False)
    will_be_overdue = serializers.BooleanField(source="plan.will_be_overdue", default=False)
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


class OneSchedule(views.APIView):
    put = operations.SetSchedule.as_api_method(ScheduleSerializer)


class Freezes(ScopedToViewer, generics.ListAPIView):
    """Change freezes that have not ended."""

    queryset = Freeze.objects.none()
    visible_to = queries.freezes_for
    serializer_class = FreezeSerializer

    post = operations.AddFreeze.as_api_method(NewFreezeSerializer, 201)


class TenantPlan(views.APIView):
    """The schedule that governs a tenant, the age of its salt, and its next runs."""

    @extend_schema(responses=OutlookSerializer)
    def get(self, request: Any, slug: str) -> Response:
        return Response(OutlookSerializer(outlook_of(tenant_for(request.user, slug))).data)


urlpatterns = [
    path("schedules/defaults/", Defaults.as_view(), name="schedule-defaults"),
    path("schedules/overrides/", Overrides.as_view(), name="schedule-overrides"),
    path("schedules/<slug:level>/<slug:name>/", OneSchedule.as_view(), name="schedule"),
    path(
        "schedules/<slug:level>/<slug:name>/preview/",
        operations.PreviewSchedule.as_api_view(PreviewSerializer),
        name="schedule-preview",
    ),
    path(
        "schedules/<slug:level>/<slug:name>/remove/",
        operations.RemoveSchedule.as_api_view(None, 204),
        name="schedule-remove",
    ),
    path("freezes/", Freezes.as_view(), name="freeze-list"),
    path("freezes/<uuid:pk>/lift/", operations.LiftFreeze.as_api_view(None, 204), name="freeze-lift"),
    path("tenants/<slug:slug>/rotation-plan/", TenantPlan.as_view(), name="rotation-plan"),
    path(
        "tenants/<slug:slug>/rotation-plan/postpone/",
        operations.Postpone.as_api_view(OutlookSerializer),
        name="rotation-postpone",
    ),
    path(
        "tenants/<slug:slug>/rotation-plan/one-offs/",
        operations.AddOneOff.as_api_view(OneOffSerializer, 201),
        name="one-off-add",
    ),
    path("one-offs/<uuid:pk>/cancel/", operations.CancelOneOff.as_api_view(None, 204), name="one-off-cancel"),
]
