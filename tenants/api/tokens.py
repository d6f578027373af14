from typing import Any

import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from tenants.actions import tokens as actions
from tenants.api.credentials import CredentialSerializer, IssueInput, SecretSerializer, issued
from tenants.models import ApiToken, Person
from tenants.queries.tokens import tokens_for
from web.api import UUID_PATTERN, ReasonInput


class TokenInput(IssueInput):
    expires_at = serializers.DateTimeField(
        help_text="Within 90 days for a person or 365 for automation, and no later than the calling token's own expiry."
    )


class TokenFilter(django_filters.FilterSet):
    owner = django_filters.CharFilter("owner__email", lookup_expr="iexact", label="The owner's address", max_length=254)


def issue(request: Any, holder: Person) -> Response:
    require(request.user, actions.can_issue_token, holder)
    return issued(*actions.issue_token(holder, actor=request.user, through=request.auth, **TokenInput.read(request)))


class Tokens(viewsets.ReadOnlyModelViewSet):
    """API tokens. Those without a role see their own alone."""

    request: Any
    queryset = ApiToken.objects.none()
    serializer_class = CredentialSerializer
    filterset_class = TokenFilter
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[ApiToken]:
        return tokens_for(self.request.user)

    @extend_schema(request=TokenInput, responses={201: SecretSerializer})
    def create(self, request: Any) -> Response:
        """Issue a token for yourself. It cannot outlive the token that asks."""
        return issue(request, request.user)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def revoke(self, request: Any, pk: str) -> Response:
        """Stop a token at once."""
        token = self.get_object()
        require(request.user, actions.can_revoke_token, token)
        actions.revoke_token(token, actor=request.user, **ReasonInput.read(request))
        return Response(self.get_serializer(token).data)
