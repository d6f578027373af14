from typing import Any

from rest_framework import serializers

from rotation.api.rotations import DueRunSerializer
from rotation.models import Freeze
from rotation.operations import schedules as operations
from rotation.operations.schedules import FreezeFields, OneOffInput, TimingFields
from rotation.queries import schedules as queries
from rotation.queries.freezes import made_overdue_by
from rotation.queries.outlook import outlook_of
from tenants.authentication import SeesAll
from tenants.queries.register import tenant_for
from web.views import api_list, api_view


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


@api_view(DefaultsSerializer, SeesAll)
def defaults(request: Any) -> Any:
    """The schedule of each sensitivity."""
    return {"defaults": queries.defaults().values()}


@api_list(ScheduleSerializer, SeesAll)
def overrides(request: Any) -> Any:
    """The schedules of single tenants and groups, the last set first."""
    return queries.overrides()


@api_list(FreezeSerializer, post=operations.AddFreeze.as_api_method(NewFreezeSerializer, 201))
def freezes(request: Any) -> Any:
    """Change freezes that have not ended."""
    return queries.freezes_for(request.user)


@api_view(OutlookSerializer)
def plan(request: Any, slug: str) -> Any:
    """The schedule that governs a tenant, the age of its salt, and its next runs."""
    return outlook_of(tenant_for(request.user, slug))


set_schedule = operations.SetSchedule.as_api_view(ScheduleSerializer, method="put")
preview = operations.PreviewSchedule.as_api_view(PreviewSerializer)
remove = operations.RemoveSchedule.as_api_view(None, 204)
lift_freeze = operations.LiftFreeze.as_api_view(None, 204)
postpone = operations.Postpone.as_api_view(OutlookSerializer)
add_one_off = operations.AddOneOff.as_api_view(OneOffSerializer, 201)
cancel_one_off = operations.CancelOneOff.as_api_view(None, 204)
