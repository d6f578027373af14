from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.api.serializers import StepSerializer
from tenants.models import ModelReplacement, ServedModel
from tenants.operations import models as operations
from tenants.queries.register import all_models_for, models_for
from tenants.queries.replacements import awaiting, progress_of
from web.views import ResourceViewSet, api_list


class ServedModelSerializer(serializers.ModelSerializer):
    server = serializers.CharField()
    simulated = serializers.BooleanField(source="server.simulated")
    state = serializers.CharField(help_text="available, deprecated, unlisted, replaced or retired.")
    open_routes = serializers.ListField(child=serializers.CharField())
    cached_price = serializers.DecimalField(
        12, 6, source="effective_cached_price", read_only=True, help_text="The prompt price, unless it has been set."
    )

    class Meta:
        model = ServedModel
        fields: tuple[str, ...] = (
            *("id", "name", "server", "simulated", "offered", "state", "max_tokens", "open_routes"),
            *("prompt_price", "cached_price", "completion_price"),
            *("deprecated_at", "retires_on", "deprecation_notice", "replaced_by", "retired_at"),
        )


class ReplacementSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="replacement.pk")
    state = serializers.CharField(source="replacement.state", help_text=", ".join(ModelReplacement.State.values))
    successor = serializers.IntegerField(source="replacement.successor_id")
    reason = serializers.CharField(source="replacement.reason")
    requested_by = serializers.CharField(source="replacement.requested_by")
    confirmed_by = serializers.CharField(source="replacement.confirmed_by", allow_null=True)
    steps = StepSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField(), help_text="What the tenants will notice.")


class ServedModelDetailSerializer(ServedModelSerializer):
    replacement = serializers.SerializerMethodField()

    class Meta(ServedModelSerializer.Meta):
        fields = (*ServedModelSerializer.Meta.fields, "replacement")

    @extend_schema_field(ReplacementSerializer(allow_null=True))
    def get_replacement(self, model: ServedModel) -> Any:
        progress = progress_of(model, self.context["request"].user)
        return ReplacementSerializer(progress).data if progress else None


class WaitingReplacementSerializer(serializers.ModelSerializer):
    class Meta:
        model = ModelReplacement
        fields = ("id", "model", "successor", "reason", "requested_by", "requested_at")


@api_list(WaitingReplacementSerializer)
def waiting_replacements(request: Any) -> Any:
    """The replacements of models that wait for the caller's confirmation."""
    return ModelReplacement.objects.filter(pk__in=[each.pk for each in awaiting(request.user)]).order_by("pk")


class Models(ResourceViewSet):
    """The models that tenants can be allowed. Prices are per million tokens. A retired one is left out of the list."""

    queryset = ServedModel.objects.none()
    serializer_class = ServedModelSerializer
    detail_serializer_class = ServedModelDetailSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> Any:
        return (models_for if self.action == "list" else all_models_for)(self.request.user)

    partial_update = operations.ChangeModel.as_api_method(ServedModelDetailSerializer)
    deprecate = operations.DeprecateModel.as_api_action("deprecate", ServedModelDetailSerializer)
    retire = operations.RetireModel.as_api_action("retire", ServedModelDetailSerializer)
    reinstate = operations.ReinstateModel.as_api_action("reinstate", ServedModelDetailSerializer)
    replace = operations.ReplaceModel.as_api_action("replace", ServedModelDetailSerializer)
    confirm_replacement = operations.ConfirmReplacement.as_api_action(
        "confirm_replacement", ServedModelDetailSerializer
    )
    cancel_replacement = operations.CancelReplacement.as_api_action("cancel_replacement", ServedModelDetailSerializer)
