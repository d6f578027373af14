"""What the worker and the scheduler need around Celery: the portal's log, and a sign of life."""

import logging
from pathlib import Path
from typing import Any

import django
from celery import bootsteps
from celery.signals import setup_logging

from audit.reconcilers import wake
from portal.celery import app

HEARTBEAT_SECONDS = 10


def prepare() -> Any:
    """Load the settings first, so that a wrong one ends the command with its message."""
    django.setup()
    logging.captureWarnings(True)
    setup_logging.connect(lambda **_: None, weak=False)  # With any receiver, Celery leaves logging as it is.
    return app


class WakeOnConnect(bootsteps.StartStopStep):
    """Messages and timers may have been lost while this worker or the broker was away."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        wake()


def heartbeat(file: Path) -> type:
    """A step that touches the file while the worker is connected to the broker. Celery stops it at a disconnection."""

    class Heartbeat(bootsteps.StartStopStep):
        requires = ("celery.worker.consumer.tasks:Tasks",)
        repeating: Any = None

        def start(self, consumer: Any) -> None:
            file.touch()
            self.repeating = consumer.timer.call_repeatedly(HEARTBEAT_SECONDS, file.touch)

        def stop(self, consumer: Any) -> None:
            if self.repeating:
                self.repeating.cancel()

    return Heartbeat
