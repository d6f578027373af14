from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit import queries
from audit.actors import can_see_all, require
from audit.chain import verify_chain
from audit.filters import ChangeFilter
from audit.models import ChangeRecord
from web.spreadsheets import csv_download


class ChangeSerializer(serializers.ModelSerializer):
    before = serializers.SerializerMethodField()
    after = serializers.SerializerMethodField()
    config_version = serializers.IntegerField(source="config_version.pk", allow_null=True, read_only=True)

    class Meta:
        model = ChangeRecord
        fields = (
            *("number", "at", "actor", "action", "subject_type", "subject_id", "subject", "tenant", "before"),
            *("after", "reason", "request_id", "digest", "config_version"),
        )

    def get_before(self, change: ChangeRecord) -> dict[str, Any]:
        return queries.shown_to(self.context["request"].user, change.before)

    def get_after(self, change: ChangeRecord) -> dict[str, Any]:
        return queries.shown_to(self.context["request"].user, change.after)


class VerdictSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    records = serializers.IntegerField()
    head = serializers.CharField()
    first_bad = serializers.IntegerField(allow_null=True)
    problem = serializers.CharField(allow_blank=True)


class Changes(viewsets.ReadOnlyModelViewSet):
    """Change records, newest first."""

    request: Any
    queryset = ChangeRecord.objects.none()
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilter
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[ChangeRecord]:
        return queries.changes_for(self.request.user)

    @extend_schema(responses=VerdictSerializer)
    @action(detail=False)
    def verify(self, request: Any) -> Response:
        """Check the whole hash chain."""
        require(request.user, can_see_all)
        return Response(VerdictSerializer(verify_chain()).data)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR}, filters=True)
    @action(detail=False)
    def export(self, request: Any) -> HttpResponseBase:
        """The matching records as CSV, oldest first."""
        changes = self.filter_queryset(self.get_queryset())
        return csv_download("changes.csv", *queries.export_rows(request.user, changes))


router = routers.SimpleRouter()
router.register("changes", Changes, basename="change")
urlpatterns = router.urls
