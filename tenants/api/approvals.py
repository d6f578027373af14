from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema_field
from rest_framework import generics, serializers

from tenants.api.serializers import TenantDetailSerializer, TermsSerializer
from tenants.models import Signature, TenantRequest
from tenants.operations.approvals import AgreeToShare, DeclineToShare
from tenants.operations.self_service import RequestOwnTenant
from tenants.queries import approvals, inbox, moves
from tenants.queries.policy import violations
from tenants.queries.register import tenant_for
from web.views import ScopedToViewer, api_list, api_view


class BatchSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    title = serializers.CharField()
    source_url = serializers.CharField(allow_blank=True)
    filed_by = serializers.CharField()


class RequestSerializer(serializers.Serializer):
    tenant = serializers.CharField()
    kind = serializers.ChoiceField(["onboarding", "change", "review"])
    revision = serializers.IntegerField(source="tenant.revision")
    requested_by = serializers.CharField()
    reason = serializers.CharField(allow_blank=True)
    review = serializers.CharField(allow_blank=True)
    opened_at = serializers.DateTimeField()
    terms = TermsSerializer()
    batch = BatchSerializer(allow_null=True)
    self_service = serializers.BooleanField()


class TurnSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="request.tenant.slug")
    name = serializers.CharField(source="request.tenant.name")
    owner = serializers.CharField(source="request.approver.email")
    revision = serializers.IntegerField(source="request.tenant.revision")
    capacity = serializers.ChoiceField(Signature.Capacity.values, allow_null=True)
    partners = serializers.ListField(child=serializers.CharField(), help_text="Your tenants whose cache it would join.")
    request = serializers.SerializerMethodField(help_text="Null if you are only a partner.")

    @extend_schema_field(RequestSerializer(allow_null=True))
    def get_request(self, turn: inbox.Turn) -> Any:
        return RequestSerializer(turn.request, context=self.context).data if turn.sees_terms else None


class LineSerializer(serializers.Serializer):
    capacity = serializers.CharField()
    partner = serializers.CharField(source="partner.name", allow_null=True)
    signed_at = serializers.DateTimeField(source="signature.signed_at", allow_null=True)
    signed_by = serializers.SerializerMethodField()

    def get_signed_by(self, line: approvals.Line) -> str | None:
        """Empty for a partner, whose people are not this tenant's business."""
        return line.signature.person.email if line.signature and not line.partner else None


class RequestDetailSerializer(RequestSerializer):
    signatures = serializers.SerializerMethodField()
    conflicts = serializers.SerializerMethodField()
    warnings = serializers.SerializerMethodField()
    held = serializers.BooleanField(source="is_held", help_text="Signed, and applied once its new models are cleared.")

    @extend_schema_field(LineSerializer(many=True))
    def get_signatures(self, asked: TenantRequest) -> Any:
        return LineSerializer(approvals.lines(asked), many=True).data

    def get_warnings(self, asked: TenantRequest) -> list[str]:
        """Of the models that it adds. They do not keep it from being signed."""
        return moves.warnings_for(asked)

    def get_conflicts(self, asked: TenantRequest) -> list[str]:
        return [
            violation.message_for(self.context["request"].user) for violation in violations(asked.tenant, asked.terms)
        ]


class SharingRequestSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField(source="tenant.name")
    slug = serializers.CharField(source="tenant.slug")
    owner = serializers.CharField(source="approver.email", help_text="Who will own it when it joins.")
    revision = serializers.IntegerField(source="tenant.revision")
    opened_at = serializers.DateTimeField()


@api_list(RequestSerializer, post=RequestOwnTenant.as_api_method(TenantDetailSerializer, 201))
def requests(request: Any) -> Any:
    """The requests that wait for signatures, oldest first."""
    return approvals.requests_for(request.user).select_related("batch")


class Inbox(ScopedToViewer, generics.ListAPIView):
    """What waits for the caller's signature, oldest first, with the requests to share a cache.

    Replacements of models are under `approvals/replacements/`.
    """

    queryset = TenantRequest.objects.none()
    visible_to = inbox.waiting_for
    serializer_class = TurnSerializer

    def paginate_queryset(self, queryset: Any) -> Any:
        return inbox.turns(self.request.user, super().paginate_queryset(queryset.select_related("batch")) or [])


@api_view(RequestDetailSerializer)
def open_request(request: Any, slug: str) -> Any:
    """A tenant's open request, with its conflicts and signatures."""
    return get_object_or_404(approvals.open_requests(), tenant=tenant_for(request.user, slug))


@api_list(SharingRequestSerializer)
def sharing_requests(request: Any, slug: str) -> Any:
    """The tenants that ask to join this tenant's cache."""
    return approvals.asking_to_share_with(tenant_for(request.user, slug))


agree = AgreeToShare.as_api_view(None, 204)
decline = DeclineToShare.as_api_view(None, 204)
