"""The shapes that keys, API tokens and gateway tokens share."""

from rest_framework import serializers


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
