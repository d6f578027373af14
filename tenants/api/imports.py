import hashlib
import io
from typing import Any

import msgspec
from django.http import HttpResponseBase
from django.http.multipartparser import MultiPartParser, MultiPartParserError
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from audit.actors import require
from tenants import permissions
from tenants.filters import TenantFilter
from tenants.imports.applying import import_table
from tenants.imports.encodings import ENCODINGS
from tenants.imports.exporting import DOWNLOADS, export
from tenants.imports.files import read_file
from tenants.imports.mapping import read_choices
from tenants.imports.planning import MAX_PROBLEMS, ImportPlan, Outcome, plan_import
from tenants.imports.sheets import MAX_BYTES, BadFile, check_size
from tenants.imports.table import Table, read_table
from tenants.models import Tenant
from tenants.queries.register import tenants_for
from web import idempotency
from web.api import Input, reason_field
from web.spreadsheets import XLSX

#: Room for the boundaries and headers around a file in a multipart body.
ENVELOPE = 10_000


class FileOptions(Input):
    sheet = serializers.CharField(
        required=False, max_length=100, help_text="Where several sheets list tenants.", style={"required": False}
    )
    encoding = serializers.ChoiceField(
        list(ENCODINGS),
        required=False,
        help_text="Where accents in a CSV file come out wrong.",
        style={"required": False, "choices": {"": "Detect", **ENCODINGS}},
    )
    keep_models = serializers.BooleanField(
        label="Keep removed models until the added ones serve",
        help_text="For a row that swaps models. Otherwise the old one stops at once, while the new one waits.",
        default=False,
        initial=True,
    )


class ImportOptions(FileOptions):
    dry_run = serializers.BooleanField(default=False, help_text="Report what would happen, and change nothing.")
    columns = serializers.CharField(
        required=False,
        max_length=2000,
        help_text="Fields for columns, by heading or letter: `Engines:models,D:owner,E:` also leaves E out.",
    )
    previewed = serializers.CharField(
        required=False, max_length=64, help_text="A dry run's `digest`. Refused with 409 if the import would differ."
    )
    reason = reason_field("Kept in the change records.", optional=True)


class ImportErrorSerializer(serializers.Serializer):
    row = serializers.IntegerField(allow_null=True, help_text="As a spreadsheet numbers it.")
    column = serializers.CharField(allow_null=True, help_text="As a spreadsheet letters it.")
    heading = serializers.CharField(allow_null=True)
    message = serializers.CharField()


class ImportRowSerializer(serializers.Serializer):
    row = serializers.IntegerField()
    slug = serializers.CharField()
    outcome = serializers.ChoiceField([outcome.value for outcome in Outcome])
    at_once = serializers.DictField(help_text="`before` and `after` of what applies without signatures.")
    waiting = serializers.DictField(help_text="`before` and `after` of what waits for signatures.")
    notes = serializers.ListField(child=serializers.CharField())


class ImportReportSerializer(serializers.Serializer):
    detail = serializers.CharField()
    dry_run = serializers.BooleanField()
    created = serializers.IntegerField()
    changed = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    skipped = serializers.IntegerField()
    errors = ImportErrorSerializer(many=True)  # type: ignore[assignment]
    columns = serializers.DictField(child=serializers.CharField(), help_text="The field of each letter that is read.")
    ignored_columns = serializers.ListField(child=serializers.CharField())
    notes = serializers.ListField(child=serializers.CharField())
    rows = ImportRowSerializer(many=True)
    digest = serializers.CharField(allow_null=True)


class Import(views.APIView):
    @extend_schema(
        parameters=[ImportOptions, idempotency.PARAMETER],
        request={
            "text/csv": OpenApiTypes.BINARY,
            XLSX: OpenApiTypes.BINARY,
            "multipart/form-data": {"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}},
        },
        responses={200: ImportReportSerializer, 413: ImportReportSerializer},
    )
    def post(self, request: Any) -> Response:
        """Import a CSV or xlsx file, all or nothing. New tenants are pending, and widening changes wait.

        The body is the file, whatever its Content-Type. Errors in it are answered with 400 and the same report.
        """
        require(request.user, permissions.can_operate)
        options = ImportOptions.read_query(request)
        dry_run, sheet, encoding = options.pop("dry_run"), options.pop("sheet", ""), options.pop("encoding", "")
        keep_models = options.pop("keep_models")
        try:
            content = _file(request)
            chosen = read_choices(options.pop("columns")) if "columns" in options else None
            table = read_table(read_file(content, sheet=sheet, encoding=encoding), chosen, keep_models=keep_models)
        except BadFile as error:
            return Response(_report(ImportPlan(Table(), problems=[error.problem]), dry_run), status=error.status)

        def act() -> Response:
            actor = request.user
            plan = plan_import(table, actor=actor) if dry_run else import_table(table, actor=actor, **options)
            return Response(_report(plan, dry_run), status=400 if plan.problems else 200)

        return idempotency.api_once(request, lambda: hashlib.sha256(content).hexdigest(), act)


def _file(request: Any) -> bytes:
    body = request.stream.read(MAX_BYTES + ENVELOPE) if request.stream else b""
    check_size(len(body) - ENVELOPE + 1)
    if not (request.content_type.startswith("multipart/") and body.lstrip().startswith(b"--")):
        return body
    meta = {"CONTENT_TYPE": request.content_type, "CONTENT_LENGTH": len(body)}
    try:
        fields, files = MultiPartParser(meta, io.BytesIO(body), request.upload_handlers).parse()
    except MultiPartParserError:
        raise BadFile("The multipart body is malformed. Send the file itself as the body.") from None
    uploads = [upload for _, named in files.lists() for upload in named]
    if fields or len(uploads) != 1:
        raise BadFile("A multipart body holds one file and nothing else. Put options such as dry_run in the URL.")
    with uploads[0] as upload:
        return upload.read()


def _report(plan: ImportPlan, dry_run: bool) -> dict[str, Any]:
    failed = bool(plan.problems)
    shown = ("row", "slug", "outcome", "at_once", "waiting", "notes")
    report = {
        "detail": _summary(plan, dry_run),
        "dry_run": dry_run,
        **{outcome: 0 if failed else count for outcome, count in plan.counts.items()},
        "errors": plan.problems[:MAX_PROBLEMS],
        "columns": plan.table.fields_by_letter,
        "ignored_columns": plan.table.ignored_columns,
        "notes": plan.table.notes,
        "rows": [] if failed else [{name: getattr(step, name) for name in shown} for step in plan.steps],
        "digest": None if failed else plan.digest,
    }
    # The serializer only describes this. Running 20,000 rows through it would take seconds.
    return msgspec.to_builtins(report)


def _summary(plan: ImportPlan, dry_run: bool) -> str:
    if not plan.problems:
        return f"Nothing was imported. A real run gives: {plan.summary}." if dry_run else f"Imported: {plan.summary}."
    first, count = plan.problems[0], len(plan.problems)
    others = f" The first {MAX_PROBLEMS} errors are listed." if count > MAX_PROBLEMS else f" There are {count} errors."
    return f"Nothing was imported. {first}{others if count > 1 else ''}"


class Export(generics.GenericAPIView):
    request: Any
    queryset = Tenant.objects.none()
    filterset_class = TenantFilter
    pagination_class = None

    @extend_schema(
        parameters=[OpenApiParameter("format", enum=list(DOWNLOADS), default="csv")],
        responses={(200, "text/csv"): OpenApiTypes.STR, (200, XLSX): OpenApiTypes.BINARY},
        filters=True,
    )
    def get(self, request: Any) -> HttpResponseBase:
        """The matching tenants that the caller may see, as a file that imports again."""
        kind = request.query_params.get("format", "csv")
        if kind not in DOWNLOADS:
            raise serializers.ValidationError({"format": [f"Choose {' or '.join(DOWNLOADS)}."]})
        return export(request.user, self.filter_queryset(tenants_for(request.user)), kind)
