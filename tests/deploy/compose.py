"""Runs the services of docker-compose.yml as plain processes on loopback, for machines without a Docker engine.

Commands, settings, mounted files, start order and health checks are the file's own, as `docker-compose config` reads
it. Only paths and addresses are translated. A path that a service has not mounted stays as it is, and an address on a
network that it has not joined is an error. Images, users, capabilities and the networks themselves are not exercised.
"""

import argparse
import graphlib
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from portal.stack.binaries import fetch
from portal.stack.service import STOP_SECONDS, Service
from portal.stack.state import HOST, State, free_port
from tests.e2e.stack import ROOT
from tests.polling import TIMEOUT

# What the postgres image does before it runs its command.
POSTGRES_ENTRYPOINT = """set -e
if [ ! -d "$PGDATA" ]; then
    initdb --username postgres --pwfile "$POSTGRES_PASSWORD_FILE" --auth-local trust --auth-host scram-sha-256 \
        --encoding UTF8 --no-locale --no-sync \
        -c unix_socket_directories="$PGHOST" -c listen_addresses=127.0.0.1 -c fsync=off
    pg_ctl start --wait --options "-c listen_addresses="
    psql --username postgres --set ON_ERROR_STOP=1 --file "$FIRST_SQL"
    pg_ctl stop
fi
exec "$@"
"""


def read_config(folder, **variables):
    """From a copy, which leaves out whatever settings a developer keeps in the checkout."""
    shutil.copytree(ROOT / "deploy", folder / "deploy", ignore=shutil.ignore_patterns("*.env"))
    shutil.copy(ROOT / "docker-compose.yml", folder)
    command = [fetch(["docker-compose==5.5.1"]).find("docker-compose"), "config", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder), **variables}, capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)


def names_seen_by(services, caller):
    """The host names that Docker resolves for this service, and the service behind each."""
    return {
        name: other
        for other, spec in services.items()
        for network, joined in spec.get("networks", {}).items()
        if network in services[caller].get("networks", {})
        for name in [other, *(joined or {}).get("aliases", [])]
    }


class Container(Service):
    def __init__(self, host, service, number=1):
        super().__init__(f"{service}.{number}", State(host.folder))
        self.host, self.service, self.spec = host, service, host.services[service]
        self.user = pwd.getpwnam("nobody") if service == "postgres" and os.geteuid() == 0 else None
        self.stop_signal = signal.SIGINT if service == "postgres" else signal.SIGTERM
        self.own = host.folder / self.name
        self.paths = {entry.partition(":")[0]: self.own / str(n) for n, entry in enumerate(self.spec["tmpfs"])}
        for mount in self.spec["volumes"]:
            source, target = mount["source"], mount["target"]
            if mount["type"] == "bind":
                self.paths[target] = self.own / Path(source).name
            else:
                self.paths[target] = host.folder / (target[1:] if target.startswith("/secrets/") else source)

    def translate(self, text):
        def address(match):
            name, port = match[1], match[2]
            if name in {"0.0.0.0", HOST}:
                return f"{HOST}:{self.host.port(self.service, port)}"
            # The one service without a network only writes addresses down for the others.
            service = name if self.service == "secrets" else names_seen_by(self.host.services, self.service)[name]
            return f"{HOST}:{self.host.port(service, port)}"

        whole = {"0.0.0.0": HOST, "6379": self.host.port(self.service, 6379), "/secrets": self.host.folder / "secrets"}
        if text in whole:
            return str(whole[text])
        text = re.sub(r"\b([a-z][\w-]*|0\.0\.0\.0|127\.0\.0\.1):(\d{4})\b", address, text)
        text = text.replace("resolver 127.0.0.11", f"resolver {HOST}:{self.host.port(self.service, 53)}")
        mounted = "|".join(map(re.escape, self.paths))
        return re.sub(rf"(?<![\w/])({mounted})(?![\w.-])", lambda match: str(self.paths[match[1]]), text)

    def prepare(self):
        self.own.mkdir(exist_ok=True)
        files = {m["target"]: Path(m["source"]) for m in self.spec["volumes"] if m["type"] == "bind"}
        for target, path in self.paths.items():
            if target in files and not files[target].is_dir():
                path.write_text(self.translate(files[target].read_text()))
            else:
                path.mkdir(parents=True, exist_ok=True)
            if self.user:
                for entry in (path, *path.glob("*")):
                    os.chown(entry, self.user.pw_uid, self.user.pw_gid)

    def command(self):
        entrypoint = self.spec["entrypoint"] or (["saltern"] if "build" in self.spec else [])
        if self.service == "postgres":
            entrypoint = ["sh", "-c", POSTGRES_ENTRYPOINT, "entrypoint"]
        as_root = ["-g", "user root;"] if self.service == "edge" and os.geteuid() == 0 else []
        return [*entrypoint, *map(self.translate, self.spec["command"]), *as_root]

    def options(self):
        given = self.spec.get("environment", {})
        environment = {name: self.translate(value) for name, value in given.items()}
        environment |= {"PATH": self.host.path, "HOME": str(self.own), **self.host.settings}
        if self.service == "postgres":
            environment |= {
                "PGDATA": self.translate("/var/lib/postgresql/data"),
                "PGHOST": self.translate("/run/postgresql"),
                "PGPORT": str(self.host.port("postgres", 5432)),
                "FIRST_SQL": self.translate("/docker-entrypoint-initdb.d/saltern.sql"),
            }
        options = {"env": environment, "cwd": self.translate(self.spec.get("working_dir", "/tmp"))}
        return options | ({"user": self.user.pw_uid, "group": self.user.pw_gid} if self.user else {})

    def execute(self, *command, env=None, **streams):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams | self.options()
        options["env"] |= env or {}
        return subprocess.run(list(map(self.translate, command)), timeout=TIMEOUT, **options)

    def answers(self):
        kind, *test = self.spec["healthcheck"]["test"]
        if test[0] == "wget":  # Prometheus's image has it, and many machines do not.
            test = ["saltern", "probe", test[-1]]
        if self.execute(*(["sh", "-c", *test] if kind == "CMD-SHELL" else test)).returncode == 0:
            return True
        time.sleep(0.4)  # A check is a process of its own, and would starve the one that it waits for.
        return False

    def wait_until_done(self):
        if self._process.wait(TIMEOUT):
            raise self.failure("failed")


class Host:
    """`folder` must be open to other users, since under root PostgreSQL runs as one."""

    def __init__(self, folder, programs, **settings):
        self.folder, self.settings = folder, settings
        self.path = os.pathsep.join([*map(str, programs), os.environ["PATH"]])
        portal, gateway = free_port(), free_port()
        self.portal, self.gateway = f"https://{HOST}:{portal}", f"https://{HOST}:{gateway}"
        variables = {"SALTERN_HOST": HOST, "SALTERN_PORTAL_PORT": str(portal), "SALTERN_GATEWAY_PORT": str(gateway)}
        self.services = read_config(folder / "project", **variables)["services"]
        self._ports = {("edge", entry["target"]): int(entry["published"]) for entry in self.services["edge"]["ports"]}
        self.containers = defaultdict(list)
        for name, spec in self.services.items():
            for number in range(spec.get("deploy", {}).get("replicas", 1)):
                self.containers[name].append(Container(self, name, number + 1))

    def port(self, service, inside):
        while (service, int(inside)) not in self._ports:
            if (port := free_port()) not in self._ports.values():
                self._ports[service, int(inside)] = port
        return self._ports[service, int(inside)]

    def up(self, *names):
        """As `docker compose up --wait`."""
        graph, wanted, settled = {}, list(names or self.services), set()
        for name in wanted:
            graph[name] = self.services[name].get("depends_on", {})
            wanted += [other for other in graph[name] if other not in wanted]

        def settle(name):
            for container in [] if name in settled else self.containers[name]:
                (container.wait_until_ready if "healthcheck" in container.spec else container.wait_until_done)()
            settled.add(name)

        for name in graphlib.TopologicalSorter(graph).static_order():
            for other, needed in graph[name].items():
                if needed["condition"] != "service_started":
                    settle(other)
            for container in self.containers[name]:
                if not container.running:
                    container.prepare()
                    container.spawn()
        for name in graph:
            settle(name)

    def stop(self, *names):
        stores = {"postgres", "broker", "limits", "vault"}
        for group in (set(names or self.services) - stores, set(names or self.services) & stores):
            containers = [container for name in group for container in self.containers[name]]
            for container in containers:
                container.ask_to_stop()
            for container in containers:
                container.reap(STOP_SECONDS)

    def execute(self, service, *command, **streams):
        done = self.containers[service][0].execute(*command, **streams)
        assert done.returncode == 0, (done.stdout or b"").decode() + done.stderr.decode()
        return (done.stdout or b"").decode()

    def follow(self, steps, folder):
        """Carry out `docker compose` lines from the manual, with their files in `folder`."""
        parser = argparse.ArgumentParser(exit_on_error=False)
        for flag in ("--rm", "--no-deps", "-T", "--wait"):
            parser.add_argument(flag, action="store_true")
        parser.add_argument("--entrypoint")
        parser.add_argument("words", nargs=argparse.REMAINDER)
        for line in steps.replace("\\\n", "").splitlines():
            verb, rest, way, file = re.fullmatch(r"docker compose (\w+)(.*?)(?: ([<>]) (\S+))?", line).groups()
            given = parser.parse_args(shlex.split(rest))
            if verb in {"run", "exec"}:
                service, *command = given.words
                if verb == "run":
                    self.containers[service][0].prepare()
                    command.insert(0, given.entrypoint or "saltern")
                else:
                    assert self.containers[service][0].running, line
                with open(folder / file if way else os.devnull, "wb" if way == ">" else "rb") as stream:
                    self.execute(service, *command, **{"stdout" if way == ">" else "stdin": stream})
            else:
                {"up": self.up, "stop": self.stop, "down": self.stop}[verb](*given.words)

    def logs(self):
        return {path.stem: path.read_text(errors="replace") for path in (self.folder / "logs").iterdir()}
