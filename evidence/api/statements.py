from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from evidence import queries
from evidence.actions.statements import NOTE_LENGTH, USUAL_TERM, sign_statement, withdraw_statement
from evidence.models import Kind, Statement
from evidence.permissions import can_state
from tenants.authentication import SeesAll
from tenants.models import Server
from web.api import UUID_PATTERN, Input, ReasonInput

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


class SignedStatementInput(Input):
    kind = serializers.ChoiceField(Kind.choices)
    server = serializers.SlugRelatedField("name", queryset=Server.objects.all(), required=False, allow_null=True)
    note = serializers.CharField(max_length=NOTE_LENGTH, help_text="What the signer relies on.")
    expires_at = serializers.DateTimeField(required=False, help_text=f"By default in {USUAL_TERM.days} days.")


class StatementFilter(django_filters.FilterSet):
    kind = django_filters.ChoiceFilter(choices=Kind.choices)
    server = django_filters.CharFilter("server__name", max_length=50)


class Statements(viewsets.ReadOnlyModelViewSet):
    """What people have stated because software cannot test it, newest first."""

    permission_classes = (SeesAll,)
    queryset = queries.statements()
    serializer_class = SignedStatementSerializer
    filterset_class = StatementFilter
    lookup_value_regex = UUID_PATTERN

    @extend_schema(request=SignedStatementInput, responses={201: SignedStatementSerializer})
    def create(self, request: Any) -> Response:
        """Sign a statement. If one of that kind stands for the server, this renews it."""
        require(request.user, can_state)
        statement = sign_statement(actor=request.user, **SignedStatementInput.read(request))
        return Response(SignedStatementSerializer(statement).data, status=201)

    @extend_schema(responses=RequirementsSerializer)
    @action(detail=False)
    def required(self, request: Any) -> Response:
        """Every statement that ought to exist, and its state."""
        return Response(RequirementsSerializer({"required": queries.requirements()}).data)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def withdraw(self, request: Any, pk: str) -> Response:
        statement = self.get_object()
        withdraw_statement(statement, actor=request.user, **ReasonInput.read(request))
        return Response(SignedStatementSerializer(statement).data)
