from typing import Any

from django.http import Http404
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response

from tenants.actions import policy as actions
from tenants.authentication import SeesAll
from tenants.queries.policy import groups_with_members, rules
from web.api import Input, ReasonInput


class RuleFields(serializers.Serializer):
    needs_dedicated = serializers.BooleanField()
    may_share = serializers.BooleanField()


class RuleSerializer(RuleFields):
    sensitivity = serializers.CharField()


class PolicySerializer(serializers.Serializer):
    rules = RuleSerializer(many=True)


class RuleInput(ReasonInput, RuleFields):
    pass


class GroupInput(Input):
    name = serializers.CharField(max_length=50)
    purpose = serializers.CharField(max_length=500, required=False, allow_blank=True)


class GroupSerializer(GroupInput):
    members = serializers.ListField(child=serializers.CharField())


class Policy(views.APIView):
    """Which sensitivities need a dedicated server, and which may share a cache."""

    permission_classes = (SeesAll,)

    @extend_schema(responses=PolicySerializer)
    def get(self, request: Any) -> Response:
        return Response(PolicySerializer({"rules": rules().values()}).data)


class Rule(views.APIView):
    """Set the rule for one sensitivity. It is refused while an approved tenant would break it."""

    permission_classes = (SeesAll,)

    @extend_schema(request=RuleInput, responses=RuleSerializer)
    def put(self, request: Any, sensitivity: str) -> Response:
        if sensitivity not in rules():
            raise Http404
        actions.change_rule(sensitivity, actor=request.user, **RuleInput.read(request))
        return Response(RuleSerializer(rules()[sensitivity]).data)


class Groups(generics.ListAPIView):
    """Sharing groups. A tenant joins one by a change of its `group`."""

    permission_classes = (SeesAll,)
    queryset = groups_with_members()
    serializer_class = GroupSerializer

    @extend_schema(request=GroupInput, responses={201: GroupSerializer})
    def post(self, request: Any) -> Response:
        group = actions.create_group(actor=request.user, **GroupInput.read(request))
        return Response(GroupSerializer(groups_with_members().get(pk=group.pk)).data, status=201)


urlpatterns = [
    path("policy/", Policy.as_view(), name="policy"),
    path("policy/<slug:sensitivity>/", Rule.as_view(), name="policy-rule"),
    path("groups/", Groups.as_view(), name="group-list"),
]
