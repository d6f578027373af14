import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from forwarding.table import MOVED
from portal.celery import app


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_name_gives_the_very_thing_that_the_new_one_does(old, new):
    assert resolve_name(old) == resolve_name(new)


def test_what_a_moved_package_holds_moved_with_it():
    from tenants.usage.models import Alert

    assert Alert is resolve_name("usage.models.Alert")
    assert Alert._meta.db_table == "usage_alert"
    with pytest.raises(ImportError):
        from tenants.usage.models import Nothing  # noqa: F401


def test_a_task_that_was_queued_under_its_old_name_still_runs(db):
    app.loader.import_default_modules()
    app.tasks["tenants.usage.tasks.note_heartbeat"]()
    assert resolve_name("usage.models.Heartbeat").objects.exists()


def test_modules_names_and_methods_are_forwarded_without_django(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("from forwarding import forward\nforward(__name__)")
    (tmp_path / "shop/till.py").write_text("class Till:\n    def total(self): return 7")
    program = """
import sys, types
sys.modules["forwarding.table"] = types.SimpleNamespace(MOVED={
    "shop.desk": "shop.till", "shop.desk.Desk": "shop.till.Till", "shop.desk.Desk.tally": "shop.till.Till.total",
})
from shop.desk import Desk
import gateway, simulator
print(Desk().tally(), Desk.__module__, "django" in sys.modules)
"""
    environment = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[1]}"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout == "7 shop.till False\n", done.stderr
