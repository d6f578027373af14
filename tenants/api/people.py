from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema, extend_schema_field, inline_serializer
from rest_framework import serializers, views
from rest_framework.decorators import action
from rest_framework.response import Response

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.authentication import SeesAll
from tenants.filters import PersonFilter
from tenants.models import DutyKind, Person, Role
from tenants.operations import people
from tenants.operations.preferences import SetTimeZone
from tenants.operations.tokens import IssueToken
from tenants.queries import people as queries
from tenants.queries.duties import assignments
from tenants.queries.tokens import pauses_at
from web.views import ResourceViewSet, api_view

MAX_TIES = 1000


def _roles(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.ChoiceField(Role.values), **options)


class TieSerializer(serializers.Serializer):
    slug = serializers.CharField(source="tenant.slug")
    capacity = serializers.ChoiceField(["owner", "maintainer", "member"])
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
    time_zone = serializers.CharField(allow_blank=True, help_text="Of their pages. Empty means the installation's.")

    @extend_schema_field(serializers.ChoiceField(list(queries.STATES)))
    def get_state(self, person: Person) -> str:
        return queries.state_of(person)

    def get_duties(self, person: Person) -> list[str]:
        return sorted(duty.kind for duty in person.duties.all())


class PersonDetailSerializer(PersonSerializer):
    tenants = serializers.SerializerMethodField(help_text=f"At most {MAX_TIES:,} in each capacity.")
    tokens_pause_at = serializers.SerializerMethodField(help_text="Signing in to the portal moves this on.")

    @extend_schema_field(TieSerializer(many=True))
    def get_tenants(self, person: Person) -> Any:
        return TieSerializer(queries.ties_of(person, MAX_TIES), many=True).data

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_tokens_pause_at(self, person: Person) -> Any:
        return pauses_at(person)


class MeSerializer(PersonDetailSerializer):
    token = serializers.SerializerMethodField(help_text="The token that made this call.")
    currency = serializers.SerializerMethodField(help_text="Of every amount in the API. Empty if none is set.")

    def get_currency(self, person: Person) -> str:
        return settings.CURRENCY

    @extend_schema_field(CredentialSerializer)
    def get_token(self, person: Person) -> Any:
        return CredentialSerializer(self.context["request"].auth).data


class SeenKeySerializer(CredentialSerializer):
    tenant = serializers.CharField()


class SecretsSeenSerializer(serializers.Serializer):
    keys = SeenKeySerializer(many=True)
    automation_tokens = CredentialSerializer(many=True)


class People(ResourceViewSet):
    """People and automation accounts. Only a security owner changes them."""

    permission_classes = [SeesAll]
    queryset = Person.objects.none()
    visible_to = queries.people_for
    serializer_class, detail_serializer_class = PersonSerializer, PersonDetailSerializer
    filterset_class = PersonFilter
    lookup_value_regex = "[0-9]{1,18}"

    create = people.AddPerson.as_api_method(PersonDetailSerializer, 201)
    automation = people.AddAutomation.as_api_action("automation", PersonDetailSerializer, 201, detail=False)
    roles = people.GrantRoles.as_api_action("roles", PersonDetailSerializer)
    deactivate = people.Deactivate.as_api_action("deactivate", PersonDetailSerializer)
    reactivate = people.Reactivate.as_api_action("reactivate", PersonDetailSerializer)
    unlink = people.Unlink.as_api_action("unlink", PersonDetailSerializer)
    release_address = people.ReleaseAddress.as_api_action("release_address", PersonDetailSerializer)
    issue_token = IssueToken.as_api_action("issue_token", SecretSerializer, 201, url_path="tokens")

    @extend_schema(responses=SecretsSeenSerializer)
    @action(["get"], detail=True, url_path="secrets-seen")
    def secrets_seen(self, request: Any, pk: str) -> Response:
        """The working keys and automation tokens that were shown to them: what to replace when they leave."""
        person = self.get_object()
        seen = {"keys": queries.keys_seen_by(person), "automation_tokens": queries.automation_tokens_seen_by(person)}
        return Response(SecretsSeenSerializer(seen).data)


@api_view(MeSerializer)
def me(request: Any) -> Any:
    """Who the caller is, and what they may reach."""
    return request.user


class DutySerializer(serializers.Serializer):
    kind = serializers.ChoiceField(DutyKind.values)
    purpose = serializers.CharField()
    holder = serializers.CharField(allow_null=True, help_text="Who was last named. They may since have left.")
    vacant = serializers.BooleanField()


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
        return Response({"results": DutySerializer(assignments(), many=True).data, "next": None})


set_time_zone = SetTimeZone.as_api_view(PersonSerializer)
assign_duty = people.AssignDuty.as_api_view(DutySerializer)
