import uuid
from typing import Any

from django.db import migrations, models


def trace_lineages(apps: Any, schema_editor: Any) -> None:
    """A replacement is the first token of the same name that was issued after its predecessor was replaced."""
    tokens = list(apps.get_model("rollout", "GatewayCredential").objects.order_by("created_at"))
    replaced: list[Any] = []
    for token in tokens:
        earlier = [old for old in replaced if old.name == token.name and old.replaced_at <= token.created_at]
        if earlier:
            replaced.remove(earlier[0])
        token.lineage = earlier[0].lineage if earlier else uuid.uuid4()
        token.save(update_fields=["lineage"])
        if token.replaced_at:
            replaced.append(token)


class Migration(migrations.Migration):
    dependencies = [
        ("rollout", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="ConfigArchive",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField(db_index=True)),
                ("lines", models.BinaryField()),
            ],
        ),
        migrations.AddField(
            model_name="configentry",
            name="tenant",
            field=models.CharField(
                blank=True, db_default="", default="", help_text="For a key, its tenant's slug.", max_length=50
            ),
        ),
        migrations.AddField(
            model_name="divergence",
            name="in_vault",
            field=models.BooleanField(default=False, help_text="Vault remembers it, so it is no false alarm."),
        ),
        migrations.AddField(
            model_name="gatewaycredential",
            name="lineage",
            field=models.UUIDField(default=uuid.uuid4, help_text="Shared by a token and its replacements."),
        ),
        migrations.AlterField(
            model_name="configentry",
            name="body",
            field=models.TextField(blank=True, help_text="JSON as it is sent. Empty once it is removed."),
        ),
        migrations.AlterField(
            model_name="configentry",
            name="kind",
            field=models.CharField(choices=[("tenant", "tenant"), ("key", "key"), ("server", "server")], max_length=10),
        ),
        migrations.AddIndex(
            model_name="configentry",
            index=models.Index(fields=["name"], name="rollout_con_name_b87ef7_idx"),
        ),
        migrations.AddIndex(
            model_name="configentry",
            index=models.Index(fields=["tenant"], name="rollout_con_tenant_5965c6_idx"),
        ),
        migrations.RunPython(trace_lineages, migrations.RunPython.noop),
    ]
