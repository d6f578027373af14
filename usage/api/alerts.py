from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from usage import actions, queries
from usage.filters import AlertFilter
from usage.models import Alert
from web.api import UUID_PATTERN, ReasonInput


class AlertSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(source="tenant.slug")
    state = serializers.ChoiceField(["firing", "acknowledged", "cleared"])
    evidence = serializers.DictField(child=serializers.CharField())

    class Meta:
        model = Alert
        exclude = ("baseline",)


class Alerts(viewsets.ReadOnlyModelViewSet):
    """What was unusual in a tenant's traffic or spend, newest first."""

    request: Any
    queryset = Alert.objects.none()
    serializer_class = AlertSerializer
    filterset_class = AlertFilter
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Alert]:
        return queries.alerts_for(self.request.user)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def acknowledge(self, request: Any, pk: str) -> Response:
        """Say that someone is dealing with it. It stays open until its cause has gone."""
        alert = self.get_object()
        require(request.user, actions.can_acknowledge, alert)
        actions.acknowledge_alert(alert, actor=request.user, **ReasonInput.read(request))
        return self.retrieve(request)


router = routers.SimpleRouter()
router.register("alerts", Alerts)
urlpatterns = router.urls
