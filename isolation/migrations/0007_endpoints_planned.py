from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("isolation", "0006_route_choices"),
    ]

    operations = [
        migrations.AddField(
            model_name="serverschedule",
            name="endpoints_planned",
            field=models.JSONField(
                db_default=[],
                default=list,
                help_text="The id and version of each from a source that a run was queued for.",
            ),
        ),
    ]
