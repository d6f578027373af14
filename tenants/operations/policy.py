from typing import Any

from django import forms
from django.http import Http404
from rest_framework import serializers

from tenants.actions import policy
from tenants.queries.policy import groups_with_members, rules
from web.api import Input, ReasonInput
from web.operations import Operation


class RuleFields(serializers.Serializer):
    needs_dedicated = serializers.BooleanField(label="Needs a dedicated server")
    may_share = serializers.BooleanField(label="May share a cache in a group")


class RuleInput(ReasonInput, RuleFields):
    pass


class GroupInput(Input):
    name = serializers.CharField(max_length=50, help_text="Lower-case letters, digits and hyphens.")
    purpose = serializers.CharField(
        max_length=500, required=False, allow_blank=True, help_text="Why its members may see each other's prompts."
    )


class ChangeRule(Operation):
    """Requests that break the policy are refused, and cannot be signed if they are already waiting. A rule that an
    approved tenant would break is refused."""

    action = policy.change_rule
    input = RuleInput
    title, submit = "Policy for {subject} tenants", "Save policy"
    done = "The policy is saved."
    back = "tenants:policy"

    def find(self, url: dict[str, Any]) -> str:
        if url["sensitivity"] not in rules():
            raise Http404
        return url["sensitivity"]

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = forms.model_to_dict(rules()[self.subject])

    def shown(self, result: Any) -> Any:
        return rules()[self.subject]


class CreateGroup(Operation):
    """Members of a sharing group have one salt. They reuse each other's cache, and can learn each other's prompts."""

    action = policy.create_group
    input = GroupInput
    title, submit = "Create a sharing group", "Create group"
    done = "The group is created. To add a tenant, change that tenant's cache scope."
    back = "tenants:policy"

    def shown(self, result: Any) -> Any:
        return groups_with_members().get(pk=result.pk)
