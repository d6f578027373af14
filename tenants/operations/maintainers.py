from typing import Any

from django import forms
from django.urls import reverse
from rest_framework import serializers

from tenants import permissions
from tenants.actions import maintainers
from tenants.models import Person
from tenants.queries.people import keys_seen_by
from tenants.queries.register import maintainers_for, tenants_for
from web.api import ReasonInput
from web.operations import Operation


class MaintainerInput(ReasonInput):
    email = serializers.EmailField(
        label="E-mail address", max_length=254, help_text="They need not have signed in yet."
    )
    may_approve = serializers.BooleanField(
        label="May approve changes in my place",
        default=False,
        help_text="So that nothing waits while you are away. A security owner still confirms each change. "
        "Transfers, sharing and reviews stay yours.",
    )


class NameMaintainer(Operation):
    """A maintainer issues, replaces and revokes the tenant's keys, asks for changes, and gets its mail. Naming someone
    again changes whether they may approve."""

    action = maintainers.name_maintainer
    input = MaintainerInput
    queryset = tenants_for
    title, submit = "Name a maintainer of {subject.name}", "Save maintainer"
    done = "The maintainer is saved."

    def prepare_form(self, form: forms.Form) -> None:
        for maintainer in self.subject.maintainers.select_related("person"):
            if str(maintainer.pk) == self.request.GET.get("maintainer"):
                form.initial = {"email": maintainer.person.email, "may_approve": maintainer.may_approve}


class RemoveMaintainer(Operation):
    """What they approved that is still open becomes void. Keys that they saw keep working, and are flagged for
    replacement."""

    action = maintainers.remove_maintainer
    queryset = maintainers_for
    subject_permission = permissions.can_remove_maintainer
    title, submit, danger = "Remove {subject} from {subject.tenant.name}", "Remove maintainer", True
    done = "{subject} is no longer a maintainer."
    back, back_with = "tenants:tenant", "{subject.tenant.slug}"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        seen = keys_seen_by(self.subject.person).filter(tenant=self.subject.tenant)
        names = ", ".join(key.name for key in seen)
        return {"warning": f"They have seen these keys: {names}." if names else ""}

    def next_url(self, result: None) -> str:
        """Someone who steps down may no longer see the tenant."""
        visible = tenants_for(Person.objects.get(pk=self.user.pk)).filter(pk=self.subject.tenant_id)
        return self.back_url() if visible.exists() else reverse("tenants:tenants")

    def shown(self, result: None) -> None:
        return None
