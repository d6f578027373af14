from typing import Any

from django.db import migrations


def unset_where_never_priced(apps: Any, schema_editor: Any) -> None:
    """With a prompt price of nothing, an unset cached price is nothing too. So no price changes."""
    unpriced = apps.get_model("tenants", "ServedModel").objects.filter(prompt_price=0, completion_price=0)
    unpriced.filter(cached_price=0).update(cached_price=None)


def set_to_prompt_price(apps: Any, schema_editor: Any) -> None:
    for model in apps.get_model("tenants", "ServedModel").objects.filter(cached_price=None):
        model.cached_price = model.prompt_price
        model.save(update_fields=["cached_price"])


class Migration(migrations.Migration):
    dependencies = [("tenants", "0008_model_life")]

    operations = [migrations.RunPython(unset_where_never_priced, set_to_prompt_price)]
