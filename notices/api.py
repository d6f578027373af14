from rest_framework import routers, serializers

from notices import operations, queries
from notices.filters import NoticeFilter
from notices.models import Delivery, Notice, Webhook
from tenants.authentication import SeesAll
from web.views import ResourceViewSet


class DeliverySerializer(serializers.ModelSerializer):
    channel = serializers.ChoiceField(["e-mail", "webhook"])
    recipient = serializers.CharField()

    class Meta:
        model = Delivery
        fields = ("id", "channel", "recipient", "status", "attempts", "tried_at", "due_at", "closed_at", "error")


class NoticeSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    deliveries = DeliverySerializer(many=True)

    class Meta:
        model = Notice
        fields = ("id", "topic", "subject", "body", "url", "tenant", "created_at", "deliveries")


class RetriedSerializer(serializers.Serializer):
    deliveries = serializers.IntegerField()


class WebhookSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    last_tried_at = serializers.DateTimeField(allow_null=True)
    last_error = serializers.CharField(allow_null=True, allow_blank=True)
    changes_after = serializers.IntegerField(allow_null=True, help_text="The last change record that it accepted.")
    changes_waiting = serializers.IntegerField(allow_null=True, help_text="Both are null if it gets notices.")

    class Meta:
        model = Webhook
        fields = (
            *("id", "name", "tenant", "topics", "created_by", "created_at", "last_tried_at", "last_error"),
            *("changes_after", "changes_waiting"),
        )


class NewWebhookSerializer(WebhookSerializer):
    secret = serializers.CharField(help_text="Signs every call. Shown this once.")

    class Meta(WebhookSerializer.Meta):
        fields = (*WebhookSerializer.Meta.fields, "secret")  # type: ignore[assignment]


class Notices(ResourceViewSet):
    """The outbox, newest first."""

    queryset = Notice.objects.none()
    visible_to = queries.notices_for
    serializer_class = NoticeSerializer
    filterset_class = NoticeFilter

    retry = operations.Retry.as_api_action("retry", RetriedSerializer)
    retry_all = operations.Retry.as_api_action("retry_all", RetriedSerializer, detail=False)
    test = operations.SendTest.as_api_action("test", NoticeSerializer, 201, detail=False)


class Webhooks(ResourceViewSet):
    """Addresses that get notices, for everything or for one tenant, or that follow the change records."""

    permission_classes = (SeesAll,)
    queryset = queries.webhooks_in_use()
    serializer_class = WebhookSerializer

    create = operations.AddWebhook.as_api_method(NewWebhookSerializer, 201)
    test = operations.SendTest.as_api_action("test", NoticeSerializer, 201)
    remove = operations.RemoveWebhook.as_api_action("remove", None, 204)


router = routers.SimpleRouter()
router.register("notices", Notices, basename="notice")
router.register("webhooks", Webhooks, basename="webhook")
urlpatterns = router.urls
