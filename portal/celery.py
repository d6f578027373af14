import os

from celery import Celery
from celery.signals import import_modules

from forwarding import former_names

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

app = Celery("saltern")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Celery's current app is per thread. Without this, a web thread would send to a default broker.
app.set_default()


@import_modules.connect
def _register_former_names(**_: object) -> None:
    """Messages that an earlier release queued name its tasks."""
    for name, task in list(app.tasks.items()):
        for former in former_names(name):
            app.task(name=former, shared=False, lazy=False)(task.run)
