from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from notices import actions, queries
from notices.filters import NoticeFilter
from notices.models import TOPICS, Delivery, Notice, Webhook
from notices.webhooks import ADDRESS_LENGTH
from tenants.authentication import SeesAll
from tenants.models import Tenant
from tenants.permissions import can_administer
from web.api import UUID_PATTERN, Input, ReasonInput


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

    class Meta:
        model = Webhook
        fields = ("id", "name", "tenant", "topics", "created_by", "created_at", "last_tried_at", "last_error")


class NewWebhookSerializer(WebhookSerializer):
    secret = serializers.CharField(help_text="Signs every call. Shown this once.")

    class Meta(WebhookSerializer.Meta):
        fields = (*WebhookSerializer.Meta.fields, "secret")  # type: ignore[assignment]


class WebhookInput(Input):
    name = serializers.CharField(max_length=100)
    address = serializers.CharField(max_length=ADDRESS_LENGTH, help_text="It goes to Vault, and is never shown again.")
    tenant = serializers.SlugRelatedField("slug", queryset=Tenant.objects.all(), required=False, allow_null=True)
    topics = serializers.ListField(child=serializers.ChoiceField(list(TOPICS)), max_length=len(TOPICS), required=False)


class Notices(viewsets.ReadOnlyModelViewSet):
    """The outbox, newest first."""

    request: Any
    queryset = Notice.objects.none()
    serializer_class = NoticeSerializer
    filterset_class = NoticeFilter
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Notice]:
        return queries.notices_for(self.request.user)

    @extend_schema(request=None, responses=RetriedSerializer)
    @action(["post"], detail=True)
    def retry(self, request: Any, pk: str) -> Response:
        """Queue again this notice's deliveries that were given up."""
        return Response({"deliveries": actions.retry(self.get_object(), actor=request.user)})

    @extend_schema(request=None, responses=RetriedSerializer)
    @action(["post"], detail=False, url_path="retry-all")
    def retry_all(self, request: Any) -> Response:
        """Queue again every delivery that was given up."""
        return Response({"deliveries": actions.retry(None, actor=request.user)})

    @extend_schema(request=None, responses={201: NoticeSerializer})
    @action(["post"], detail=False)
    def test(self, request: Any) -> Response:
        """Send the caller a mail."""
        return Response(NoticeSerializer(actions.send_test(None, actor=request.user)).data, status=201)


class Webhooks(viewsets.ReadOnlyModelViewSet):
    """Addresses that get notices, for everything or for one tenant."""

    permission_classes = (SeesAll,)
    queryset = queries.webhooks_in_use()
    serializer_class = WebhookSerializer
    lookup_value_regex = UUID_PATTERN

    @extend_schema(request=WebhookInput, responses={201: NewWebhookSerializer})
    def create(self, request: Any) -> Response:
        require(request.user, can_administer)
        webhook, secret = actions.add_webhook(actor=request.user, **WebhookInput.read(request))
        shown = {**WebhookSerializer(webhook).data, "secret": secret}
        return Response(shown, status=201, headers={"Cache-Control": "no-store"})

    @extend_schema(request=None, responses={201: NoticeSerializer})
    @action(["post"], detail=True)
    def test(self, request: Any, pk: str) -> Response:
        """Send a notice to this webhook alone."""
        return Response(NoticeSerializer(actions.send_test(self.get_object(), actor=request.user)).data, status=201)

    @extend_schema(request=ReasonInput, responses={204: None})
    @action(["post"], detail=True)
    def remove(self, request: Any, pk: str) -> Response:
        actions.remove_webhook(self.get_object(), actor=request.user, **ReasonInput.read(request))
        return Response(status=204)


router = routers.SimpleRouter()
router.register("notices", Notices, basename="notice")
router.register("webhooks", Webhooks, basename="webhook")
urlpatterns = router.urls
