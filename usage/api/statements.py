from typing import Any, get_args

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from usage.months import Month
from usage.statements import ChargebackStatement, Kind, as_csv, statement_for
from web.api import Input
from web.views import api_view


class StatementQuery(Input):
    month = serializers.CharField(required=False, help_text="YYYY-MM, in UTC. By default this month.")
    fixed_costs = serializers.BooleanField(default=False, help_text="Add servers' monthly costs. Not for owners.")
    by_key = serializers.BooleanField(default=False, help_text="Split each line among the tenant's keys.")


class StatementLineSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(get_args(Kind))
    funder = serializers.CharField(allow_blank=True)
    tenant = serializers.CharField(allow_blank=True)
    name = serializers.CharField(allow_blank=True)
    server = serializers.CharField()
    key = serializers.UUIDField(allow_null=True)
    key_name = serializers.CharField(allow_blank=True)
    requests = serializers.IntegerField(allow_null=True)
    estimated_requests = serializers.IntegerField(allow_null=True)
    prompt_tokens = serializers.IntegerField(allow_null=True)
    cached_tokens = serializers.IntegerField(allow_null=True)
    completion_tokens = serializers.IntegerField(allow_null=True)
    token_share = serializers.FloatField(allow_null=True)
    cost = serializers.DecimalField(38, 12, allow_null=True, help_text="Before rounding to the cent.")
    amount = serializers.DecimalField(28, 2)


class UsageStatementSerializer(serializers.Serializer):
    month = serializers.CharField()
    fixed_costs = serializers.BooleanField()
    by_key = serializers.BooleanField()
    total = serializers.DecimalField(28, 2)
    by_funder = serializers.DictField(child=serializers.DecimalField(28, 2))
    lines = StatementLineSerializer(many=True)
    currency = serializers.SerializerMethodField(help_text="Empty if the installation has set none.")

    def get_currency(self, statement: ChargebackStatement) -> str:
        return settings.CURRENCY


@api_view(UsageStatementSerializer, parameters=[StatementQuery])
def statement(request: Any) -> ChargebackStatement:
    """A month's charges by cost centre and tenant."""
    return _asked(request)


@api_view({(200, "text/csv"): OpenApiTypes.STR}, parameters=[StatementQuery])
def statement_csv(request: Any) -> StreamingHttpResponse:
    """The statement's lines, for a spreadsheet."""
    return as_csv(_asked(request))


def _asked(request: Any) -> ChargebackStatement:
    query = StatementQuery.validated(request.query_params)
    return statement_for(request.user, Month.named(query.pop("month", None)), **query)
