"""Building packs, reading them, and the evidence that goes into them."""

import csv
import io
import json
import zipfile

from django.utils import timezone

from evidence import storage, tasks
from evidence.actions.packs import request_pack
from gateway.contract import ROUTES
from isolation.models import CheckRun, Result, Standing
from isolation.queries.board import SERVER_CHECKS
from isolation.queries.routes import basis_of
from tenants.rollout.queries import Fleet


class Opened:
    def __init__(self, content):
        self.content = content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}
        self.manifest = json.loads(self.files["manifest.json"])
        self.report = self.files["report.html"].decode()
        self.text = "\n".join(data.decode() for name, data in self.files.items() if name != "manifest.sig")

    def rows(self, table):
        return list(csv.DictReader(io.StringIO(self.files[f"data/{table}.csv"].decode("utf-8-sig"), newline="")))

    @property
    def gaps(self):
        return {(row["gap"], row["subject"]) for row in self.rows("gaps")}


def ask(person, tenant=None, **period):
    today = timezone.localdate()
    return request_pack(
        actor=person, tenant=tenant, **{"since": today.replace(year=2020, day=1), "until": today} | period
    )


def build(person, tenant=None, **period):
    pack = ask(person, tenant, **period)
    tasks.build_packs()
    pack.refresh_from_db()
    return Opened(b"".join(storage.download(pack)))


def passed(server, *tenants):
    """Store a run in which everything passed, as the checks would."""
    run = CheckRun.objects.create(trigger="manual", status="passed", vllm_versions={server.name: server.version})
    found = {"run": run, "outcome": "passed", "summary": "It held."}
    basis = basis_of(server, Fleet.now())
    for model in server.served_models.all():
        for endpoint in server.endpoints.all():
            place = {"model": model, "url": endpoint.url, "endpoint": endpoint, "version": endpoint.version}
            Standing.objects.bulk_create(Standing(route=r, proven=True, basis=basis, **place, **found) for r in ROUTES)
        Result.objects.create(kind="cache_separation", server=server, model=model.name, route="chat", **found)
    Result.objects.bulk_create(Result(kind=check, server=server, **found) for check in SERVER_CHECKS)
    Result.objects.bulk_create(Result(kind="tenant_separation", server=server, tenant=t, **found) for t in tenants)
    return run
