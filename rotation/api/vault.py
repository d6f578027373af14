from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from rotation.models import Comparison, Finding
from rotation.operations.rotations import CompareWithVault, Remedy
from rotation.queries import findings as queries
from tenants.authentication import SeesAll


class VaultComparisonSerializer(serializers.ModelSerializer):
    class Meta:
        model = Comparison
        fields = ("finished_at", "due_at", "paths", "error")


class VaultFindingSerializer(serializers.ModelSerializer):
    tenants = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Finding
        fields = ("id", "kind", "path", "tenants", "noticed_at", "condemned", "resolved_at", "resolution")


class VaultComparison(views.APIView):
    """How the last comparison of the register with Vault went."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=VaultComparisonSerializer)
    def get(self, request: Any) -> Response:
        return Response(VaultComparisonSerializer(Comparison.latest()).data)

    post = CompareWithVault.as_api_method(VaultComparisonSerializer, 202)


class Findings(generics.ListAPIView):
    """Where Vault differed from the register, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.findings()
    serializer_class = VaultFindingSerializer


urlpatterns = [
    path("vault/comparison/", VaultComparison.as_view(), name="vault-comparison"),
    path("vault/findings/", Findings.as_view(), name="vault-findings"),
    path("vault/findings/remedy/", Remedy.as_api_view(None, 204), name="vault-remedy"),
]
