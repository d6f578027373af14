from rest_framework import serializers

from tenants.api.serializers import TenantSerializer
from tenants.models import Signature
from tenants.operations.selections import ChangeLimits, RejectRequests, ResumeTenants, SignRequests, SuspendTenants


class SignedSerializer(serializers.Serializer):
    tenant = serializers.CharField()
    capacities = serializers.ListField(child=serializers.ChoiceField(Signature.Capacity.values))
    applied = serializers.BooleanField(help_text="Whether the request is now in force.")


class SigningSerializer(serializers.Serializer):
    signed = SignedSerializer(many=True)


class RejectionSerializer(serializers.Serializer):
    rejected = serializers.ListField(child=serializers.CharField(), help_text="The tenants' slugs.")


class SelectionSerializer(serializers.Serializer):
    tenants = TenantSerializer(many=True)


sign = SignRequests.as_api_view(SigningSerializer)
reject = RejectRequests.as_api_view(RejectionSerializer)
suspend = SuspendTenants.as_api_view(SelectionSerializer)
resume = ResumeTenants.as_api_view(SelectionSerializer)
change_limits = ChangeLimits.as_api_view(SelectionSerializer)
