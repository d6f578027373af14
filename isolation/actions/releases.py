from collections.abc import Collection

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.contract import ALL_ROUTES
from isolation import announcements
from isolation.actions.routes import settle_server
from isolation.models import Release
from isolation.models.releases import CHECKLIST
from isolation.queries.routes import open_review
from tenants.models import DutyKind, Person, Server
from tenants.queries.duties import holder_of

Surface = dict[str, list[str]]


def can_review(person: Person) -> bool:
    """Only the holder of the release review duty, or a security owner, can sign a review."""
    accountable = person.is_security or (person.sees_all and person == holder_of(DutyKind.RELEASE_REVIEW))
    return accountable and not person.is_automation


def release_in_use(server: Server) -> Release | None:
    """The newest that has not been left behind: the one under review, or else the last one accepted."""
    return server.releases.exclude(state=Release.State.SUPERSEDED).first()


def is_same(release: Release | None, version: str, surface: Surface) -> bool:
    """A route list that could not be fetched this time is no change."""
    return release is not None and release.version == version and surface in ({}, release.surface)


@audited_action(only_saltern, reload=True)
def observe_release(server: Server, surface: Surface, *, actor: Actor) -> ChangeRecord | None:
    """Open a review if the server's version or route list is not the one last seen. Gives the record of that."""
    known = release_in_use(server)
    if is_same(known, server.version, surface):
        return None
    if known and known.state == Release.State.FIRST and known.version == server.version and not known.surface:
        # vLLM builds its route list when first asked, which a busy one does not do in time. That is no new release.
        update(known, surface=surface)
        return record(actor, "release.routes_listed", known, after={"routes": sorted(surface)})
    change = None
    if left := open_review(server):
        update(left, state=Release.State.SUPERSEDED)
        change = record(actor, "release.superseded", left, reason=f"The server now runs {server.version}.")
    accepted = release_in_use(server)
    if not is_same(accepted, server.version, surface):
        state = Release.State.OPEN if accepted else Release.State.FIRST
        release = Release(server=server, version=server.version, surface=surface, previous=accepted, state=state)
        release.new_routes = _new_routes(release) if accepted else []
        release.save()
        before = {"version": accepted.version} if accepted else {}
        after = {"version": release.version, "added": release.added_routes, "removed": release.removed_routes}
        change = record(actor, "release.seen", release, before=before, after=after)
        if accepted:
            announcements.review_opened(release)
    settle_server(server, reason=f"The server now runs vLLM {server.version}.")
    return change


@audited_action(can_review, reload=True)
def sign_release(release: Release, *, actor: Actor, confirmed: Collection[str], notes: str = "") -> None:
    """Accept a release. Its new routes then open as their checks pass."""
    if release.state != Release.State.OPEN:
        raise Conflict(f"The review of {release} is not open: it is {release.get_state_display().lower()}.")
    if missing := [item for item in CHECKLIST if item not in confirmed]:
        raise ValidationError({"confirmed": f"Every item must be confirmed. Missing: {', '.join(missing)}."})
    update(release, state=Release.State.SIGNED, notes=notes, signed_by=actor.actor_name, signed_at=timezone.now())
    record(actor, "release.signed", release, after={"version": release.version, "confirmed": CHECKLIST}, reason=notes)
    settle_server(release.server, reason=f"The review of vLLM {release.version} was signed.")


def _new_routes(release: Release) -> list[str]:
    if release.is_comparable:
        return [route for route, path in ALL_ROUTES.items() if f"POST {path}" in release.added_routes]
    # Without route lists, whatever no model has served so far may be new.
    served = {route for model in release.server.served_models.all() for route in model.cleared_routes}
    return [route for route in ALL_ROUTES if route not in served]
