"""How tenants and their terms are read and written."""

from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from audit.queries import shown_to
from tenants.models import CacheScope, Isolation, Sensitivity, Status, Tenant
from tenants.queries.checklist import checklist
from tenants.queries.register import sharing_with, terms_of
from tenants.rollout.queries import Fleet
from tenants.terms import Terms, public_name
from web.api import Input, ReasonInput
from web.forms import REASON_LENGTH


def _limit() -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=2_000_000_000, required=False, allow_null=True)


def _text(length: int) -> serializers.CharField:
    return serializers.CharField(max_length=length, required=False, allow_blank=True)


def _texts(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=300), max_length=200, **options)


class LimitFields(serializers.Serializer):
    rpm = _limit()
    tpm = _limit()
    concurrency = _limit()
    budget = serializers.DecimalField(12, 2, min_value=0, required=False, allow_null=True)


class TermsFields(LimitFields):
    name = serializers.CharField(max_length=200)
    owner = serializers.EmailField(max_length=254)
    members = _texts(required=False)
    funder = _text(200)
    data_classes = _texts(required=False)
    sensitivity = serializers.ChoiceField(Sensitivity.values)
    isolation = serializers.ChoiceField(Isolation.values, required=False)
    isolation_reason = _text(1000)
    models = _texts(help_text="Public names. Write name@server where several servers offer a name.")
    latency_objective_ms = _limit()
    cache_scope = serializers.ChoiceField(CacheScope.values, required=False)
    group = _text(50)
    never_share = _texts(required=False, help_text="Hidden from the tenant's own people.")

    def to_representation(self, instance: Terms) -> dict[str, Any]:
        return super().to_representation(shown_to(self.context["request"].user, instance.values()))


class TenantInput(Input, TermsFields):
    slug = serializers.CharField(max_length=50)
    reason = _text(REASON_LENGTH)


class RevisionInput(ReasonInput):
    revision = serializers.IntegerField(required=False, help_text="Refused with 409 unless it is the latest.")


class ChangeInput(RevisionInput, TermsFields):
    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for name, field in fields.items():
            field.required = name == "reason"
        return fields


class TransferInput(RevisionInput):
    owner = serializers.EmailField(max_length=254)


class WithFleet:
    """For a serializer that shows confirmations. A list reads the replicas once, not for each row."""

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet.now()


class RolloutSerializer(serializers.Serializer):
    version = serializers.IntegerField()
    confirmed = serializers.BooleanField()
    confirmed_by = serializers.ListField(child=serializers.CharField())
    waiting_for = serializers.ListField(child=serializers.CharField())


class StepSerializer(serializers.Serializer):
    name = serializers.CharField()
    done = serializers.BooleanField()
    detail = serializers.CharField()


class TenantSerializer(WithFleet, TermsFields):
    """The terms in force. Those that wait for signatures are at `tenants/{slug}/request/`."""

    slug = serializers.CharField()
    status = serializers.ChoiceField(Status.values)
    status_since = serializers.DateTimeField()
    revision = serializers.IntegerField()
    placement = serializers.DictField(child=serializers.CharField(), help_text="The server of each model.")
    rollout = RolloutSerializer()

    def to_representation(self, instance: Any) -> dict[str, Any]:
        tenant: Tenant = instance
        terms = terms_of(tenant)
        values = {
            **terms.values(),
            **{name: getattr(tenant, name) for name in ("slug", "status", "status_since", "revision")},
            "models": [public_name(reference) for reference in terms.models],
            "placement": {model.name: model.server.name for model in tenant.allowlist.all()},
            "rollout": self.fleet.rollout(tenant.config_version),
            "tenant": tenant,
        }
        return serializers.Serializer.to_representation(self, shown_to(self.context["request"].user, values))


class TenantDetailSerializer(TenantSerializer):
    checklist = serializers.SerializerMethodField()
    partners = serializers.SerializerMethodField()

    @extend_schema_field(StepSerializer(many=True))
    def get_checklist(self, values: dict[str, Any]) -> Any:
        steps = checklist(values["tenant"], self.context["request"].user, self.fleet)
        return StepSerializer(steps, many=True).data

    def get_partners(self, values: dict[str, Any]) -> list[str]:
        """The names of the tenants that share its cache."""
        tenant = values["tenant"]
        return [partner.name for partner in sharing_with(tenant, "" if tenant.has_ended else values["group"])]
