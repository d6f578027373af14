from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from audit.actors import require
from rotation.actions import findings as actions
from rotation.models import Comparison, Finding
from rotation.queries import findings as queries
from tenants.authentication import SeesAll
from tenants.permissions import can_secure
from web.api import ReasonInput


class VaultComparisonSerializer(serializers.ModelSerializer):
    class Meta:
        model = Comparison
        fields = ("finished_at", "due_at", "paths", "error")


class VaultFindingSerializer(serializers.ModelSerializer):
    tenants = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Finding
        fields = ("id", "kind", "path", "tenants", "noticed_at", "condemned", "resolved_at", "resolution")


class RemedyInput(ReasonInput):
    findings = serializers.ListField(child=serializers.UUIDField(), min_length=1, max_length=20_000)


class VaultComparison(views.APIView):
    """How the last comparison of the register with Vault went."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=VaultComparisonSerializer)
    def get(self, request: Any) -> Response:
        return Response(VaultComparisonSerializer(Comparison.latest()).data)

    @extend_schema(request=None, responses={202: VaultComparisonSerializer})
    def post(self, request: Any) -> Response:
        """Have the worker compare them now."""
        actions.request_comparison(actor=request.user)
        return Response(VaultComparisonSerializer(Comparison.latest()).data, status=202)


class Findings(generics.ListAPIView):
    """Where Vault differed from the register, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.findings()
    serializer_class = VaultFindingSerializer


class Remedy(views.APIView):
    """Replace missing and overwritten salts in one emergency, and have left-over ones destroyed."""

    @extend_schema(request=RemedyInput, responses={204: None})
    def post(self, request: Any) -> Response:
        require(request.user, can_secure)
        asked = RemedyInput.read(request)
        chosen = list(Finding.objects.filter(pk__in=asked["findings"]))
        if unknown := set(asked["findings"]) - {finding.pk for finding in chosen}:
            raise serializers.ValidationError({"findings": [f"There is no finding {min(unknown)}."]})
        actions.remedy(chosen, actor=request.user, reason=asked["reason"])
        return Response(status=204)


urlpatterns = [
    path("vault/comparison/", VaultComparison.as_view(), name="vault-comparison"),
    path("vault/findings/", Findings.as_view(), name="vault-findings"),
    path("vault/findings/remedy/", Remedy.as_view(), name="vault-remedy"),
]
