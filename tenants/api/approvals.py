from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.utils import extend_schema_field
from rest_framework import generics, serializers

from tenants.api.serializers import TenantDetailSerializer, TermsSerializer
from tenants.models import Signature, TenantRequest
from tenants.operations.approvals import AgreeToShare, DeclineToShare
from tenants.operations.self_service import RequestOwnTenant
from tenants.queries import approvals, inbox, moves
from tenants.queries.policy import violations
from tenants.queries.register import tenant_for
from web.views import ScopedToViewer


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


class Requests(ScopedToViewer, generics.ListAPIView):
    """The requests that wait for signatures, oldest first."""

    queryset = TenantRequest.objects.none()
    serializer_class = RequestSerializer

    def get_queryset(self) -> QuerySet[TenantRequest]:
        return approvals.requests_for(self.request.user).select_related("batch")

    post = RequestOwnTenant.as_api_method(TenantDetailSerializer, 201)


class Inbox(ScopedToViewer, generics.ListAPIView):
    """What waits for the caller's signature, oldest first, with the requests to share a cache."""

    queryset = TenantRequest.objects.none()
    serializer_class = TurnSerializer

    def get_queryset(self) -> QuerySet[TenantRequest]:
        return inbox.waiting_for(self.request.user).select_related("batch")

    def paginate_queryset(self, queryset: Any) -> Any:
        return inbox.turns(self.request.user, super().paginate_queryset(queryset) or [])


class OpenRequest(generics.RetrieveAPIView):
    """A tenant's open request, with its conflicts and signatures."""

    request: Any
    serializer_class = RequestDetailSerializer

    def get_object(self) -> TenantRequest:
        return get_object_or_404(approvals.open_requests(), tenant=tenant_for(self.request.user, self.kwargs["slug"]))


class SharingRequests(generics.ListAPIView):
    """The tenants that ask to join this tenant's cache."""

    request: Any
    queryset = TenantRequest.objects.none()
    serializer_class = SharingRequestSerializer

    def get_queryset(self) -> QuerySet[TenantRequest]:
        return approvals.asking_to_share_with(tenant_for(self.request.user, self.kwargs["slug"]))


urlpatterns = [
    path("approvals/", Inbox.as_view(), name="approvals"),
    path("requests/", Requests.as_view(), name="request-list"),
    path("tenants/<slug:slug>/request/", OpenRequest.as_view(), name="tenant-request"),
    path("tenants/<slug:slug>/sharing-requests/", SharingRequests.as_view(), name="sharing-list"),
    path(
        "tenants/<slug:slug>/sharing-requests/<int:pk>/agree/",
        AgreeToShare.as_api_view(None, 204),
        name="sharing-agree",
    ),
    path(
        "tenants/<slug:slug>/sharing-requests/<int:pk>/decline/",
        DeclineToShare.as_api_view(None, 204),
        name="sharing-decline",
    ),
]
