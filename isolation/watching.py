"""Looks at a server for what discovery does not: its route list."""

from audit.models import ChangeRecord
from isolation import inspection
from isolation.actions.releases import is_same, observe_release, release_in_use
from isolation.actions.routes import ACTOR
from isolation.actions.runs import queue_run
from isolation.models import Trigger
from tenants.actions.servers import rediscover
from tenants.models import Server
from tenants.tasks import api_key_of


def refresh_server(server: Server) -> ChangeRecord | None:
    """Bring its version, models and release up to date. Gives the record of a new release, if there is one."""
    api_key = api_key_of(server)
    rediscover(server, api_key, actor=ACTOR)
    surface = _surface(server, api_key)
    if is_same(release_in_use(server), server.version, surface):
        return None
    return observe_release(server, surface, actor=ACTOR)


def watch(server: Server) -> None:
    """Rerun the checks after a change that leaves the version as it was. The planner sees to those that do not."""
    release, api_key = release_in_use(server), api_key_of(server)
    if release is None or release.version != server.version:
        return
    if not is_same(release, server.version, _surface(server, api_key)):
        version = server.version
        if (change := refresh_server(server)) and server.version == version:
            queue_run(Trigger.CHANGE, actor=ACTOR, server=server, change=change, reason="Its route list changed.")


def _surface(server: Server, api_key: str) -> dict[str, list[str]]:
    """What only an endpoint that is down lists has not been removed, so it is taken from the release in use."""
    up = list(server.endpoints.filter(error="").values_list("url", flat=True))
    surface, release = inspection.surface_of(up, api_key), release_in_use(server)
    if not (surface and release and release.version == server.version and len(up) < len(server.urls)):
        return surface
    routes = {*surface, *release.surface}
    return {route: sorted({*surface.get(route, ()), *release.surface.get(route, ())}) for route in routes}
