from typing import Any, get_args

from django.conf import settings
from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.response import Response

from usage.months import Month
from usage.statements import ChargebackStatement, Kind, as_csv, statement_for
from web.api import Input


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


class MonthlyStatement(views.APIView):
    @extend_schema(parameters=[StatementQuery], responses=UsageStatementSerializer)
    def get(self, request: Any) -> Response:
        """A month's charges by cost centre and tenant."""
        return Response(UsageStatementSerializer(_asked(request)).data)


class MonthlyStatementCsv(views.APIView):
    @extend_schema(parameters=[StatementQuery], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Any) -> StreamingHttpResponse:
        """The statement's lines, for a spreadsheet."""
        return as_csv(_asked(request))


def _asked(request: Any) -> ChargebackStatement:
    query = StatementQuery.validated(request.query_params)
    return statement_for(request.user, Month.named(query.pop("month", None)), **query)


urlpatterns = [
    path("statement/", MonthlyStatement.as_view(), name="usage-statement"),
    path("statement/csv/", MonthlyStatementCsv.as_view(), name="usage-statement-csv"),
]
