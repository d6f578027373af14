"""The routes that gateways call. Their bodies are the types of `gateway.contract`."""

import re
import uuid
from typing import Any, TypeVar

import msgspec
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import exceptions, permissions, views
from rest_framework.request import Request

from audit.errors import Conflict
from gateway import contract
from tenants.authentication import BearerAuthentication
from tenants.rollout import actions, history, queries
from tenants.rollout.models import GatewayCredential
from web.api import TooLarge

T = TypeVar("T")

#: A status can carry a whole config.
MAX_BYTES = 64_000_000

_ETAG = re.compile(r'(?:W/)?"(\d{1,18})-([0-9a-f]{64})"')


class IsGateway(permissions.BasePermission):
    message = "This route takes a gateway's token, not a person's."

    def has_permission(self, request: Request, view: views.APIView) -> bool:
        return isinstance(request.auth, GatewayCredential)


class GatewayView(views.APIView):
    authentication_classes = (BearerAuthentication,)
    permission_classes = (IsGateway,)

    def read(self, request: Request, kind: type[T]) -> T:
        if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_BYTES:
            raise TooLarge(f"The body is over the limit of {MAX_BYTES:,} bytes.")
        body = request.stream.read() if request.stream else b""
        if b"\\u0000" in body:
            raise exceptions.ParseError("The body holds a NUL character.")
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
            raise exceptions.ParseError(f"The body is not a valid {kind.__name__}: {error}") from None

    def reply(self, body: msgspec.Struct) -> HttpResponse:
        return HttpResponse(msgspec.json.encode(body), content_type="application/json")


class ConfigView(GatewayView):
    @extend_schema(
        parameters=[
            OpenApiParameter("changes", bool, description="Send only what differs from the version in If-None-Match."),
            OpenApiParameter("If-None-Match", str, OpenApiParameter.HEADER),
            OpenApiParameter(contract.REPLICA_HEADER, str, OpenApiParameter.HEADER),
        ],
        responses={200: OpenApiTypes.OBJECT, 304: None},
    )
    def get(self, request: Any) -> HttpResponse:
        """The config, as `gateway.contract.Config`."""
        name = request.headers.get(contract.REPLICA_HEADER)
        replica = actions.record_heartbeat(name, actor=request.auth) if name else None
        etag = _ETAG.fullmatch(request.headers.get("If-None-Match", ""))
        held = contract.Version(int(etag[1]), etag[2]) if etag else None
        lost = held if held and not queries.in_history(held) else None
        if lost and not (replica and actions.notice_divergence(replica, lost, actor=request.auth).reconciled_at):
            raise Conflict(f"Version {lost.number} is not in the portal's history. Keep it until that is reconciled.")
        if queries.open_divergences().exists():
            raise Conflict(history.FROZEN)

        newest = queries.newest_version()
        if held == newest:
            response = HttpResponse(status=304)
        else:
            history.check_before_sending(held)
            since = held if not lost and request.query_params.get("changes") in {"1", "true"} else None
            response = self.reply(msgspec.structs.replace(queries.config_at(newest, since), replaces=lost))
        response["ETag"] = newest.etag
        return response


class StatusView(GatewayView):
    @extend_schema(request=OpenApiTypes.OBJECT, responses={204: None})
    def post(self, request: Any) -> HttpResponse:
        """Report a replica's state, as `gateway.contract.Status`."""
        status = self.read(request, contract.Status)
        if status.applied and not _ETAG.fullmatch(status.applied.etag):
            raise exceptions.ValidationError({"applied": ["That is not the number and digest of a change record."]})
        held_keys = [key.id for tenant in status.held.tenants for key in tenant.keys] if status.held else []
        for field, ids in (("keys_used", list(status.keys_used)), ("held", held_keys)):
            try:
                msgspec.convert(ids, list[uuid.UUID])
            except msgspec.ValidationError:
                raise exceptions.ValidationError({field: ["Keys must be given by their ids."]}) from None
        actions.accept_status(status, actor=request.auth)
        return HttpResponse(status=204)
