from typing import Any

from rest_framework import serializers

from tenants.authentication import SeesAll
from tenants.operations.policy import ChangeRule, CreateGroup, GroupInput, RuleFields
from tenants.queries.policy import groups_with_members, rules
from web.views import api_list, api_view


class RuleSerializer(RuleFields):
    sensitivity = serializers.CharField()


class PolicySerializer(serializers.Serializer):
    rules = RuleSerializer(many=True)


class GroupSerializer(GroupInput):
    members = serializers.ListField(child=serializers.CharField())


@api_view(PolicySerializer, SeesAll)
def policy(request: Any) -> Any:
    """Which sensitivities need a dedicated server, and which may share a cache."""
    return {"rules": rules().values()}


@api_list(GroupSerializer, SeesAll, post=CreateGroup.as_api_method(GroupSerializer, 201))
def groups(request: Any) -> Any:
    """Sharing groups. A tenant joins one by a change of its `group`."""
    return groups_with_members()


change_rule = ChangeRule.as_api_view(RuleSerializer, method="put")
