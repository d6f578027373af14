from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import generics, serializers

from gateway.contract import RefusedKeys, UsageBatch
from tenants.models import Tenant
from tenants.models.register import APPROVED
from tenants.queries.register import all_models_for, tenant_for, tenants_for
from tenants.rollout.gateway_api import GatewayView
from usage import ledger, queries
from usage.model_usage import add_usage
from usage.models import AMOUNTS, HourTotal
from usage.months import Month
from usage.revoked_keys import accept_refused_keys
from web.views import api_list, api_view

MONTH = OpenApiParameter("month", str, description="YYYY-MM, in UTC. By default this month.")


class AmountsSerializer(serializers.Serializer):
    requests = serializers.IntegerField()
    estimated_requests = serializers.IntegerField(
        help_text="Those charged an estimate, for want of the server's count."
    )
    prompt_tokens = serializers.IntegerField(help_text="Including the cached ones.")
    cached_tokens = serializers.IntegerField()
    completion_tokens = serializers.IntegerField()
    cost = serializers.DecimalField(38, 12, help_text="Exact, at the prices then in force.")


class KeyUsageSerializer(AmountsSerializer):
    key = serializers.UUIDField()
    key_name = serializers.CharField(allow_null=True)
    server = serializers.CharField()
    model = serializers.CharField()


class UsageSerializer(AmountsSerializer):
    month = serializers.CharField()
    budget = serializers.DecimalField(12, 2, allow_null=True)
    by_key = KeyUsageSerializer(many=True)


class TenantOfModelSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="slug")
    owner = serializers.CharField()
    usage = AmountsSerializer(source="used")


class HourSerializer(serializers.ModelSerializer):
    class Meta:
        model = HourTotal
        fields = ("hour", "key", "server", "model", "prompt_price", "cached_price", "completion_price", *AMOUNTS)


class GatewayUsage(GatewayView):
    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Any) -> HttpResponse:
        """This month's spend by tenant and key account, as `gateway.contract.Spend`."""
        return self.reply(queries.spend_in(Month.now()))

    @extend_schema(request=OpenApiTypes.OBJECT, responses={204: None})
    def post(self, request: Any) -> HttpResponse:
        """Report a `gateway.contract.UsageBatch`. A repeated id is accepted and not counted again."""
        ledger.count_batch(self.read(request, UsageBatch))
        return HttpResponse(status=204)


class GatewayRefusedKeys(GatewayView):
    @extend_schema(request=OpenApiTypes.OBJECT, responses=OpenApiTypes.OBJECT)
    def post(self, request: Any) -> HttpResponse:
        """Report `gateway.contract.RefusedKeys`, and get those that were once valid as `EndedKeys`."""
        return self.reply(accept_refused_keys(self.read(request, RefusedKeys)))


@api_view(UsageSerializer, parameters=[MONTH])
def totals(request: Any, slug: str) -> Any:
    """A month's totals from the ledger, and the same by key and model."""
    tenant, month = tenant_for(request.user, slug), Month.named(request.query_params.get("month"))
    return queries.usage_of(tenant, month) | {"by_key": queries.usage_by_key(tenant, month)}


@api_list(HourSerializer, parameters=[MONTH])
def hours(request: Any, slug: str) -> Any:
    """The ledger's own lines: one for each hour, key, model and price."""
    return queries.hours_of(tenant_for(request.user, slug), Month.named(request.query_params.get("month")))


@extend_schema(parameters=[MONTH])
class ModelUsage(generics.ListAPIView):
    """The tenants that have the model, each with its totals for a month."""

    request: Any
    queryset = Tenant.objects.none()
    serializer_class = TenantOfModelSerializer

    def get_queryset(self) -> QuerySet[Tenant]:
        self.model = get_object_or_404(all_models_for(self.request.user), pk=self.kwargs["pk"])
        return tenants_for(self.request.user).prefetch_related(None).filter(allowlist=self.model, status__in=APPROVED)

    def paginate_queryset(self, queryset: Any) -> Any:
        page = super().paginate_queryset(queryset)
        add_usage(page or [], self.model, Month.named(self.request.query_params.get("month")))
        return page
