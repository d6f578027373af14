from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from tenants.authentication import SeesAll
from tenants.operations.policy import ChangeRule, CreateGroup, GroupInput, RuleFields
from tenants.queries.policy import groups_with_members, rules


class RuleSerializer(RuleFields):
    sensitivity = serializers.CharField()


class PolicySerializer(serializers.Serializer):
    rules = RuleSerializer(many=True)


class GroupSerializer(GroupInput):
    members = serializers.ListField(child=serializers.CharField())


class Policy(views.APIView):
    """Which sensitivities need a dedicated server, and which may share a cache."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=PolicySerializer)
    def get(self, request: Any) -> Response:
        return Response(PolicySerializer({"rules": rules().values()}).data)


class Rule(views.APIView):
    permission_classes = (SeesAll,)

    put = ChangeRule.as_api_method(RuleSerializer)


class Groups(generics.ListAPIView):
    """Sharing groups. A tenant joins one by a change of its `group`."""

    permission_classes = (SeesAll,)
    queryset = groups_with_members()
    serializer_class = GroupSerializer

    post = CreateGroup.as_api_method(GroupSerializer, 201)


urlpatterns = [
    path("policy/", Policy.as_view(), name="policy"),
    path("policy/<slug:sensitivity>/", Rule.as_view(), name="policy-rule"),
    path("groups/", Groups.as_view(), name="group-list"),
]
