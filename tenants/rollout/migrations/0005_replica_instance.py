import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("rollout", "0004_replica_lease_and_pod"),
    ]

    operations = [
        migrations.AddField(
            model_name="replica",
            name="instance",
            field=models.TextField(blank=True, db_default="", help_text="Stands for its host and state folder."),
        ),
        migrations.AddField(
            model_name="replica",
            name="former_instances",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                db_default=[],
                default=list,
                help_text="The last few that have had this name.",
                size=None,
            ),
        ),
    ]
