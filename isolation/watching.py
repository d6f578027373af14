"""Looks at a server for what discovery does not: its route list, and whether its cache is still off."""

from audit.actions import audited_transaction, record
from audit.models import ChangeRecord
from isolation import inspection
from isolation.actions.releases import is_same, observe_release, release_in_use
from isolation.actions.routes import ACTOR
from isolation.actions.runs import queue_run
from isolation.models import Standing, Trigger
from isolation.probes.findings import Check, Method, Outcome
from tenants.actions.servers import accept_discovery
from tenants.discovery import discover
from tenants.models import Server
from tenants.tasks import api_key_of


def look_at(server: Server) -> ChangeRecord | None:
    """Bring its version, models and release up to date. Gives the record of a new release, if there is one."""
    api_key = api_key_of(server)
    accept_discovery(server, discover(server.urls, api_key), actor=ACTOR)
    surface = inspection.surface_of(server.urls, api_key)
    if is_same(release_in_use(server), server.version, surface):
        return None
    return observe_release(server, surface, actor=ACTOR)


def watch(server: Server) -> None:
    """Rerun the checks after a change that leaves the version as it was. The planner sees to those that do not."""
    release, api_key = release_in_use(server), api_key_of(server)
    if release is None or release.version != server.version:
        return
    if not is_same(release, server.version, inspection.surface_of(server.urls, api_key)):
        version = server.version
        if (change := look_at(server)) and server.version == version:
            queue_run(Trigger.CHANGE, actor=ACTOR, server=server, change=change, reason="Its route list changed.")
    uncached = Standing.objects.filter(model__server=server, method=Method.CACHING_OFF, proven=True).exclude(basis={})
    unmeasured = [url for url in server.urls if _was_uncached(server, url)] if uncached.exists() else []
    if not all(inspection.cache_settings(url, api_key).confirmed_off for url in unmeasured):
        _caching_may_be_on(server)


def _was_uncached(server: Server, url: str) -> bool:
    results = server.check_results.filter(tenant=None, kind=Check.CACHE_SEPARATION, url=url)
    decided = results.exclude(outcome=Outcome.INCONCLUSIVE).exclude(method=Method.UNSERVED)
    return decided.values_list("method", flat=True).last() == Method.CACHING_OFF


@audited_transaction
def _caching_may_be_on(server: Server) -> None:
    reason = "The server no longer confirms that prefix caching is off."
    Standing.objects.filter(model__server=server, method=Method.CACHING_OFF).update(basis={})
    change = record(ACTOR, "evidence.stale", server, reason=reason)
    queue_run(Trigger.CHANGE, actor=ACTOR, server=server, change=change, reason=reason)
