from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from evidence import queries
from evidence.models import Kind, Statement
from evidence.operations import SignStatement, WithdrawStatement
from tenants.authentication import SeesAll
from web.views import ResourceViewSet

STANDING = ["stated", "expiring", "expired"]


class SignedStatementSerializer(serializers.ModelSerializer):
    server = serializers.CharField(allow_null=True)
    signer = serializers.CharField()
    state = serializers.ChoiceField([*STANDING, *Statement.Ending.values])
    doubt = serializers.CharField(allow_blank=True, help_text="What has changed since the signing.")

    class Meta:
        model = Statement
        fields = (
            *("id", "kind", "server", "vllm_version", "wording", "note", "signer", "signed_at", "expires_at"),
            *("state", "doubt", "ended_at", "ended_by", "end_reason"),
        )


class RequirementSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Kind.choices)
    server = serializers.CharField(allow_null=True)
    wording = serializers.CharField()
    state = serializers.ChoiceField([*STANDING, "missing"])
    statement = SignedStatementSerializer(allow_null=True)


class RequirementsSerializer(serializers.Serializer):
    required = RequirementSerializer(many=True)  # type: ignore[assignment]


class StatementFilter(django_filters.FilterSet):
    kind = django_filters.ChoiceFilter(choices=Kind.choices)
    server = django_filters.CharFilter("server__name", max_length=50)


class Statements(ResourceViewSet):
    """What people have stated because software cannot test it, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.statements()
    serializer_class = SignedStatementSerializer
    filterset_class = StatementFilter

    create = SignStatement.as_api_method(SignedStatementSerializer, 201)
    withdraw = WithdrawStatement.as_api_action("withdraw", SignedStatementSerializer)

    @extend_schema(responses=RequirementsSerializer)
    @action(detail=False)
    def required(self, request: Any) -> Response:
        """Every statement that ought to exist, and its state."""
        return Response(RequirementsSerializer({"required": queries.requirements()}).data)
