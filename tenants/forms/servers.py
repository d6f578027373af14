from django import forms

from tenants.models import Isolation
from tenants.models.servers import ROUTE_CHOICES
from web.forms import ListField, ReasonField


def _money(label: str, places: int, help_text: str = "") -> forms.DecimalField:
    return forms.DecimalField(label=label, min_value=0, max_digits=12, decimal_places=places, help_text=help_text)


class ConnectionForm(forms.Form):
    urls = ListField(
        label="URLs",
        widget=forms.Textarea(attrs={"rows": 2, "placeholder": "http://vllm.internal:8000"}),
        help_text="One for each vLLM process. The portal and the gateways must reach them; tenants must not.",
    )
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="The value of vLLM's --api-key, if it has one. It goes to Vault and is never shown again.",
    )


class RegisterForm(ConnectionForm):
    name = forms.CharField(max_length=50, help_text="Lower-case letters, digits and hyphens.")
    isolation = forms.ChoiceField(
        label="Use", choices=[(Isolation.SHARED, "Shared by tenants"), (Isolation.DEDICATED, "Dedicated to one tenant")]
    )
    field_order = ("name", "urls", "api_key", "isolation")


class ReconnectForm(ConnectionForm):
    reason = ReasonField()


class SettingsForm(forms.Form):
    routes = forms.MultipleChoiceField(
        label="Routes offered",
        choices=ROUTE_CHOICES,
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="A route opens for a model only once verification has cleared it too.",
    )
    extra_fields = ListField(
        label="Extra body fields", required=False, help_text="Fields unknown to the gateway that it should pass on."
    )
    media_hosts = ListField(
        required=False, help_text="Hosts from which the server may fetch images. With none, only inline data works."
    )
    monthly_cost = _money("Fixed cost a month", 2, "Chargeback can split it among the server's tenants.")
    reason = ReasonField()


class ModelForm(forms.Form):
    name = forms.CharField(label="Public name", max_length=200, help_text="What tenants send as the model.")
    prompt_price = _money("Price of a million prompt tokens", 6)
    cached_price = _money("Price of a million cached prompt tokens", 6)
    completion_price = _money("Price of a million completion tokens", 6)
    reason = ReasonField()
