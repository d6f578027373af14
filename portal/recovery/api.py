from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from portal.recovery import queries
from portal.recovery.operations import Reconcile
from tenants.authentication import SeesAll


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


class Restore(views.APIView):
    """Whether a restored database has frozen config, and what reconciling it would do."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=RestoreSerializer)
    def get(self, request: Any) -> Response:
        plan = queries.current_plan()
        withdrawn = queries.already_withdrawn(plan).values_list("number", flat=True) if plan else []
        return Response(RestoreSerializer({"frozen": bool(plan), "plan": plan, "already_withdrawn": withdrawn}).data)


class Reconciliations(generics.ListAPIView):
    """Earlier recoveries, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.reconciliations()
    serializer_class = ReconciliationSerializer


urlpatterns = [
    path("restore/", Restore.as_view(), name="restore"),
    path("restore/reconcile/", Reconcile.as_api_view(ReconciliationSerializer, 201), name="restore-reconcile"),
    path("restore/reconciliations/", Reconciliations.as_view(), name="restore-reconciliations"),
]
