from typing import Any

from django.db import migrations


def add_endpoints(apps: Any, schema_editor: Any) -> None:
    """What was known of a server holds for each of its URLs, so every route that was open stays open."""
    for server in apps.get_model("tenants", "Server").objects.all():
        models = list(server.served_models.all())
        listed = {model.upstream_name: model.max_tokens for model in models if model.offered or model.cleared_routes}
        for url in server.urls:
            server.endpoints.create(
                url=url,
                version=server.version,
                simulated=server.simulated,
                models=listed,
                error=server.discovery_error,
                discovered_at=server.discovered_at,
            )
        for model in models:
            if model.cleared_routes:
                model.clearances = {url: {route: {} for route in model.cleared_routes} for url in server.urls}
                model.save(update_fields=["clearances"])


def remove_endpoints(apps: Any, schema_editor: Any) -> None:
    apps.get_model("tenants", "Endpoint").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("tenants", "0002_endpoints")]

    operations = [migrations.RunPython(add_endpoints, remove_endpoints)]
