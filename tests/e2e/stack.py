"""Runs `saltern up` as a user would, and acts on the running stack from outside."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import hvac
import psutil

from gateway.contract import SALT_FIELD
from gateway.direct import direct_session
from portal.stack.binaries import service_binaries
from portal.stack.service import end_orphans, http_status, is_alive
from portal.stack.state import State, free_port
from tests.e2e.api import Api, LiveTenant
from tests.polling import TIMEOUT, wait_for

ROOT = Path(__file__).parents[2]
SALTERN = [sys.executable, "-m", "portal"]
#: For `saltern manage shell` in production mode. It prints the API tokens by role.
ADD_PEOPLE = """
import datetime, json
from audit.actors import System
from tenants.actions import people, tokens
from tenants.models import DutyKind
by, issued = {"actor": System("test")}, {}
ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
for name, roles in {"owner": [], "operator": ["operator"], "security": ["security"]}.items():
    person = people.add_person(email=f"{name}@saltern.test", roles=roles, reason="A test", **by)
    issued[name] = tokens.issue_token(person, name="test", expires_at=ends, **by)[1]
for kind in DutyKind:
    people.assign_duty(kind, holder=person, reason="A test", **by)
print(json.dumps(issued))
"""


def onboard(deployment, slug=None, *, models=("sim-chat",), verify=True, **fields):
    """Take a new tenant from request to live, and return it with a key that every gateway accepts."""
    slug = slug or f"team-{uuid.uuid4().hex[:8]}"
    request = {"name": slug, "owner": "owner@saltern.test", "sensitivity": "internal", **fields}
    operator, owner = deployment.api("operator"), deployment.api("owner")
    operator.post("tenants/", slug=slug, models=list(models), **request)
    owner.post(f"tenants/{slug}/approve/", reason="Needed for a test")
    deployment.api("security").post(f"tenants/{slug}/confirm-isolation/", reason="A salt of its own is enough")
    wait_for(lambda: operator.get(f"tenants/{slug}/")["status"] == "live", f"{slug} to go live")
    key = owner.post(f"tenants/{slug}/keys/", name="first")
    tenant = LiveTenant(slug, key["secret"], key["id"], models[0], deployment.gateways, verify)
    wait_for(lambda: set(tenant.statuses()) == {200}, f"every gateway to accept the key of {slug}")
    return tenant


def survivors(processes):
    return [process for process in processes if process.is_running() and is_alive(process.pid)]


class Stack:
    def __init__(self, folder, *flags, env=None, port=None, saltern=SALTERN, cwd=ROOT):
        service_binaries()  # A first download is not part of the time that a start may take.
        self.state = folder / "state"
        self.port = port or free_port()
        self.flags = list(flags)
        self.env = {**os.environ, **(env or {})}
        self.process = None
        self._saltern, self._cwd = saltern, cwd
        self._output = folder / "output.txt"
        self._cookies = {}

    def launch(self):
        """Begin `saltern up` without waiting for it."""
        command = [*self._saltern, "up", "--state", self.state, "--port", str(self.port), *self.flags]
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(command, cwd=self._cwd, env=self.env, stdout=output, stderr=output)
        return self

    def start(self):
        (self.state / "ready.json").unlink(missing_ok=True)
        self.launch()

        def is_ready():
            assert self.process.poll() is None, f"saltern up ended with {self.process.returncode}:\n{self.output}"
            return (self.state / "ready.json").exists()

        wait_for(is_ready, f"the stack in {self.state}", interval=0.2)
        return self

    def stop(self, with_signal=signal.SIGINT):
        """Returns the exit status of `saltern up`."""
        self.process.send_signal(with_signal)
        return self.process.wait(TIMEOUT)

    def discard(self):
        """Leave nothing running, whatever the test did."""
        try:
            if self.process:
                self.stop()
        finally:
            if self.process:
                self.process.kill()
            if self.state.exists():
                end_orphans(State(self.state))

    @property
    def output(self):
        return self._output.read_text()

    @property
    def ready(self):
        return json.loads((self.state / "ready.json").read_text())

    @property
    def secrets(self):
        return State(self.state).secrets.read()

    @property
    def portal(self):
        return self.ready["portal"]

    @property
    def gateways(self):
        return self.ready["gateways"]

    def logs(self):
        """The text of every log, by name."""
        return {path.stem: path.read_text(errors="replace") for path in (self.state / "logs").iterdir()}

    def api(self, role):
        """For `operator`, `security`, `owner` or `auditor`; or `gateway`, with the gateways' own token."""
        token = self.secrets["prepared"]["gateway_token"] if role == "gateway" else self.ready["tokens"][role]
        return Api(self.portal, token)

    def manage(self, *arguments, stdin=""):
        """Run a management command against this stack, and return what it prints."""
        return self.run("manage", *arguments, stdin=stdin)

    def run(self, subcommand, *arguments, stdin=""):
        """The same for any subcommand that takes --state."""
        command = [*self._saltern, subcommand, "--state", self.state, *arguments]
        done = subprocess.run(
            command, cwd=self._cwd, env=self.env, input=stdin, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def sign_in(self, page, who):
        """Sign the browser page in as a local role, or as the person with this e-mail address."""
        if who in self._cookies:  # Printing a link means loading Django.
            page.context.add_cookies(self._cookies[who])
            page.goto(self.portal)
        else:
            printed = self.manage("sign_in_link", who if "@" in who else f"{who}@saltern.test")
            page.goto(re.search(r"http://\S+", printed).group())
            self._cookies[who] = page.context.cookies()
        return page

    def onboard(self, slug=None, **terms):
        return onboard(self, slug, **terms)

    @property
    def vault(self):
        """An hvac client with Vault's root token."""
        url = self.secrets["settings.web"]["SALTERN_VAULT_URL"]
        return hvac.Client(url, token=self.secrets["vault"]["root_token"], session=direct_session())

    def salt_of(self, slug):
        """The salt that the published config gives this tenant, read from Vault as root."""
        tenants = self.api("gateway").get("gateway/config/")["tenants"]
        (path,) = [tenant["salt"]["path"] for tenant in tenants if tenant["slug"] == slug]
        secret = self.vault.secrets.kv.v2.read_secret_version(
            path, mount_point="saltern", raise_on_deleted_version=True
        )
        return secret["data"]["data"][SALT_FIELD]

    @property
    def pids(self):
        """By name: those of ready.json, with the gateways as `gateway-1`, `gateway-2` and so on."""
        pids = self.ready["pids"]
        gateways = {f"gateway-{number}": pid for number, pid in enumerate(pids.pop("gateways"), 1)}
        return pids | gateways

    def family(self):
        """Every process that `saltern up` has running now."""
        return psutil.Process(self.process.pid).children(recursive=True)

    @contextlib.contextmanager
    def paused(self, *names):
        """An outage of these processes for the length of the block: they hold their ports and answer nothing."""
        frozen = []
        try:
            for name in names:
                leader = psutil.Process(self.pids[name])
                leader.suspend()
                frozen += [leader, *leader.children(recursive=True)]
            for process in frozen:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in frozen:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def kill(self, *names, with_signal=signal.SIGKILL):
        """End these processes, and return once the supervisor has started others, which may not answer yet."""
        before = self.pids
        for name in names:
            os.kill(before[name], with_signal)
        wait_for(lambda: all(self.pids[name] != before[name] for name in names), f"a restart of {names}")

    def restart(self, *names, with_signal=signal.SIGKILL):
        """The same, and wait until the whole stack answers again."""
        self.kill(*names, with_signal=with_signal)
        ready = self.ready
        urls = [f"{self.portal}/readyz", f"{ready['prometheus']}/-/ready", f"{self.vault.url}/v1/sys/health"]
        urls += [f"{url}/ready" for url in ready["gateways_internal"]] + [f"{ready['upstream']}/health"]
        for url in urls:
            wait_for(lambda url=url: http_status(url) == 200, url)
