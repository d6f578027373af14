"""Notices about rotations. Each is queued in the transaction that marks it as reported."""

from collections.abc import Mapping, Sequence

from django.db.models import Exists, F, OuterRef, Prefetch
from django.urls import reverse
from django.utils import timezone

from audit.actions import audited_transaction
from notices.actions import notify, notify_each
from notices.models import Notice
from notices.queries import people_with
from rotation.models import Emergency, Finding, Plan, PlannedRun, Rotation
from rotation.models.rotations import stalled
from rotation.queries import plans, work
from rotation.timetable import Moved
from tenants.models import DutyKind, Person, Role, Tenant
from tenants.models.register import APPROVED
from tenants.queries.duties import holder_of
from web.times import stamp

COLD_CACHE = (
    "No request fails, but the prefix cache goes cold: each prompt is computed in full once more, so for a while "
    "first tokens come later and fewer tokens are charged at the cached price."
)
#: A notice about many items lists this many of them.
MAX_LISTED = 10
_WHY_MOVED: dict[str, str] = {
    Moved.POSTPONED: "It has been postponed.",
    Moved.HELD: "A change freeze holds it back.",
    Moved.EARLY: "It comes before a change freeze, during which the salt would grow too old.",
}


def rotations_live() -> None:
    while Rotation.objects.filter(notice_owed=True).exists():
        _notify_live()


def stalled_and_overdue() -> None:
    """One notice for all that are new, since one sealed Vault can stall a thousand rotations."""
    if Rotation.objects.filter(stalled(), stall_reported=False).exists():
        _notify_stalled()
    if plans.overdue(plans.current()).filter(overdue_reported=False).exists():
        _notify_overdue()


def emergency_declared(emergency: Emergency, salts: int) -> None:
    keys = "Keys were left alone." if emergency.keys_revoked is None else f"Keys revoked: {emergency.keys_revoked}."
    notify(
        "rotation.emergency",
        key=f"emergency:{emergency.pk}",
        subject=f"Emergency rotation for {emergency.target}",
        body=f"{emergency.declared_by}: {emergency.reason}\n\nSalts being replaced: {salts}. {keys} "
        "A security owner must sign the review once the new salts are live.",
        url=emergency.get_absolute_url(),
        people=people_with(Role.SECURITY, Role.OPERATOR),
    )


def keys_revoked(emergency: Emergency, counts: Mapping[int, int], reason: str) -> None:
    """At once: the owners' programs are failing, and the new salts may be long in going live."""
    drafts = []
    for tenant in Tenant.objects.filter(pk__in=counts).select_related("owner"):
        notice = Notice(
            topic="rotation.keys_revoked",
            key=f"emergency-keys:{tenant.slug}:{emergency.pk}",
            subject=f"The keys of {tenant.name} were revoked in an emergency",
            body=f"{reason} Keys revoked: {counts[tenant.pk]}. Requests with them fail. Issue new ones.",
            url=reverse("tenants:keys", args=[tenant.slug]),
            tenant=tenant,
        )
        drafts.append((notice, [tenant.owner]))
    notify_each(drafts)


def vault_differs(findings: Sequence[Finding]) -> None:
    if findings:
        notify(
            "rotation.vault",
            key=f"vault-finding:{findings[0].pk}",
            subject="Vault differs from the register",
            body=_listing([f"{finding.get_kind_display()}: {finding.path}" for finding in findings], len(findings)),
            url=reverse("rotation:vault"),
            people=people_with(Role.SECURITY),
        )


@audited_transaction
def rotations_ahead(salt_ids: Sequence[int]) -> None:
    """Tell owners of a run that is near, or correct the time that they were told."""
    coming = plans.to_announce().filter(pk__in=salt_ids).prefetch_related(_with_owners("salt__tenants"), "runs")
    for plan in coming:
        run = plan.runs.all()[0]
        told = plan.announced_for if plan.announced_for != plan.run_at else None
        # A run can move back to a time that was announced before, and each move is news.
        occasion = f"{run.at.isoformat()}:{timezone.now().isoformat()}" if plan.announced_for else run.at.isoformat()
        for tenant in plan.salt.tenants.all():
            correction = f"It was announced for {stamp(told)}. {_WHY_MOVED.get(run.moved, '')}" if told else ""
            when = f"It is replaced then, or soon after if others on its server go first. {COLD_CACHE}"
            notify(
                "rotation.ahead",
                key=f"rotation-ahead:{tenant.slug}:{occasion}",
                subject=f"The salt of {tenant.name} {'now ' if told else ''}rotates at {stamp(run.at)}",
                body="\n\n".join(filter(None, [correction.strip(), when, _choice(plan, run)])),
                url=reverse("rotation:tenant", args=[tenant.slug]),
                tenant=tenant,
                people=[tenant.owner],
            )
    done = Plan.objects.filter(pk__in=[plan.pk for plan in coming])
    done.update(announced_for=F("run_at"))
    # One that was moved far off is announced again when it is near.
    plans.soon(done).update(announced=True)


def _choice(plan: Plan, run: PlannedRun) -> str:
    if run.one_off:
        return "A security owner chose this date."
    if plan.deadline and run.at < plan.deadline:
        return f"You may postpone it, up to the salt's maximum age at {stamp(plan.deadline)}."
    return "The salt is past its maximum age by then, so this cannot be postponed."


@audited_transaction
def _notify_live() -> None:
    owed = Rotation.objects.filter(notice_owed=True).select_related("emergency").order_by("live_at")
    rotations = list(owed.prefetch_related(_with_owners("tenants"))[: work.BATCH])
    drafts, without_keys = [], _lost_keys(rotations)
    for rotation in rotations:
        emergency = rotation.emergency
        for tenant in rotation.tenants.all():
            revoked = tenant.pk in without_keys
            notice = Notice(
                topic="rotation.live",
                key=f"rotation-live:{tenant.slug}:{rotation.pk}",
                subject=f"The salt of {tenant.name} was replaced{' in an emergency' if emergency else ''}",
                body=f"{rotation.reason_for(tenant)}\n\nEvery gateway uses the new salt, and the cache warms again as "
                f"requests come. {'Keys were revoked too: issue new ones.' if revoked else 'Keys are unchanged.'}",
                url=rotation.get_absolute_url(),
                tenant=tenant,
            )
            drafts.append((notice, [tenant.owner]))
    notify_each(drafts)
    Rotation.objects.filter(pk__in=[rotation.pk for rotation in rotations]).update(notice_owed=False)


@audited_transaction
def _notify_stalled() -> None:
    unreported = Rotation.objects.filter(stalled(), stall_reported=False).order_by("requested_at")
    if named := list(unreported.prefetch_related("tenants")[:MAX_LISTED]):
        owners = list(Person.objects.filter(pk__in=unreported.values("owner")))
        total = unreported.update(stall_reported=True)
        lines = [f"{', '.join(map(str, each.tenants.all()))}: {each.hold_up}" for each in named]
        notify(
            "rotation.stalled",
            key=f"rotation-stalled:{named[0].pk}:{named[0].due_at.isoformat()}",
            subject=f"{total} rotations have stalled" if total > 1 else "A rotation has stalled",
            body=_listing(lines, total),
            url=f"{reverse('rotation:rotations')}?status=stalled" if total > 1 else named[0].get_absolute_url(),
            people=[*owners, *_accountable()],
        )


@audited_transaction
def _notify_overdue() -> None:
    unreported = plans.overdue(plans.current()).filter(overdue_reported=False)
    if named := list(unreported.prefetch_related("salt__tenants")[:MAX_LISTED]):
        total = unreported.update(overdue_reported=True)
        lines = [
            f"{', '.join(map(str, plan.salt.tenants.all()))}: next run at {stamp(plan.run_at)}"
            for plan in named
            if plan.run_at
        ]
        notify(
            "rotation.overdue",
            key=f"rotation-overdue:{named[0].pk}:{named[0].deadline}",
            subject=f"{total} salts are past their maximum age" if total > 1 else "A salt is past its maximum age",
            body=_listing(lines, total),
            url=f"{reverse('rotation:planned')}?overdue=true",
            people=_accountable(),
        )


def _lost_keys(rotations: Sequence[Rotation]) -> set[int]:
    """The tenants whose keys were revoked by these rotations' emergencies, or by those that they superseded."""
    already_told = Rotation.objects.filter(
        salt=OuterRef("salt"), live_at__gt=OuterRef("requested_at"), notice_owed=False
    )
    revoking = Rotation.objects.filter(
        ~Exists(already_told),
        salt__in=[rotation.salt_id for rotation in rotations],
        emergency__keys_revoked__gt=0,
        tenants__keys__probe=False,
        tenants__keys__revoked_at__gte=F("emergency__declared_at"),
    )
    return set(revoking.values_list("tenants", flat=True))


def _with_owners(relation: str) -> Prefetch:
    return Prefetch(relation, Tenant.objects.filter(status__in=APPROVED).select_related("owner"))


def _accountable() -> list[Person]:
    holder = holder_of(DutyKind.SALT_ROTATION)
    return [holder] if holder else people_with(Role.SECURITY)


def _listing(lines: Sequence[str], total: int) -> str:
    return "\n".join([*lines[:MAX_LISTED], *([f"And {total - MAX_LISTED} more."] if total > MAX_LISTED else [])])
