from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action

from evidence import queries, storage
from evidence.models import Pack
from evidence.operations import RemovePack, RequestPack
from web.views import ResourceViewSet


class PackSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    requested_by = serializers.CharField()

    class Meta:
        model = Pack
        fields = (
            *("id", "tenant", "since", "until", "requested_by", "requested_at", "status", "error", "taken_at"),
            *("kept_until", "size", "sha256", "key_fingerprint", "gaps"),
        )


class Packs(ResourceViewSet):
    """Evidence packs, newest first."""

    queryset = Pack.objects.none()
    visible_to = queries.packs_for
    serializer_class = PackSerializer

    create = RequestPack.as_api_method(PackSerializer, 202)
    remove = RemovePack.as_api_action("remove", PackSerializer)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Any, pk: str) -> HttpResponseBase:
        return storage.download(self.get_object())
