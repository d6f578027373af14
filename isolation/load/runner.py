"""The course of a load test: a warm-up, all tenants together, and then each alone."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial

import msgspec
from django.conf import settings
from django.utils import timezone

from audit.job_locks import LockLost, require_job_lock
from audit.vault import vault
from gateway.contract import SALT_FIELD
from gateway.vault import VaultError
from isolation.actions import load_tests as actions
from isolation.actions.monitoring import MISSES_BEFORE_RECHECK
from isolation.actions.routes import ACTOR
from isolation.load import judging, measuring, planning
from isolation.load.sending import Phase, Sender, WarmUp
from isolation.models import LoadTest, Standing, Workload
from isolation.probes.client import Client, Unanswered
from isolation.probes.gauge import fresh_prompt
from isolation.suite.session import accepts, await_replicas, gateway_addresses

logger = logging.getLogger(__name__)

#: The tenants' turns alone share the test's length, but each gets this much if the test is as long.
LEAST_SECONDS_ALONE = 10
WATCH_SECONDS, SAVE_SECONDS = 0.5, 5
#: It ends well before its keys do, so that their expiry is never taken for the server's failure.
DEADLINE_SECONDS = actions.LIFETIME.total_seconds() - 300


class Interrupted(Exception):
    """The message becomes the test's note."""


def execute(test: LoadTest) -> None:
    """The caller makes sure that no other worker has the test, and calls `destroy_salts` afterwards."""
    LoadTest.objects.filter(pk=test.pk).update(started_at=timezone.now(), has_salt=True)
    run, note = Run(test), ""
    try:
        run.carry_out()
    except (Interrupted, Unanswered, VaultError, planning.LoadLimitExceeded) as error:
        note = str(error)
    except LockLost:
        raise
    except Exception:
        logger.exception("The %s failed with an unexpected error.", test)
        note = "The test failed with an unexpected error. See the log of the slow worker."
    if not note and [(each.source, each.tenant) for each, _ in run.together] == [(Workload.Source.ASSUMED, None)]:
        note = "No tenant uses this server or is to move to it, so the load was only assumed. Enter the one you expect."
    cut_short = f"{run.overload} {note}".strip()
    judging.judge(run.together)
    unapplied = [
        f"{each} is not held to the limit that was tried." for each in judging.tried_limits(run.together) if each.tenant
    ]
    actions.finish_load_test(
        test,
        actor=ACTOR,
        judged=[workload for workload, _ in run.together],
        recommendations=judging.recommend(test, run.together, complete=not cut_short),
        cut_short=" ".join([cut_short, *unapplied]).strip(),
    )


def destroy_salts() -> None:
    """Of the tests that have ended. While Vault is away they stay marked, and a later sweep finishes the job."""
    for test in LoadTest.objects.filter(has_salt=True).exclude(status="running"):
        try:
            vault().destroy(test.salt_path)
        except VaultError as error:
            logger.warning("The salt of %s is not destroyed yet. %s", test, error)
            return
        LoadTest.objects.filter(pk=test.pk).update(has_salt=False)


class Run:
    def __init__(self, test: LoadTest) -> None:
        self.test, self.overload = test, ""
        self.together: judging.Together = []
        self._row = LoadTest.objects.filter(pk=test.pk, status="running")
        self._deadline = time.monotonic() + DEADLINE_SECONDS
        self._unconfirmed_before = self._unconfirmed()

    def carry_out(self) -> None:
        senders, gateways = self._prepare()
        for sender in senders:
            if error := self._warm_up(sender, gateways, "Warming up"):
                raise Interrupted(
                    f"No load was sent, because a first request for {sender.workload.model} failed: {error}."
                )

        seconds = self.test.seconds
        phase = Phase(senders, gateways, seconds, ca_file=settings.GATEWAY_CA)
        self.together = [(sender.workload, samples) for sender, samples in zip(senders, phase.samples, strict=True)]
        # A tenant that has the server to itself is alone already.
        names = ["together"] if len(senders) > 1 else ["together", "alone"]
        self._follow(phase, "All tenants are sending together", partial(self._save, phase, names))
        if phase.overload:
            self.overload = f"Sending together ended early, to spare the server: {phase.overload}."

        budget = max(seconds / len(senders), min(seconds, LEAST_SECONDS_ALONE))
        for number, sender in enumerate(senders if len(senders) > 1 else [], 1):
            step = f"{sender.workload} is sending alone ({number} of {len(senders)})"
            # The server works on for a while at what the last phase left, which would count against this tenant.
            if error := self._warm_up(sender, gateways, step):
                raise Interrupted(
                    f"Not every tenant was measured alone, because the server stopped answering: {error}."
                )
            phase = Phase([sender], gateways, seconds, ca_file=settings.GATEWAY_CA, budget=budget)
            self._follow(phase, step, partial(self._save, phase, ["alone"]))

    def _prepare(self) -> tuple[list[Sender], list[str]]:
        test = self.test
        if test.server.retired_at or not planning.usable_models(test.server):
            raise Interrupted(f"{test.server} no longer offers a model.")
        workloads = planning.plan(test)
        vault().create(test.salt_path, {SALT_FIELD: secrets.token_urlsafe(32)})
        if (started := actions.start_load_test(test, workloads, actor=ACTOR)) is None:
            raise Interrupted
        version, keys = started
        addresses = gateway_addresses(await_replicas(version, test.salt_path))
        with closing(Client(ca_file=settings.GATEWAY_CA)) as client:
            accepting = [url for url in addresses if accepts(client, url, keys[0])]
        # The load takes the way that tenants do, if that is open to the worker.
        gateways = [url for url in accepting if url in settings.GATEWAY_URLS] or accepting
        if not gateways:
            raise Interrupted("No gateway accepts the test's keys. See that SALTERN_GATEWAY_URLS can be reached.")
        pairs = zip(workloads, keys, strict=True)
        return [Sender(workload, key, fresh_prompt(workload.cached_tokens)) for workload, key in pairs], gateways

    def _warm_up(self, sender: Sender, gateways: list[str], step: str) -> str:
        """Gives the error, if its request failed."""
        while True:
            phase = WarmUp(sender, gateways, ca_file=settings.GATEWAY_CA)
            self._follow(phase, step, lambda: None)
            if not (sample := phase.samples[0][0]).throttled:
                return sample.error
            time.sleep(WATCH_SECONDS)  # A gateway still holds a request that the last phase left.

    def _follow(self, phase: Phase, step: str, save: Callable[[], None]) -> None:
        """The phase has a thread of its own, so that a slow query is never timed as a slow reply."""
        self._row.update(step=step)
        self._watch()
        with ThreadPoolExecutor(1, thread_name_prefix="load test") as thread:
            sending, saved = thread.submit(phase.run), time.monotonic()
            try:
                while not wait([sending], WATCH_SECONDS).done:
                    self._watch()
                    if time.monotonic() - saved > SAVE_SECONDS:
                        save()
                        saved = time.monotonic()
            finally:
                phase.stop()
                sending.result()
                save()

    def _watch(self) -> None:
        require_job_lock()
        if not self._row.exists():
            raise Interrupted
        if self._row.exclude(server__retired_at=None).exists():
            raise Interrupted("It was stopped because the server was retired.")
        if time.monotonic() > self._deadline:
            raise Interrupted(
                f"It was stopped after {DEADLINE_SECONDS / 60:.0f} minutes, the longest that one may take."
            )
        if self._unconfirmed() - self._unconfirmed_before:
            raise Interrupted("It was stopped because light probes could no longer confirm a route of the server.")

    def _unconfirmed(self) -> set[int]:
        """Left like that for ten minutes, these routes would close."""
        missed = Standing.objects.filter(model__server=self.test.server, missed_probes__gte=MISSES_BEFORE_RECHECK)
        return set(missed.values_list("pk", flat=True))

    def _save(self, phase: Phase, names: Sequence[str]) -> None:
        """Measurements are observations, like heartbeats. Once the test has ended they no longer change."""
        by_sender, span = [list(samples) for samples in phase.samples], (phase.seconds, phase.elapsed)
        workloads = [sender.workload for sender in phase.senders]
        for workload, samples in zip(workloads, by_sender, strict=True):
            workload.measurements |= dict.fromkeys(names, msgspec.to_builtins(measuring.measure(samples, *span)))
        occupancy = msgspec.to_builtins(measuring.occupancy(by_sender, *span)) if "together" in names else None
        if self._row.exists():
            Workload.objects.bulk_update(workloads, ["measurements"])
            if occupancy:
                self._row.update(occupancy=occupancy)
