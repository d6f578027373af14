from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.http import Http404
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field, inline_serializer
from rest_framework import routers, serializers, views, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from tenants.actions import people as actions
from tenants.api import tokens
from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.authentication import SeesAll
from tenants.filters import PersonFilter
from tenants.models import DutyKind, Person, Role
from tenants.models.servers import validate_slug
from tenants.permissions import can_secure
from tenants.queries import people as queries
from tenants.queries.duties import Post, posts
from tenants.queries.tokens import pauses_at
from web.api import Input, ReasonInput

MOST_TIES = 1000


def _roles(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.ChoiceField(Role.values), **options)


class TieSerializer(serializers.Serializer):
    slug = serializers.CharField(source="tenant.slug")
    capacity = serializers.ChoiceField(["owner", "member"])
    given_by = serializers.ChoiceField(["register", "provider"])


class PersonSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    email = serializers.CharField()
    name = serializers.CharField(allow_blank=True)
    state = serializers.SerializerMethodField()
    is_automation = serializers.BooleanField()
    roles = _roles(help_text="Those in force: the granted ones and the provider's, or none while deactivated.")
    granted_roles = _roles()
    provider_roles = _roles()
    duties = serializers.SerializerMethodField()
    issuer = serializers.CharField(allow_blank=True)
    subject = serializers.CharField(allow_blank=True)
    last_signed_in_at = serializers.DateTimeField(source="last_login", allow_null=True)
    deactivated_at = serializers.DateTimeField(allow_null=True)

    @extend_schema_field(serializers.ChoiceField(list(queries.STATES)))
    def get_state(self, person: Person) -> str:
        return queries.state_of(person)

    def get_duties(self, person: Person) -> list[str]:
        return sorted(duty.kind for duty in person.duties.all())


class PersonDetailSerializer(PersonSerializer):
    tenants = serializers.SerializerMethodField(help_text=f"At most {MOST_TIES:,} in each capacity.")
    tokens_pause_at = serializers.SerializerMethodField(help_text="Signing in to the portal moves this on.")

    @extend_schema_field(TieSerializer(many=True))
    def get_tenants(self, person: Person) -> Any:
        return TieSerializer(queries.ties_of(person, MOST_TIES), many=True).data

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_tokens_pause_at(self, person: Person) -> Any:
        return pauses_at(person)


class MeSerializer(PersonDetailSerializer):
    token = serializers.SerializerMethodField(help_text="The token that made this call.")

    @extend_schema_field(CredentialSerializer)
    def get_token(self, person: Person) -> Any:
        return CredentialSerializer(self.context["token"]).data


class SeenKeySerializer(CredentialSerializer):
    tenant = serializers.CharField()


class SecretsSeenSerializer(serializers.Serializer):
    keys = SeenKeySerializer(many=True)
    automation_tokens = CredentialSerializer(many=True)


class PersonInput(ReasonInput):
    email = serializers.EmailField(max_length=254)
    name = serializers.CharField(max_length=200, required=False, allow_blank=True)
    roles = _roles(required=False, max_length=10)


class AutomationInput(ReasonInput):
    name = serializers.CharField(max_length=50, validators=[validate_slug])
    roles = _roles(required=False, max_length=10)


class RolesInput(ReasonInput):
    roles = _roles(max_length=10, help_text="Replaces the granted roles.")


class People(viewsets.ReadOnlyModelViewSet):
    """People and automation accounts. Only a security owner changes them."""

    request: Any
    permission_classes = [SeesAll]
    queryset = Person.objects.none()
    filterset_class = PersonFilter
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Person]:
        return queries.people_for(self.request.user)

    def get_serializer_class(self) -> type[PersonSerializer]:
        return PersonSerializer if self.action == "list" else PersonDetailSerializer

    @extend_schema(request=PersonInput, responses={201: PersonDetailSerializer})
    def create(self, request: Any) -> Response:
        """List someone by address. They are linked to the provider at their first sign-in."""
        return self.add(actions.add_person, PersonInput)

    @extend_schema(request=AutomationInput, responses={201: PersonDetailSerializer})
    @action(["post"], detail=False)
    def automation(self, request: Any) -> Response:
        """Add an account for a program."""
        return self.add(actions.add_automation, AutomationInput)

    @extend_schema(request=RolesInput)
    @action(["post"], detail=True)
    def roles(self, request: Any, pk: str) -> Response:
        """Set the granted roles. Those from the provider's groups stay."""
        return self.run(actions.grant_roles, RolesInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def deactivate(self, request: Any, pk: str) -> Response:
        """End their sessions and revoke their tokens at once."""
        return self.run(actions.deactivate, ReasonInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def reactivate(self, request: Any, pk: str) -> Response:
        """Let them sign in again. No session or token comes back."""
        return self.run(actions.reactivate, ReasonInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def unlink(self, request: Any, pk: str) -> Response:
        """Forget their account at the provider, so that another with the same verified address can be linked."""
        return self.run(actions.unlink, ReasonInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True, url_path="release-address")
    def release_address(self, request: Any, pk: str) -> Response:
        """Free a deactivated person's address for someone else."""
        return self.run(actions.release_address, ReasonInput)

    @extend_schema(responses=SecretsSeenSerializer)
    @action(["get"], detail=True, url_path="secrets-seen")
    def secrets_seen(self, request: Any, pk: str) -> Response:
        """The working keys and automation tokens that were shown to them: what to replace when they leave."""
        person = self.get_object()
        seen = {"keys": queries.keys_seen_by(person), "automation_tokens": queries.automation_tokens_seen_by(person)}
        return Response(SecretsSeenSerializer(seen).data)

    @extend_schema(request=tokens.TokenInput, responses={201: SecretSerializer})
    @action(["post"], detail=True, url_path="tokens")
    def issue_token(self, request: Any, pk: str) -> Response:
        """Issue a token for an automation account. It cannot outlive the token that asks."""
        return tokens.issue(request, self.get_object())

    def add(self, perform: Callable[..., Person], body: type[Input]) -> Response:
        require(self.request.user, can_secure)
        person = perform(actor=self.request.user, **body.read(self.request))
        return Response(self.get_serializer(person).data, status=201)

    def run(self, perform: Callable[..., None], body: type[Input]) -> Response:
        require(self.request.user, can_secure)
        person = self.get_object()
        perform(person, actor=self.request.user, **body.read(self.request))
        return Response(self.get_serializer(person).data)


class Me(views.APIView):
    """Who the caller is, and what they may reach."""

    @extend_schema(responses=MeSerializer)
    def get(self, request: Any) -> Response:
        return Response(MeSerializer(request.user, context={"token": request.auth}).data)


class DutySerializer(serializers.Serializer):
    kind = serializers.ChoiceField(DutyKind.values)
    purpose = serializers.CharField()
    holder = serializers.CharField(allow_null=True, help_text="Who was last named. They may since have left.")
    vacant = serializers.BooleanField()


class DutyInput(ReasonInput):
    holder = serializers.EmailField(max_length=254)

    def validate_holder(self, address: str) -> Person:
        if (holder := Person.objects.filter(email=address.lower()).first()) is None:
            raise serializers.ValidationError("Nobody has this address. Add the person first.")
        return holder


class Duties(views.APIView):
    """Who is accountable for each recurring duty."""

    permission_classes = [SeesAll]

    @extend_schema(
        operation_id="duties_list",
        responses=inline_serializer(
            "Duties", {"results": DutySerializer(many=True), "next": serializers.URLField(allow_null=True)}
        ),
    )
    def get(self, request: Any) -> Response:
        return Response({"results": DutySerializer(posts(), many=True).data, "next": None})


class AssignDuty(views.APIView):
    """Name the one person accountable for a duty."""

    @extend_schema(request=DutyInput, responses=DutySerializer)
    def post(self, request: Any, kind: str) -> Response:
        require(request.user, can_secure)
        if kind not in DutyKind.values:
            raise Http404
        body = DutyInput.read(request)
        actions.assign_duty(DutyKind(kind), actor=request.user, **body)
        return Response(DutySerializer(Post(DutyKind(kind), body["holder"])).data)


router = routers.SimpleRouter()
router.register("people", People)
router.register("tokens", tokens.Tokens, basename="token")
urlpatterns = [
    path("me/", Me.as_view(), name="me"),
    path("duties/", Duties.as_view(), name="duties"),
    path("duties/<slug:kind>/assign/", AssignDuty.as_view(), name="assign-duty"),
    *router.urls,
]
