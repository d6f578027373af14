from django.db import migrations

from web.text_indexes import add_text_indexes


class Migration(migrations.Migration):
    dependencies = [("tenants", "0015_audio_accepted")]

    operations = [
        add_text_indexes(
            "tenants_tenant",
            tenants_by_slug_text="slug",
            tenants_by_name_text="upper(name)",
            tenants_by_funder_text="upper(funder)",
        ),
        add_text_indexes("tenants_person", people_by_address_text="email", people_by_name_text="upper(name)"),
        add_text_indexes("tenants_key", keys_by_name_text="upper(name)"),
    ]
