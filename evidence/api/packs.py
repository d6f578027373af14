from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from evidence import queries, storage
from evidence.actions.packs import remove_pack, request_pack
from evidence.models import Pack
from evidence.permissions import can_request_any
from web.api import UUID_PATTERN, Input, ReasonInput


class PackSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    requested_by = serializers.CharField()

    class Meta:
        model = Pack
        fields = (
            *("id", "tenant", "since", "until", "requested_by", "requested_at", "status", "error", "taken_at"),
            *("kept_until", "size", "sha256", "key_fingerprint", "gaps"),
        )


class PackInput(Input):
    since = serializers.DateField()
    until = serializers.DateField(help_text="The last day, which is included.")
    tenant = serializers.CharField(max_length=50, default=None, allow_null=True, help_text="A slug, or null for all.")


class Packs(viewsets.ReadOnlyModelViewSet):
    """Evidence packs, newest first."""

    request: Any
    queryset = Pack.objects.none()
    serializer_class = PackSerializer
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Pack]:
        return queries.packs_for(self.request.user)

    @extend_schema(request=PackInput, responses={202: PackSerializer})
    def create(self, request: Any) -> Response:
        """Ask for a pack. It can be downloaded once its `status` is `ready`."""
        require(request.user, can_request_any)
        asked = PackInput.read(request)
        pack = request_pack(actor=request.user, tenant=queries.tenant_named(request.user, asked.pop("tenant")), **asked)
        return Response(PackSerializer(pack).data, status=202)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Any, pk: str) -> HttpResponseBase:
        return storage.download(self.get_object())

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def remove(self, request: Any, pk: str) -> Response:
        """Delete its file before the retention ends, or cancel its building."""
        pack = self.get_object()
        remove_pack(pack, actor=request.user, **ReasonInput.read(request))
        return Response(PackSerializer(pack).data)
