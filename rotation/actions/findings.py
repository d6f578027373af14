"""What the comparison with Vault found, and what is done about it."""

from collections.abc import Iterable, Mapping, Sequence

from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from rotation import announcements
from rotation.actions import emergencies
from rotation.models import Comparison, Finding, Rotation
from rotation.queries.findings import FROZEN, needing_remedy, open_findings
from tenants.models import Salt
from tenants.permissions import can_administer, can_secure
from tenants.rollout.queries import open_divergences

Kind = Finding.Kind


@audited_action(can_administer)
def request_comparison(*, actor: Actor) -> None:
    record(actor, "vault.comparison_requested", _make_due())


@audited_action(only_saltern)
def report(seen: Mapping[str, Finding.Kind], *, actor: Actor) -> None:
    """Make the open findings match what a whole comparison saw."""
    salts = {salt.path: salt for salt in Salt.objects.filter(path__in=seen, retired_at=None)}
    # A salt that was replaced, and then destroyed, while the comparison ran is not missing.
    true = {path: kind for path, kind in seen.items() if (path in salts) == (kind in (Kind.MISSING, Kind.OVERWRITTEN))}
    gone = [finding for finding in open_findings() if true.get(finding.path) != finding.kind]
    _resolve(gone, "The next comparison no longer found it.", actor)

    known = set(open_findings().values_list("path", flat=True))
    fresh = [Finding(path=path, kind=kind, salt=salts.get(path)) for path, kind in true.items() if path not in known]
    given_up = _destroyed_paths() if any(finding.kind == Kind.LEFT_OVER for finding in fresh) else set()
    for finding in fresh:
        # A value that the register has already given up needs nobody's decision. An unknown one does.
        finding.condemned = finding.kind == Kind.UNUSED_KEY or finding.path in given_up
        finding.save(force_insert=True)
        record(actor, "vault.finding_reported", finding, after={"kind": finding.kind})
    announcements.vault_differs([finding for finding in fresh if finding.kind != Kind.UNUSED_KEY])


@audited_action(can_secure)
def remedy(chosen: Iterable[Finding], *, actor: Actor, reason: str) -> None:
    """Replace missing and overwritten salts in one emergency, and have left-over ones destroyed."""
    found = list(needing_remedy().filter(pk__in=[finding.pk for finding in chosen]).select_related("salt"))
    if not found:
        raise Conflict("Nothing is left to remedy.")
    if open_divergences().exists():
        raise Conflict(FROZEN)
    damaged = [finding for finding in found if finding.salt]
    if salts := [f.salt for f in damaged if f.salt and f.salt.path == f.path and not f.salt.retired_at]:
        emergencies.replace_salts(salts, actor=actor, reason=reason)
    _resolve(damaged, "The salt was replaced.", actor)
    for finding in found:
        if not finding.salt:
            record(actor, "vault.destruction_requested", finding, reason=reason, **update(finding, condemned=True))
            _make_due()


@audited_action(only_saltern)
def mark_destroyed(finding: Finding, *, actor: Actor) -> None:
    _resolve(list(open_findings().filter(pk=finding.pk)), "Destroyed in Vault.", actor)


def _resolve(findings: Sequence[Finding], resolution: str, actor: Actor) -> None:
    for finding in findings:
        update(finding, resolved_at=timezone.now(), resolution=resolution)
        record(actor, "vault.finding_resolved", finding, reason=resolution)


def _destroyed_paths() -> set[str]:
    return set(map(Rotation.path_of, Rotation.objects.exclude(destroyed_at=None).values_list("pk", flat=True)))


def _make_due() -> Comparison:
    return Comparison.objects.update_or_create(pk=1, defaults={"due_at": timezone.now()})[0]
