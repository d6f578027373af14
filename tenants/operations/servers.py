from typing import Any, ClassVar

from django import forms
from django.db.models import QuerySet
from rest_framework import serializers

from gateway.contract import ALL_ROUTES
from tenants.actions import servers
from tenants.discovery import MAX_URLS
from tenants.models import Isolation, Server, Tenant
from tenants.models.servers import MAX_CAPACITY, MAX_HIDDEN_ENGINES, REFUSABLE, ROUTE_CHOICES
from tenants.permissions import can_operate, can_secure
from tenants.queries.servers import replicas_without_shapes, tenants_on
from tenants.rollout.endpoints import can_carry
from tenants.sources import FORMS
from web.api import Input, ReasonInput
from web.operations import Operation

_USES = [(Isolation.SHARED, "Shared by tenants"), (Isolation.DEDICATED, "Dedicated to one tenant")]
_REFUSALS = [
    ("media", "Media: images, audio and video"),
    ("structured_output", "Structured output: JSON schemas, grammars, and tool calls that are forced or strict"),
]


def _texts(max_length: int = 100, **options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=500), max_length=max_length, **options)


class ConnectionFields(serializers.Serializer):
    urls = _texts(
        MAX_URLS,
        label="URLs",
        required=False,
        help_text="One for each vLLM process or router. The portal and the gateways must reach them; tenants must not.",
        style={"widget": forms.Textarea({"rows": 2, "placeholder": "http://vllm.internal:8000"})},
    )
    source = serializers.CharField(  # type: ignore[assignment]
        label="Or a source to follow",
        required=False,
        allow_blank=True,
        max_length=250,
        help_text=f"For pods that come and go: {FORMS}. Each gets the API key, and serves once it has passed the "
        "checks. Whoever can change the source decides where prompts go.",
        style={"widget": forms.TextInput({"placeholder": "kubernetes://vllm.models:8000"})},
    )
    api_key = serializers.CharField(
        label="API key",
        required=False,
        allow_blank=True,
        max_length=1000,
        help_text="The value of vLLM's --api-key, if it has one. It goes to Vault and is never shown again.",
        style={"widget": forms.PasswordInput({"autocomplete": "new-password"})},
    )


class SettingsFields(serializers.Serializer):
    routes = serializers.ListField(
        child=serializers.ChoiceField(list(ALL_ROUTES)),
        max_length=len(ALL_ROUTES),
        required=False,
        label="Routes offered",
        help_text="A route opens for a model only once it has also passed the isolation checks.",
        style={"choices": ROUTE_CHOICES},
    )
    extra_fields = _texts(
        label="Extra body fields", required=False, help_text="Fields unknown to the gateway that it should pass on."
    )
    media_hosts = _texts(
        required=False, help_text="Hosts from which the server may fetch images. With none, only inline data works."
    )
    hidden_engines = serializers.IntegerField(
        min_value=1,
        max_value=MAX_HIDDEN_ENGINES,
        required=False,
        initial=Server._meta.get_field("hidden_engines").default,
        label="Engines behind one URL, at most",
        help_text="Count data-parallel ranks, and the pods behind a router or Service. The checks are sized from "
        "this: too high makes them slower, and too low can miss an engine that leaks.",
        style={"required": False},
    )
    capacity = serializers.IntegerField(
        min_value=1,
        max_value=MAX_CAPACITY,
        required=False,
        allow_null=True,
        label="Capacity of each URL",
        help_text="Sequences at once, at most --max-num-seqs times its engines. Further requests wait at the gateways "
        "and get places by their tenants' weights. If empty, one tenant's burst can hold up all the others.",
    )
    fair_router = serializers.BooleanField(
        required=False,
        label="The URLs lead to a router that queues fairly, such as llm-d",
        help_text="Gateways tell it each request's tenant and leave the queueing to it.",
    )
    monthly_cost = serializers.DecimalField(
        12,
        2,
        min_value=0,
        required=False,
        label="Fixed cost a month",
        help_text="Chargeback can split it among the server's tenants.",
    )


class ServerInput(Input, ConnectionFields, SettingsFields):
    name = serializers.CharField(max_length=50, help_text="Lower-case letters, digits and hyphens.")
    isolation = serializers.ChoiceField(Isolation.values, required=False, label="Use", style={"choices": _USES})


class ReconnectInput(ReasonInput, ConnectionFields):
    pass


class SettingsInput(ReasonInput, SettingsFields):
    pass


class RefusalsInput(ReasonInput):
    refuse = serializers.ListField(
        child=serializers.ChoiceField(list(REFUSABLE)),
        max_length=len(REFUSABLE),
        help_text="What is left out is allowed, once it has passed the checks.",
        style={"choices": _REFUSALS},
    )
    accept_audio = serializers.BooleanField(
        label="Accept the media caches for transcription and translation",
        required=False,
        help_text="These routes take no salt. They open only where a check then finds no prefix cache.",
    )


class ServerOperation(Operation):
    queryset: ClassVar[Any] = Server.objects.all()
    permission = can_operate

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = forms.model_to_dict(self.subject, form.fields)

    def affected(self) -> QuerySet[Tenant]:
        return tenants_on(self.subject)

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        """A number that is left empty keeps its value, but for the capacity, which can be absent."""
        return {name: value for name, value in form.cleaned_data.items() if value is not None or name == "capacity"}


class RegisterServer(ServerOperation):
    """Saltern asks each URL for its version and its models. At least one must answer now."""

    action = servers.register_server
    input = ServerInput
    title, submit = "Register a server", "Register server"
    done = "The server is registered, with the models that it listed."
    back = "tenants:servers"

    def prepare_form(self, form: forms.Form) -> None:
        shown = ("name", "urls", "source", "api_key", "isolation", "hidden_engines")
        form.fields = {name: form.fields[name] for name in shown}


class ReconnectServer(ServerOperation):
    """A new URL serves tenants only after it has passed the isolation checks, so keep an old one until then, or their
    traffic stops meanwhile. Whatever answers there sees their prompts and salts. Give the API key even if it stays the
    same: a stored key is never sent to a new address. To replace the key without downtime, first restart vLLM with
    both (--api-key OLD NEW)."""

    action = servers.reconnect_server
    input = ReconnectInput
    title, submit = "Change the URLs or API key of {subject}", "Save connection"
    done = "The connection is changed."
    impact = "This may stop requests from"

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = {"source": self.subject.source} if self.subject.source else {"urls": self.subject.urls}


class ChangeServer(ServerOperation):
    """Change what gateways pass to the server, its capacity, how thoroughly it is checked, or its fixed cost."""

    action = servers.change_server
    input = SettingsInput
    title, submit = "Settings of {subject}", "Save settings"
    done = "The settings are saved."
    impact = "Taking away a route or a media host stops such requests from"


class SetRefusals(ServerOperation):
    """vLLM caches processed media and compiled grammars by their content, and no salt covers those caches. By timing,
    a tenant could learn that another has sent the same image or schema. Gateways answer a refused request with an
    error that says why."""

    action = servers.set_refusals
    input = RefusalsInput
    permission = can_secure
    title, submit = "Refuse media or structured output on {subject}", "Save refusals"
    done = "The refusals are saved."
    impact = "This may stop requests from"
    template = "tenants/server_form.html"

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = {"refuse": self.subject.refusals, "accept_audio": self.subject.audio_accepted}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        offered = self.subject.offered_routes
        lost = {name: [route for route in offered if can_carry(route, shapes)] for name, shapes in REFUSABLE.items()}
        return {"old_replicas": replicas_without_shapes(), "lost_routes": lost}


class DiscoverServer(ServerOperation):
    """Have the worker ask each of the server's URLs for its version and models now."""

    action = servers.request_discovery
    input = None
    title, submit = "Discover {subject}", "Discover now"
    done = "The worker is asking the server for its version and models."


class DropPreviousKey(ServerOperation):
    """Gateways stop using the former API key. Afterwards, restart vLLM with the new key alone."""

    action = servers.drop_previous_api_key
    title, submit = "Drop the former API key of {subject}", "Drop former key"
    done = "The former API key is no longer used."


class RetireServer(ServerOperation):
    """Take a server that no tenant uses out of service. Gateways forget it, and its history stays. This cannot be
    undone."""

    action = servers.retire_server
    title, submit, danger = "Retire {subject}", "Retire server", True
    done = "{subject} is retired."
    impact = "Replace or retire its models first. It still serves"
