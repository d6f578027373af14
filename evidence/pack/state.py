"""The tables of how things stood when the pack was taken."""

from collections.abc import Iterator

from django.db.models import Prefetch, Q

from evidence import queries
from evidence.pack.scope import Scope
from evidence.pack.table import CHUNK, Row, streamed, table
from tenants.models import ApiToken, Key, Person, Signature
from tenants.queries.duties import assignments
from tenants.queries.register import terms_of, with_terms
from tenants.queries.servers import endpoint_routes
from tenants.rollout.models import GatewayCredential
from tenants.rollout.queries import newest_version, replica_state


@table(
    "Register",
    "tenant* name* status* owner* sensitivity* data_classes funder models* rpm tpm concurrency budget "
    "weight latency_objective_ms live_at status_since salt_since* revision",
)
def register(scope: Scope) -> Iterator[Row]:
    """Each tenant with its terms, and when its salt last changed."""
    for tenant in with_terms(scope.tenants()).iterator(chunk_size=CHUNK):
        salt_since = tenant.salt.switched_at if tenant.salt else None
        yield vars(tenant) | terms_of(tenant).values() | {"tenant": tenant.slug, "salt_since": salt_since}


@table(
    "Isolation decisions",
    "tenant* sensitivity isolation* cache_scope* user_source -group -never_share reason* confirmed_by* confirmed_at*",
)
def isolation_decisions(scope: Scope) -> Iterator[Row]:
    """How each tenant is kept apart, and the security owner who last confirmed that."""
    confirming = Signature.objects.filter(
        capacity=Signature.Capacity.SECURITY, request__state="applied", voided_at=None
    )
    signatures = Prefetch("requests__signatures", confirming.select_related("person"))
    for tenant in scope.tenants().select_related("group").prefetch_related(signatures).iterator(chunk_size=CHUNK):
        signed = [signature for request in tenant.requests.all() for signature in request.signatures.all()]
        last = max(signed, key=lambda signature: signature.signed_at, default=None)
        confirmed = {"confirmed_by": last and last.person, "confirmed_at": last and last.signed_at}
        yield vars(tenant) | confirmed | {"tenant": tenant, "group": tenant.group, "reason": tenant.isolation_reason}


@table(
    "Servers",
    "name* isolation* -dedicated_to* version* simulated* state* -urls -extra_fields -media_hosts hidden_engines* "
    "refused_shapes* audio_accepted capacity",
)
def servers(scope: Scope) -> Iterator[Row]:
    """The vLLM deployments, with the version that each last reported. Their checks assume that one URL hides no more
    than the stated number of engines."""
    return streamed(scope.servers().select_related("dedicated_to").prefetch_related("endpoints"))


@table("Endpoints", "server* endpoint* -url* state* version* simulated answered_at* open_routes* closed_shapes*")
def endpoints(scope: Scope) -> Iterator[Row]:
    """Each URL of each server in use, with the routes on which it gets tenants' requests."""
    covered = set(scope.models().values_list("server", "name"))
    for server in scope.servers().filter(retired_at=None).prefetch_related("served_models", "endpoints"):
        for number, found in enumerate(endpoint_routes(server), 1):
            opened = [route for route in found.routes if (server.pk, route.model) in covered]
            yield vars(found.endpoint) | {
                "server": server,
                "endpoint": number,
                "state": found.endpoint.state,
                "answered_at": found.endpoint.discovered_at,
                "open_routes": [f"{route.model} {route.route}" for route in opened],
                "closed_shapes": [
                    f"{route.model} {route.route} {shape} ({why})"
                    for route in opened
                    for shape, why in route.closed_shapes.items()
                ],
            }


@table(
    "Routes",
    "server* model* route* open* outcome* method* stale* simulated checked_at* explanation -summary run "
    "-url* closed_shapes confirmed_at",
)
def routes(scope: Scope) -> Iterator[Row]:
    """What the latest checks showed of each route at each endpoint, and whether the gateway opens it."""
    for panel in scope.panels:
        for row in panel.served:
            standing = row.standing
            place = {"server": panel.server, "model": standing.model.name, "simulated": panel.server.simulated}
            judged = {"open": standing.is_open, "stale": row.stale, "explanation": standing.explanation}
            yield vars(standing) | place | judged | {"run": standing.run_id}


@table("Statements required", "statement* subject* state* wording* signed_by* signed_at expires_at* doubt -note")
def statements_required(scope: Scope) -> Iterator[Row]:
    """What Saltern cannot test. Each is a person's word, and none was measured."""
    for required in queries.requirements(scope.servers().filter(retired_at=None)):
        signed = required.statement
        yield {
            "statement": required.kind.label,
            "subject": required.subject,
            "state": required.state,
            "wording": required.wording,
            "signed_by": signed and signed.signer,
            **{name: getattr(signed, name, None) for name in ("signed_at", "expires_at", "doubt", "note")},
        }


@table("Roles", "email* name* roles* is_automation* is_active* deactivated_at last_login", whole_only=True)
def access_roles(scope: Scope) -> Iterator[Row]:
    """Everyone with a role that reaches across tenants."""
    staff = Person.objects.exclude(granted_roles=[], provider_roles=[])
    return streamed(staff, roles=lambda person: sorted({*person.granted_roles, *person.provider_roles}))


@table("People of tenants", "tenant* person* role* from_provider is_active*")
def access_members(scope: Scope) -> Iterator[Row]:
    """Who can see each tenant in the portal."""
    for tenant in with_terms(scope.tenants()).prefetch_related("maintainers__person").iterator(chunk_size=CHUNK):
        roles = {False: "maintainer", True: "maintainer who may approve"}
        members = [(held.person, roles[held.may_approve], False) for held in tenant.maintainers.all()]
        members += [(held.person, "member", held.from_provider) for held in tenant.memberships.all()]
        for person, role, from_provider in [(tenant.owner, "owner", False), *members]:
            held = {"role": role, "from_provider": from_provider, "is_active": person.is_active}
            yield {"tenant": tenant, "person": person, **held}


@table(
    "Keys",
    "id tenant* name* owner* state* only_models created_at* expires_at* revoked_at replaced_at last_used_at",
)
def access_keys(scope: Scope) -> Iterator[Row]:
    """The tenants' keys that were unrevoked in the period or are now. Neither a key nor its digest is here."""
    keys = Key.objects.filter(scope.overlapping("created_at", "revoked_at") | Q(revoked_at=None), probe=False)
    return streamed(scope.own(keys).select_related("tenant", "owner").order_by("tenant__slug", "created_at"))


@table("Tokens", "id opens name owner state created_at expires_at revoked_at last_used_at", whole_only=True)
def access_tokens(scope: Scope) -> Iterator[Row]:
    """The API and gateway tokens that were unrevoked in the period or are now."""
    relevant = scope.overlapping("created_at", "revoked_at") | Q(revoked_at=None)
    yield from streamed(ApiToken.objects.filter(relevant).select_related("owner"), opens=lambda _: "REST API")
    yield from streamed(GatewayCredential.objects.filter(relevant), opens=lambda _: "gateway config")


@table("Duties", "duty* purpose* -holder* state*")
def duties(scope: Scope) -> Iterator[Row]:
    """The recurring jobs, each of which needs one accountable person."""
    for duty in assignments():
        state = "vacant" if duty.vacant else "held"
        yield {"duty": duty.kind.label, "purpose": duty.purpose, "holder": duty.holder, "state": state}


@table("Gateway replicas", "name* state* applied* policy* last_seen*", whole_only=True)
def replicas(scope: Scope) -> Iterator[Row]:
    """The gateway processes that may be serving, and the config version that each has applied."""
    newest = newest_version()
    return (vars(replica) | {"state": replica_state(replica, newest)} for replica in scope.fleet.replicas)
