from django import forms

from web.forms import ReasonField


class RuleForm(forms.Form):
    needs_dedicated = forms.BooleanField(label="Needs a dedicated server", required=False)
    may_share = forms.BooleanField(label="May share a cache in a group", required=False)
    reason = ReasonField()


class GroupForm(forms.Form):
    name = forms.CharField(max_length=50, help_text="Lower-case letters, digits and hyphens.")
    purpose = forms.CharField(max_length=500, required=False, help_text="Why its members may see each other's prompts.")
