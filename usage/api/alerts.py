from rest_framework import serializers

from usage import queries
from usage.filters import AlertFilter
from usage.models import Alert
from usage.operations import AcknowledgeAlert
from web.views import ResourceViewSet


class AlertSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(source="tenant.slug")
    state = serializers.ChoiceField(["firing", "acknowledged", "cleared"])
    evidence = serializers.DictField(child=serializers.CharField())
    acknowledgement = serializers.SerializerMethodField()

    class Meta:
        model = Alert
        exclude = ("baseline",)

    def get_acknowledgement(self, alert: Alert) -> str:
        """On signs of probing, only staff are shown this."""
        return alert.acknowledgement if self.context["request"].user.sees_all or not alert.is_probing else ""


class Alerts(ResourceViewSet):
    """What was unusual in a tenant's traffic or spend, newest first."""

    queryset = Alert.objects.none()
    visible_to = queries.alerts_for
    serializer_class = AlertSerializer
    filterset_class = AlertFilter

    acknowledge = AcknowledgeAlert.as_api_action("acknowledge", AlertSerializer)
