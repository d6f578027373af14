"""How tenants and their terms are shown."""

from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema_field, extend_schema_serializer
from rest_framework import serializers

from audit.queries import shown_to
from tenants.models import Status, Tenant
from tenants.operations.terms import TermsFields
from tenants.queries.checklist import checklist
from tenants.queries.outcomes import latest_outcome
from tenants.queries.policy import unknown_slugs
from tenants.queries.register import sharing_with, terms_of
from tenants.rollout.queries import Fleet
from tenants.terms import Terms, public_name


@extend_schema_serializer(component_name="TermsFields")
class TermsSerializer(TermsFields):
    def to_representation(self, instance: Terms) -> dict[str, Any]:
        return super().to_representation(shown_to(self.context["request"].user, instance.values()))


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


class OutcomeSerializer(serializers.Serializer):
    state = serializers.ChoiceField(["approved", "rejected", "withdrawn"])
    by = serializers.CharField()
    at = serializers.DateTimeField()
    reason = serializers.CharField(allow_blank=True)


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
        return super().to_representation(shown_to(self.context["request"].user, values))


class TenantDetailSerializer(TenantSerializer):
    checklist = serializers.SerializerMethodField()
    partners = serializers.SerializerMethodField()
    outcome = serializers.SerializerMethodField(help_text="Of its last request to be closed.")
    warnings = serializers.SerializerMethodField()

    @extend_schema_field(OutcomeSerializer(allow_null=True))
    def get_outcome(self, values: dict[str, Any]) -> Any:
        outcome = latest_outcome(values["tenant"])
        return OutcomeSerializer(outcome).data if outcome else None

    def get_warnings(self, values: dict[str, Any]) -> list[str]:
        unknown = sorted(unknown_slugs(values.get("never_share", ())))
        return [f"The never-share list names {slug}, and no tenant has that slug." for slug in unknown]

    @extend_schema_field(StepSerializer(many=True))
    def get_checklist(self, values: dict[str, Any]) -> Any:
        steps = checklist(values["tenant"], self.context["request"].user, self.fleet)
        return StepSerializer(steps, many=True).data

    def get_partners(self, values: dict[str, Any]) -> list[str]:
        """The names of the tenants that share its cache."""
        tenant = values["tenant"]
        return [partner.name for partner in sharing_with(tenant, "" if tenant.has_ended else values["group"])]
