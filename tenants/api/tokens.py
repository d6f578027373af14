import django_filters

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.models import ApiToken
from tenants.operations.tokens import IssueToken, RevokeToken
from tenants.queries.tokens import tokens_for
from web.views import ResourceViewSet


class TokenFilter(django_filters.FilterSet):
    owner = django_filters.CharFilter("owner__email", lookup_expr="iexact", label="The owner's address", max_length=254)


class Tokens(ResourceViewSet):
    """API tokens. Those without a role see their own alone."""

    queryset = ApiToken.objects.none()
    visible_to = tokens_for
    serializer_class = CredentialSerializer
    filterset_class = TokenFilter

    create = IssueToken.as_api_method(SecretSerializer, 201)
    revoke = RevokeToken.as_api_action("revoke", CredentialSerializer)
