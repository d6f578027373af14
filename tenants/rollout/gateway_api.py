"""The routes that gateways call. Their bodies are the types of `gateway.contract`."""

import re
import uuid
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import exceptions, permissions, views
from rest_framework.request import Request

from gateway import contract
from tenants.authentication import BearerAuthentication
from tenants.rollout import actions, entries, history, queries
from tenants.rollout.models import GatewayCredential
from web.api import TooLarge

T = TypeVar("T")

#: A status can carry a whole config.
MAX_BYTES = 64_000_000

_TRUE = ("1", "true")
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

    def reply(self, body: msgspec.Struct, status: int = 200) -> HttpResponse:
        return HttpResponse(msgspec.json.encode(body), content_type="application/json", status=status)


class ConfigView(GatewayView):
    @extend_schema(
        parameters=[
            OpenApiParameter("changes", bool, description="Send only what differs from the version in If-None-Match."),
            OpenApiParameter("keys", bool, description="With `changes`: send only the keys that differ."),
            OpenApiParameter("unconfirmed_for", int, description="See `gateway.contract.Frozen`."),
            OpenApiParameter("narrowed_to", str, description="See `gateway.contract.Frozen`."),
            OpenApiParameter("If-None-Match", str, OpenApiParameter.HEADER),
            OpenApiParameter(contract.REPLICA_HEADER, str, OpenApiParameter.HEADER),
            OpenApiParameter(contract.INSTANCE_HEADER, str, OpenApiParameter.HEADER),
            OpenApiParameter(contract.LEASE_HEADER, int, OpenApiParameter.HEADER),
            OpenApiParameter(contract.POD_HEADER, str, OpenApiParameter.HEADER),
        ],
        responses={200: OpenApiTypes.OBJECT, 304: None},
    )
    def get(self, request: Any) -> HttpResponse:
        """The config, as `gateway.contract.Config`."""
        name = request.headers.get(contract.REPLICA_HEADER)
        replica = (
            actions.record_heartbeat(name, _instance(request), actor=request.auth, **_terms(request)) if name else None
        )
        held, query = _version(request.headers.get("If-None-Match", "")), request.query_params
        lost = held if held and not queries.in_history(held) else None
        in_doubt = lost and not (replica and actions.notice_divergence(replica, lost, actor=request.auth).reconciled_at)
        if in_doubt or queries.open_divergences().exists():
            seconds, narrowed_to = query.get("unconfirmed_for", ""), _version(query.get("narrowed_to", ""))
            frozen = history.frozen_reply(
                held,
                is_lost=lost is not None,
                unconfirmed_for=int(seconds) if re.fullmatch("[0-9]{1,10}", seconds) else None,
                narrowed_to=narrowed_to if narrowed_to and queries.in_history(narrowed_to) else None,
            )
            return self.reply(frozen, status=409)

        newest = queries.newest_version()
        if held == newest:
            response = HttpResponse(status=304)
        else:
            history.check_before_sending(held)
            if held and not lost and query.get("changes") in _TRUE:
                response = self.reply(entries.changes(newest, held, by_key=query.get("keys") in _TRUE))
            else:
                response = self.reply(msgspec.structs.replace(entries.whole(newest), replaces=lost))
        response["ETag"] = newest.etag
        return response


def _instance(request: Request) -> str:
    if not re.fullmatch("([0-9a-f]{8})?", instance := request.headers.get(contract.INSTANCE_HEADER, "")):
        raise exceptions.ParseError(f"{contract.INSTANCE_HEADER} must be eight lower-case hex digits.")
    return instance


def _terms(request: Request) -> dict[str, Any]:
    lease, pod = request.headers.get(contract.LEASE_HEADER, "0"), request.headers.get(contract.POD_HEADER, "")
    if not re.fullmatch("[0-9]{1,5}", lease) or int(lease) > contract.MAX_LEASE_SECONDS:
        raise exceptions.ParseError(f"{contract.LEASE_HEADER} must be from 0 to {contract.MAX_LEASE_SECONDS} seconds.")
    if pod and not re.fullmatch(contract.POD_PATTERN, pod):
        raise exceptions.ParseError(f"{contract.POD_HEADER} must be a pod's NAMESPACE/NAME/UID.")
    return {"lease": timedelta(seconds=int(lease)) or None, "pod": pod}


def _version(etag: str) -> contract.Version | None:
    found = _ETAG.fullmatch(etag)
    return contract.Version(int(found[1]), found[2]) if found else None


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
        actions.accept_status(status, _instance(request), actor=request.auth)
        return HttpResponse(status=204)
