from typing import Any

from rest_framework import serializers

from rotation.models import Comparison, Finding
from rotation.operations.rotations import CompareWithVault, Remedy
from rotation.queries import findings as queries
from tenants.authentication import SeesAll
from web.views import api_list, api_view


class VaultComparisonSerializer(serializers.ModelSerializer):
    class Meta:
        model = Comparison
        fields = ("finished_at", "due_at", "paths", "error")


class VaultFindingSerializer(serializers.ModelSerializer):
    tenants = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Finding
        fields = ("id", "kind", "path", "tenants", "noticed_at", "condemned", "resolved_at", "resolution")


@api_view(VaultComparisonSerializer, SeesAll, post=CompareWithVault.as_api_method(VaultComparisonSerializer, 202))
def comparison(request: Any) -> Any:
    """How the last comparison of the register with Vault went."""
    return Comparison.latest()


@api_list(VaultFindingSerializer, SeesAll)
def findings(request: Any) -> Any:
    """Where Vault differed from the register, newest first."""
    return queries.findings()


remedy = Remedy.as_api_view(None, 204)
