from rest_framework import serializers, viewsets

from isolation.models import Release
from isolation.models.releases import CHECKLIST
from isolation.operations import SignRelease
from tenants.authentication import SeesAll


class Names(serializers.ListField):
    child = serializers.CharField()


class ReleaseSerializer(serializers.ModelSerializer):
    server = serializers.CharField()
    previous_version = serializers.CharField(source="previous.version", allow_null=True)
    added_routes = Names()
    removed_routes = Names()
    added_fields = serializers.DictField(child=Names())
    removed_fields = serializers.DictField(child=Names())
    held_routes = Names(help_text="The inference routes that stay closed until it is signed.")
    checklist = serializers.SerializerMethodField()

    class Meta:
        model = Release
        fields = (
            *("id", "server", "version", "previous_version", "state", "seen_at"),
            *("added_routes", "removed_routes", "added_fields", "removed_fields", "held_routes"),
            *("checklist", "signed_by", "signed_at", "notes"),
        )

    def get_checklist(self, release: Release) -> dict[str, str]:
        return CHECKLIST


class Releases(viewsets.ReadOnlyModelViewSet):
    """The versions and route lists that servers were seen with, and their reviews."""

    permission_classes = (SeesAll,)
    queryset = Release.objects.select_related("server", "previous")
    serializer_class = ReleaseSerializer
    filterset_fields = ("state",)
    lookup_value_regex = "[0-9]{1,18}"

    sign = SignRelease.as_api_action("sign", ReleaseSerializer)
