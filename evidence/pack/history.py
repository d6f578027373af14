"""The tables of what happened in the period, oldest first."""

import heapq
import json
from collections.abc import Iterator
from typing import Any

from django.db.models import Max, Min, Q

from audit.chain import ORIGIN
from audit.models import ChangeRecord, Checkpoint
from evidence import queries
from evidence.pack.discretion import WITHHELD
from evidence.pack.scope import Scope
from evidence.pack.table import CHUNK, Row, streamed, table
from isolation.models import CheckRun, Release, Result
from rotation.models import Emergency, Rotation
from tenants.models import Signature, TenantRequest
from tenants.rollout import archive
from tenants.rollout.models import ConfigEntry

_KEY_SETTINGS = ("id", "expires_at", "models", "limits", "probe")
_SETTINGS = (
    "state",
    "scope",
    "user_source",
    "models",
    "limits",
    "weight",
    "urls",
    "extra_fields",
    "media_hosts",
    "capacity",
    "simulated",
)


@table("Requests", "id tenant state requested_by reason review opened_at closed_at content", latest=True)
def requests(scope: Scope) -> Iterator[Row]:
    """The terms that waited for signatures at some time in the period."""
    waiting = TenantRequest.objects.filter(scope.overlapping("opened_at", "closed_at"))
    return streamed(scope.own(waiting).select_related("tenant"))


@table(
    "Approvals", "signed_at* tenant* request_id capacity* person* -partner revision* terms_digest reason*", latest=True
)
def approvals(scope: Scope) -> Iterator[Row]:
    """Each signature on a request. It counts only for the revision of the terms that was signed."""
    signed = scope.own(Signature.objects.filter(scope.during("signed_at")), "request__tenant__slug")
    return streamed(
        signed.select_related("request__tenant", "person", "partner"),
        tenant=lambda signature: signature.request.tenant,
        terms_digest=lambda signature: signature.digest,
        person=lambda signature: WITHHELD if scope.tenant and signature.partner else signature.person,
        reason=lambda signature: WITHHELD if scope.tenant and signature.partner else signature.reason,
    )


@table(
    "Rotations",
    "id requested_at* -tenants* kind* status* scheduled requested_by reason* published_at live_at* closed_at "
    "destroyed_at config_version -confirmed_by",
    latest=True,
)
def rotations(scope: Scope) -> Iterator[Row]:
    """Each change of a salt. It is live once every gateway replica has confirmed it."""
    under_way = Rotation.objects.filter(scope.overlapping("requested_at", "closed_at")).order_by("requested_at")
    return streamed(
        scope.own(under_way, "tenants__slug").prefetch_related("tenants"),
        tenants=lambda rotation: list(rotation.tenants.all()),
        reason=lambda rotation: rotation.reason_for(scope.tenant) if scope.tenant else rotation.reason,
    )


@table(
    "Emergencies",
    "id declared_at* declared_by* target* reason* keys_revoked reviewed_by* reviewed_at review",
    whole_only=True,
    latest=True,
)
def emergencies(scope: Scope) -> Iterator[Row]:
    """Each decision to replace salts at once, and its review."""
    declared = Emergency.objects.filter(scope.overlapping("declared_at", "reviewed_at"))
    return streamed(declared.select_related("tenant", "server").order_by("declared_at"))


@table(
    "Check runs",
    "id requested_at* finished_at trigger* subject* status* simulated* vllm_versions* config_version* gateway_policy "
    "change_id deep requested_by reason note",
    whole_only=True,
    latest=True,
)
def check_runs(scope: Scope) -> Iterator[Row]:
    """Each run of the checks, with the versions that it measured."""
    runs = CheckRun.objects.filter(scope.overlapping("requested_at", "finished_at"))
    return streamed(runs.select_related("server", "tenant").order_by("requested_at"))


@table(
    "Check results",
    "at* run_id check* tenant* server* -url model route* outcome* method simulated* vllm_version config_version "
    "summary -next_step -evidence",
    latest=True,
)
def check_results(scope: Scope) -> Iterator[Row]:
    """What each check found. A result from the simulator says nothing of a real server."""

    def is_simulated(result: Result) -> bool:
        run = result.run
        return run.simulated and (len(run.vllm_versions) == 1 or result.server is None or result.server.simulated)

    return streamed(
        scope.results().filter(scope.during("at")).select_related("run", "server", "tenant"),
        check=lambda result: result.kind,
        simulated=is_simulated,
        vllm_version=lambda result: result.run.vllm_versions.get(str(result.server), ""),
        config_version=lambda result: result.run.config_version,
        # What is said of a whole server can quote its counters and addresses.
        summary=lambda result: "" if scope.tenant and result.tenant is None else result.summary,
    )


@table("Exceptions", "granted_at* model* route* granted_by* -reason* expires_at* ended_at* run_id", latest=True)
def exceptions(scope: Scope) -> Iterator[Row]:
    """Each decision to keep a route open although its check was inconclusive, in the period or in force now."""
    return streamed(scope.exceptions(), model=lambda row: row.standing.model, route=lambda row: row.standing.route)


@table(
    "Release reviews",
    "seen_at* server* version* state* signed_by* signed_at* -notes added_routes removed_routes added_fields "
    "removed_fields",
    latest=True,
)
def release_reviews(scope: Scope) -> Iterator[Row]:
    """Each vLLM version that a server was seen with up to the period's end. The first needs no review."""
    seen = Release.objects.filter(server__in=scope.servers(), seen_at__lt=scope.end)
    return streamed(seen.select_related("server", "previous").order_by("id"))


@table(
    "Statements signed",
    "id signed_at* kind* server* signer* -note* wording vllm_version expires_at state* ended_at ended_by -end_reason",
    latest=True,
)
def statements(scope: Scope) -> Iterator[Row]:
    """Each statement that stood at some time in the period. These were stated, and not tested."""
    stood = queries.statements().filter(scope.overlapping("signed_at", "ended_at"), expires_at__gte=scope.start)
    return streamed(stood.filter(Q(server=None) | Q(server__in=scope.servers())).order_by("signed_at"))


@table("Config versions", "number* at* actor* action* subject* digest", latest=True)
def config_versions(scope: Scope) -> Iterator[Row]:
    """The change records that altered the gateways' config. A version is the number and digest of its record."""
    versions = ChangeRecord.objects.filter(scope.during("at"), config_version__isnull=False)
    return streamed(scope.own(versions, "tenant").order_by("number"))


@table("Config", "kind name since until settings tenant")
def config_entries(scope: Scope) -> Iterator[Row]:
    """What gateways were told in the period, and for which config versions. Key digests are left out."""
    before = ChangeRecord.objects.filter(at__lt=scope.start).aggregate(last=Max("number"))["last"] or 0
    last = ChangeRecord.objects.filter(at__lt=scope.end).aggregate(last=Max("number"))["last"] or 0
    entries = ConfigEntry.objects.filter(Q(until=None) | Q(until__gt=before), since__lte=last)
    archived = archive.entries(after=before, up_to=last)
    if scope.tenant:
        slug = scope.tenant.slug
        entries = entries.filter(Q(kind="tenant", name=slug) | Q(tenant=slug))
        archived = (entry for entry in archived if entry.tenant == slug or (entry.kind, entry.name) == ("tenant", slug))
    for entry in heapq.merge(archived, entries.order_by("since", "id").iterator(CHUNK), key=archive.oldest_first):
        yield {**vars(entry), "settings": _settings(entry.kind, json.loads(entry.body or "{}"))}


@table(
    "Change records",
    "number* at* actor* action* subject* tenant reason* before after -request_id digest -previous_digest -text",
    latest=True,
)
def changes(scope: Scope) -> Iterator[Row]:
    """Every change, with who made it and why."""
    # By number and not by time, so that a clock that was set back leaves no hole in the chain.
    ends = ChangeRecord.objects.filter(scope.during("at")).aggregate(first=Min("number"), last=Max("number"))
    if ends["first"] is None:
        return
    digest = ChangeRecord.objects.filter(number=ends["first"] - 1).values_list("digest", flat=True).first() or ORIGIN
    stretch = scope.own(ChangeRecord.objects.filter(number__range=(ends["first"], ends["last"])), "tenant")
    for change in stretch.order_by("number").values().iterator(chunk_size=CHUNK):
        yield {**change, "previous_digest": digest}
        digest = change["digest"]


@table("Checkpoints", "number at digest line", whole_only=True)
def checkpoints(scope: Scope) -> Iterator[Row]:
    """The signed checkpoints of the chain of change records."""
    return streamed(Checkpoint.objects.filter(scope.during("at")).order_by("id"))


def _settings(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    settings = {name: body[name] for name in (_KEY_SETTINGS if kind == "key" else _SETTINGS) if name in body}
    if body.get("keys"):
        settings["keys"] = [{name: key.get(name) for name in _KEY_SETTINGS} for key in body["keys"]]
    return settings
