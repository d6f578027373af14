from django.contrib.postgres.indexes import GinIndex
from django.db import migrations

from web.text_indexes import add_text_indexes


class Migration(migrations.Migration):
    dependencies = [("audit", "0003_causes_and_request_ids")]

    operations = [
        migrations.AddIndex(
            "changerecord", GinIndex(fields=["before"], gin_pending_list_limit=256, name="changes_by_field")
        ),
        add_text_indexes(
            "audit_changerecord", changes_by_subject_text="upper(subject)", changes_by_reason_text="upper(reason)"
        ),
    ]
