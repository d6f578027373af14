from typing import Any

from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import parsers, serializers, views
from rest_framework.response import Response

from audit.actors import can_see_all, require
from portal.register_file.applying import apply_register
from portal.register_file.document import RegisterInput, read_document
from portal.register_file.exporting import export_register
from portal.register_file.planning import plan_register
from portal.register_file.reading import MAX_BYTES
from portal.register_file.reporting import report
from portal.register_file.schema import json_schema
from tenants.permissions import can_operate
from web import idempotency
from web.api import Input, JsonParser
from web.views import api_view


class ApplyOptions(Input):
    dry_run = serializers.BooleanField(default=False, help_text="Report the plan and drift. Any staff role can.")
    previewed = serializers.CharField(
        required=False, max_length=64, help_text="A dry run's `digest`. Refused with 409 if the plan would differ."
    )


def _texts(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), help_text=help_text)


class PlannedChangeSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(["tenant", "schedule", "price"])
    name = serializers.CharField(help_text="A tenant's slug, or name@server.")
    outcome = serializers.ChoiceField(["created", "changed", "unchanged", "removed", "ended"])
    at_once = serializers.DictField(help_text="`before` and `after` of what applies without signatures.")
    waiting = serializers.DictField(help_text="`before` and `after` of what waits for signatures.")
    withdrawn = serializers.DictField(help_text="What an open request no longer asks for.")
    waits_for = _texts("Who has yet to sign.")
    drift = _texts("What was done in the portal that the file contradicts.")
    notes = _texts("Other consequences.")


class MissingSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(["tenant", "schedule"])
    name = serializers.CharField()
    status = serializers.CharField()


class FaultSerializer(serializers.Serializer):
    path = serializers.ListField(help_text='Such as `["tenants", 0, "rpm"]`.')
    message = serializers.CharField()


class RefusedRegisterSerializer(serializers.Serializer):
    detail = serializers.CharField()
    dry_run = serializers.BooleanField(required=False)
    errors = FaultSerializer(many=True, required=False)  # type: ignore[assignment]


class RegisterReportSerializer(RefusedRegisterSerializer):
    has_changes = serializers.BooleanField()
    created = serializers.IntegerField(help_text="Tenants, as are the next two.")
    changed = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    changes = PlannedChangeSerializer(many=True)
    missing = MissingSerializer(many=True, help_text="In the register and not in the file. They are left alone.")
    batch_url = serializers.CharField(allow_null=True, help_text="The requests that it filed, in the inbox.")
    digest = serializers.CharField()


class _LargeJsonParser(parsers.BaseParser):
    """Not a `JSONParser`, for which DRF reads the body under Django's limit of 2.5 MB."""

    media_type = JsonParser.media_type

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        return JsonParser(MAX_BYTES).parse(stream, media_type, parser_context)


class Apply(views.APIView):
    parser_classes = (_LargeJsonParser,)

    @extend_schema(
        parameters=[ApplyOptions, idempotency.PARAMETER],
        request=RegisterInput,
        responses={200: RegisterReportSerializer, 400: RefusedRegisterSerializer},
    )
    def post(self, request: Any) -> Response:
        """Make the listed tenants, schedules and prices as the body has them, all or nothing.

        What narrows applies at once. The rest replaces each tenant's open request, and waits for signatures.
        """
        require(request.user, can_see_all)
        options = ApplyOptions.read_query(request)
        if not (dry_run := options.pop("dry_run")):
            require(request.user, can_operate)

        def act() -> Response:
            document, actor = read_document(request.data), request.user
            plan = plan_register(document, actor=actor) if dry_run else apply_register(document, actor=actor, **options)
            return Response(report(document, plan, dry_run=dry_run), status=400 if plan.faults else 200)

        return idempotency.api_once(request, lambda: request.data, act)


@api_view(OpenApiTypes.OBJECT)
def export(request: Any) -> Response:
    """The register as a body for `register/apply/` that changes nothing. It holds what open requests ask for."""
    return Response(export_register(request.user))


@api_view(OpenApiTypes.OBJECT, authentication_classes=(), permission_classes=(), throttle_classes=())
def schema(request: Any) -> Response:
    """The JSON Schema of that body. It needs no token, so that editors can fetch it."""
    return Response(json_schema())


urlpatterns = [
    path("register/apply/", Apply.as_view(), name="register-apply"),
    path("register/export/", export, name="register-export"),
    path("register/schema/", schema, name="register-schema"),
]
