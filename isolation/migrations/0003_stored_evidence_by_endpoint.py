from typing import Any

from django.db import migrations


def copy_to_endpoints(apps: Any, schema_editor: Any) -> None:
    """Stored evidence was gathered at all of a server's URLs, so each of them inherits it, with its exception.

    It lacks the present basis, so it counts as stale: its routes stay open, and are checked again at once.
    """
    standings, exceptions = (apps.get_model("isolation", name).objects for name in ("Standing", "RouteException"))
    for standing in list(standings.select_related("model__server")):
        server, in_force = standing.model.server, list(exceptions.filter(standing=standing, ended_at=None))
        measured, proven = standing.basis.get("urls", server.urls), standing.proven
        standing.version = standing.basis.get("vllm_version", server.version)
        standing.failing_since, standing.confirmed_at = standing.failed_at, standing.checked_at if proven else None
        for number, endpoint in enumerate(server.endpoints.order_by("id")):
            standing.pk = None if number else standing.pk
            standing.url, standing.endpoint, standing.proven = (
                endpoint.url,
                endpoint,
                proven and endpoint.url in measured,
            )
            standing.save()
            for exception in in_force if number else ():
                exception.pk, exception.standing = None, standing
                exception.save()
    apps.get_model("isolation", "ServerSchedule").objects.filter(baseline__status="failed").update(baseline=None)


class Migration(migrations.Migration):
    dependencies = [("isolation", "0002_evidence_by_endpoint"), ("tenants", "0003_endpoints_of_stored_servers")]

    operations = [migrations.RunPython(copy_to_endpoints)]
