from typing import Any

from django import forms
from django.http import HttpResponseBase
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from audit import queries, signing, verification
from audit.actors import can_see_all, require
from audit.errors import Unavailable
from audit.filters import ChangeFilter
from audit.models import ChangeRecord, Checkpoint
from gateway.vault import VaultError
from web.api import Input
from web.spreadsheets import csv_download
from web.views import ResourceViewSet, api_list


class ChangeSerializer(serializers.ModelSerializer):
    before = serializers.SerializerMethodField()
    after = serializers.SerializerMethodField()
    digest = serializers.SerializerMethodField(help_text="Null for owners and members.")
    text = serializers.SerializerMethodField(help_text="What was hashed. Null for owners and members.")
    config_version = serializers.IntegerField(source="config_version.pk", allow_null=True, read_only=True)

    class Meta:
        model = ChangeRecord
        fields = (
            *("number", "at", "actor", "action", "subject_type", "subject_id", "subject", "tenant", "before"),
            *("after", "reason", "request_id", "digest", "text", "cause", "config_version"),
        )

    def get_before(self, change: ChangeRecord) -> dict[str, Any]:
        return queries.shown_to(self.context["request"].user, change.before)

    def get_after(self, change: ChangeRecord) -> dict[str, Any]:
        return queries.shown_to(self.context["request"].user, change.after)

    def get_digest(self, change: ChangeRecord) -> str | None:
        """Two digests in a row would confirm a guess at a field that the viewer may not read."""
        return change.digest if self.context["request"].user.sees_all else None

    def get_text(self, change: ChangeRecord) -> str | None:
        return change.text if self.context["request"].user.sees_all else None


class VerdictSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    records = serializers.IntegerField()
    head = serializers.CharField()
    first_bad = serializers.IntegerField(allow_null=True)
    problem = serializers.CharField(allow_blank=True)
    warning = serializers.CharField(allow_blank=True, help_text="What could not be checked.")


class ChainStateSerializer(serializers.Serializer):
    verdict = VerdictSerializer()
    read_in_full_at = serializers.DateTimeField(allow_null=True)


class CheckpointInput(Input):
    checkpoint = serializers.CharField(
        label="A checkpoint that you kept",
        max_length=20_000,
        help_text="The line, or the whole mail. It shows a rewritten chain even if Vault was altered too.",
        style={
            "required": False,
            "widget": forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": "saltern-checkpoint-1 …"}),
        },
    )


class CheckpointSerializer(serializers.ModelSerializer):
    class Meta:
        model = Checkpoint
        fields = ("number", "digest", "at", "line")


class KeyVersionSerializer(serializers.Serializer):
    version = serializers.IntegerField()
    pem = serializers.CharField()


class PublicKeySerializer(KeyVersionSerializer):
    earlier = KeyVersionSerializer(many=True)


class Changes(ResourceViewSet):
    """Change records, newest first, or with `after` oldest first."""

    queryset = ChangeRecord.objects.none()
    visible_to = queries.changes_for
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilter
    lookup_value_regex = "[0-9]{1,18}"

    @extend_schema(responses=VerdictSerializer)
    @action(detail=False)
    def verify(self, request: Any) -> Response:
        """Check every record against the hashes, the signed checkpoints and the mark in Vault."""
        require(request.user, can_see_all)
        return Response(VerdictSerializer(verification.verify()).data)

    @extend_schema(request=CheckpointInput, responses=VerdictSerializer)
    @verify.mapping.post
    def verify_against(self, request: Any) -> Response:
        """Check every record, also against a checkpoint that the caller kept."""
        require(request.user, can_see_all)
        return Response(VerdictSerializer(verification.verify_against(**CheckpointInput.read(request))).data)

    @extend_schema(responses=ChainStateSerializer)
    @action(detail=False)
    def state(self, request: Any) -> Response:
        """The last full check, carried forward over the records since. Quick however long the chain is."""
        require(request.user, can_see_all)
        return Response(ChainStateSerializer(verification.state()).data)

    @extend_schema(responses=PublicKeySerializer)
    @action(detail=False, url_path="public-key")
    def public_key(self, request: Any) -> Response:
        """The Ed25519 key that verifies checkpoints and evidence packs."""
        try:
            newest, *earlier = signing.public_keys()
        except VaultError as error:
            raise Unavailable(f"The public key could not be read. {error}") from None
        return Response(PublicKeySerializer({"version": newest.version, "pem": newest.pem, "earlier": earlier}).data)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR}, filters=True)
    @action(detail=False)
    def export(self, request: Any) -> HttpResponseBase:
        """The matching records as CSV, oldest first."""
        changes = self.filter_queryset(self.get_queryset())
        return csv_download("changes.csv", *queries.export_rows(request.user, changes))


@api_list(CheckpointSerializer)
def checkpoints(request: Any) -> Any:
    """Signed checkpoints of the chain, newest first."""
    require(request.user, can_see_all)
    return Checkpoint.objects.all()


router = routers.SimpleRouter()
router.register("changes", Changes, basename="change")
urlpatterns = [path("checkpoints/", checkpoints, name="checkpoint-list"), *router.urls]
