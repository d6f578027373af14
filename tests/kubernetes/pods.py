"""Stands in for the kubelet: runs a pod that the API server has admitted as a plain process.

Its arguments, settings, mounted files, tokens and readiness probe are the pod's own. Only paths and addresses are
translated, and each pod has a loopback address to itself. Images, users and NetworkPolicies are not exercised.
"""

import base64
import os
import re
import subprocess
import time

from portal.stack.service import Service, http_status
from tests.e2e.stack import ROOT, SALTERN


class Pod(Service):
    def __init__(self, cluster, namespace, name, template, address, services):
        """`services` has the address behind each Service's host name."""
        super().__init__(name, cluster.state)
        self.cluster, self.namespace, self.address, self._services = cluster, namespace, address, services
        self.object = cluster.create("pods", name, namespace, template["metadata"]["labels"], spec=template["spec"])
        (self.container,) = self.object["spec"]["containers"]
        self._folder = cluster.state.folder(name)
        self._paths = {mount["mountPath"]: self._folder / mount["name"] for mount in self.container["volumeMounts"]}

    def prepare(self):
        for volume in self.object["spec"]["volumes"]:
            (folder := self._folder / volume["name"]).mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", []):
                for path, content in self._files(source):
                    (folder / path).write_bytes(content)

    def command(self):
        return [*SALTERN, *map(self._translate, self.container["args"])]

    def options(self):
        metadata, given = self.object["metadata"], {}
        fields = {"status.podIP": self.address, "metadata.name": metadata["name"], "metadata.uid": metadata["uid"]}
        for entry in self.container["env"]:
            text = (
                fields[entry["valueFrom"]["fieldRef"]["fieldPath"]] if "valueFrom" in entry else entry.get("value", "")
            )
            given[entry["name"]] = re.sub(r"\$\$|\$\((\w+)\)", lambda found: given.get(found[1], "$"), text)
        environment = {name: self._translate(value) for name, value in given.items()}
        return {"env": environment | {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}, "cwd": self._folder}

    def url(self, port):
        (number,) = (each["containerPort"] for each in self.container["ports"] if each["name"] == port)
        return f"http://{self.address}:{number}"

    def passes(self, probe):
        if call := self.container[probe].get("httpGet"):
            return http_status(self.url(call["port"]) + call["path"]) == 200
        program, *arguments = self.container[probe]["exec"]["command"]
        assert program == "saltern"
        return self.execute(*arguments).returncode == 0

    def answers(self):
        if ready := self.passes("readinessProbe"):
            return ready
        time.sleep(0.5)  # A probe may be a process of its own, and would starve the one that it waits for.
        return False

    def execute(self, *arguments):
        command = [*SALTERN, *map(self._translate, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **self.options())

    def _files(self, source):
        if token := source.get("serviceAccountToken"):
            pod = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": self.object["metadata"]["uid"]}
            account, lifetime = self.object["spec"]["serviceAccountName"], token["expirationSeconds"]
            issued = self.cluster.token(
                self.namespace, account, token.get("audience"), boundObjectRef=pod, expirationSeconds=lifetime
            )
            yield token["path"], issued.encode()
        for kind, decode in ("secret", base64.b64decode), ("configMap", str.encode):
            if kind in source:
                data = self.cluster.get(f"{kind.lower()}s", source[kind]["name"], self.namespace)["data"]
                yield from ((item["path"], decode(data[item["key"]])) for item in source[kind]["items"])

    def _translate(self, text):
        for name, address in {"0.0.0.0": self.address, **self._services}.items():
            text = text.replace(name, address)
        mounted = "|".join(map(re.escape, self._paths))
        return re.sub(rf"^({mounted})(?=/|$)", lambda found: str(self._paths[found[1]]), text)
