from typing import Any

from django.urls import path
from rest_framework import serializers

from portal.recovery import queries
from portal.recovery.operations import Reconcile
from tenants.authentication import SeesAll
from web.views import api_list, api_view


class WitnessSerializer(serializers.Serializer):
    name = serializers.CharField()
    remembers = serializers.IntegerField(help_text="The last lost change that it knows of.")
    has_told = serializers.BooleanField()
    detail = serializers.CharField()


class RecoveryStepSerializer(serializers.Serializer):
    kind = serializers.CharField()
    subject = serializers.CharField()
    change = serializers.CharField()
    source = serializers.CharField()  # type: ignore[assignment]


class LossSerializer(serializers.Serializer):
    kind = serializers.CharField()
    subject = serializers.CharField()
    remedy = serializers.CharField()


class RecoveryPlanSerializer(serializers.Serializer):
    revision = serializers.CharField()
    noticed_at = serializers.DateTimeField(source="evidence.noticed_at")
    journal_ends_at = serializers.DateTimeField(source="evidence.journal_ends_at", allow_null=True)
    witnesses = WitnessSerializer(source="evidence.witnesses", many=True)
    vault_is_witness = serializers.BooleanField(source="evidence.vault_is_witness")
    awaited = serializers.ListField(source="evidence.awaited", child=serializers.CharField())
    unheard = serializers.ListField(source="evidence.unheard", child=serializers.CharField())
    agreeing = serializers.ListField(source="evidence.agreeing", child=serializers.CharField())
    warnings = serializers.ListField(child=serializers.CharField())
    steps = RecoveryStepSerializer(many=True)
    losses = LossSerializer(many=True)


class RestoreSerializer(serializers.Serializer):
    frozen = serializers.BooleanField()
    plan = RecoveryPlanSerializer(allow_null=True)
    already_withdrawn = serializers.ListField(child=serializers.IntegerField(), help_text="Numbers of change records.")


class ReconciliationSerializer(serializers.Serializer):
    change = serializers.IntegerField(source="pk")
    at = serializers.DateTimeField(source="change.at")
    action = serializers.CharField(source="change.action", help_text="restore.reconciled or restore.dismissed")
    by = serializers.CharField(source="change.actor")
    reason = serializers.CharField(source="change.reason")
    steps = RecoveryStepSerializer(many=True)
    losses = LossSerializer(many=True)
    unheard = serializers.ListField(child=serializers.CharField())


@api_view(RestoreSerializer, SeesAll)
def restore(request: Any) -> Any:
    """Whether a restored database has frozen config, and what reconciling it would do."""
    plan = queries.current_plan()
    withdrawn = queries.already_withdrawn(plan).values_list("number", flat=True) if plan else []
    return {"frozen": bool(plan), "plan": plan, "already_withdrawn": withdrawn}


@api_list(ReconciliationSerializer, SeesAll)
def reconciliations(request: Any) -> Any:
    """Earlier recoveries, newest first."""
    return queries.reconciliations()


urlpatterns = [
    path("restore/", restore, name="restore"),
    path("restore/reconcile/", Reconcile.as_api_view(ReconciliationSerializer, 201), name="restore-reconcile"),
    path("restore/reconciliations/", reconciliations, name="restore-reconciliations"),
]
