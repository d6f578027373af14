from typing import Any

import django_filters
from django.db.models import QuerySet
from rest_framework import viewsets

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.models import ApiToken
from tenants.operations.tokens import IssueToken, RevokeToken
from tenants.queries.tokens import tokens_for
from web.api import UUID_PATTERN


class TokenFilter(django_filters.FilterSet):
    owner = django_filters.CharFilter("owner__email", lookup_expr="iexact", label="The owner's address", max_length=254)


class Tokens(viewsets.ReadOnlyModelViewSet):
    """API tokens. Those without a role see their own alone."""

    request: Any
    queryset = ApiToken.objects.none()
    serializer_class = CredentialSerializer
    filterset_class = TokenFilter
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[ApiToken]:
        return tokens_for(self.request.user)

    create = IssueToken.as_api_method(SecretSerializer, 201)
    revoke = RevokeToken.as_api_action("revoke", CredentialSerializer)
