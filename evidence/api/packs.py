from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action

from evidence import queries, storage
from evidence.models import Pack
from evidence.operations import RemovePack, RequestPack
from web.api import UUID_PATTERN


class PackSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    requested_by = serializers.CharField()

    class Meta:
        model = Pack
        fields = (
            *("id", "tenant", "since", "until", "requested_by", "requested_at", "status", "error", "taken_at"),
            *("kept_until", "size", "sha256", "key_fingerprint", "gaps"),
        )


class Packs(viewsets.ReadOnlyModelViewSet):
    """Evidence packs, newest first."""

    request: Any
    queryset = Pack.objects.none()
    serializer_class = PackSerializer
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Pack]:
        return queries.packs_for(self.request.user)

    create = RequestPack.as_api_method(PackSerializer, 202)
    remove = RemovePack.as_api_action("remove", PackSerializer)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Any, pk: str) -> HttpResponseBase:
        return storage.download(self.get_object())
