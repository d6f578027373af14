"""The shapes that keys, API tokens and gateway tokens share."""

from datetime import timedelta
from typing import Any

from rest_framework import serializers
from rest_framework.response import Response

from tenants.actions.credentials import LONGEST_GRACE
from tenants.models import Credential
from web.api import Input, ReasonInput


class CredentialSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    name = serializers.CharField()
    state = serializers.ChoiceField(["active", "in_grace", "expired", "revoked"])
    owner = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    revoked_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class SecretSerializer(CredentialSerializer):
    secret = serializers.CharField(help_text="Shown this once.")


class IssueInput(Input):
    name = serializers.CharField(max_length=100)
    expires_at = serializers.DateTimeField(required=False, allow_null=True)


class ReplaceInput(ReasonInput):
    grace_seconds = serializers.IntegerField(min_value=0, max_value=int(LONGEST_GRACE.total_seconds()), default=86_400)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {"reason": attrs["reason"], "grace": timedelta(seconds=attrs["grace_seconds"])}


def issued(credential: Credential, secret: str) -> Response:
    body = {**CredentialSerializer(credential).data, "secret": secret}
    return Response(body, status=201, headers={"Cache-Control": "no-store"})
