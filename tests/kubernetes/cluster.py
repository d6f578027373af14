"""A real kube-apiserver and etcd on loopback. No controller runs, so an object does nothing until a test acts on it."""

import json
import secrets
import subprocess
from contextlib import contextmanager, suppress

import requests

from gateway.direct import direct_session
from portal.install import certificates
from portal.stack.service import Service, http_status
from portal.stack.state import HOST, State
from tests.kubernetes.programs import kubernetes_binaries
from tests.services import running

GROUPS = {
    "apis/apps/v1": "deployments",
    "apis/batch/v1": "jobs",
    "apis/policy/v1": "poddisruptionbudgets",
    "apis/autoscaling/v2": "horizontalpodautoscalers",
    "apis/discovery.k8s.io/v1": "endpointslices",
    "apis/networking.k8s.io/v1": "networkpolicies ingresses",
    "apis/rbac.authorization.k8s.io/v1": "roles rolebindings clusterrolebindings",
    "apis/authorization.k8s.io/v1": "selfsubjectrulesreviews",
    "apis/apiextensions.k8s.io/v1": "customresourcedefinitions",
    "apis/monitoring.coreos.com/v1": "servicemonitors prometheusrules",
    "apis/monitoring.coreos.com/v1alpha1": "scrapeconfigs",
}


class Etcd(Service):
    def __init__(self, state):
        super().__init__("etcd", state)
        self.url = f"http://{HOST}:{state.port('etcd')}"

    def command(self):
        peers = f"http://{HOST}:{self.state.port('etcd-peers')}"
        return [
            *(kubernetes_binaries().find("etcd"), "--unsafe-no-fsync", f"--data-dir={self.state.folder('etcd')}"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        ]

    def answers(self):
        return http_status(f"{self.url}/health") == 200


class Cluster(Service):
    """Calls are the administrator's, unless they give a `token`."""

    def __init__(self, state, etcd):
        super().__init__("kube-apiserver", state)
        self.folder, self._etcd, self._token = state.folder("cluster"), etcd, secrets.token_hex(16)
        self.url = f"https://{HOST}:{state.port('kube-apiserver')}"
        self.ca = self.folder / "ca.pem"

    def prepare(self):
        authority = certificates.new_authority()
        self.ca.write_text(certificates.public_part(authority))
        (self.folder / "tls.pem").write_text(certificates.issue(authority, HOST))
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        config = {
            "clusters": [{"name": "it", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "it", "user": {"token": self._token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config | {"current-context": "it"}))

    def command(self):
        pem = self.folder / "tls.pem"
        return [
            *(kubernetes_binaries().find("kube-apiserver"), f"--etcd-servers={self._etcd.url}"),
            *(f"--bind-address={HOST}", f"--advertise-address={HOST}", "--endpoint-reconciler-type=none"),
            *(
                f"--secure-port={self.url.rpartition(':')[2]}",
                f"--tls-cert-file={pem}",
                f"--tls-private-key-file={pem}",
            ),
            *(f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=127.96.0.0/24"),
            *("--authorization-mode=RBAC", f"--token-auth-file={self.folder / 'tokens.csv'}"),
        ]

    def answers(self):
        with suppress(requests.RequestException):
            return self._send("GET", "readyz").ok
        return False

    def stop(self):
        self.reap(0)  # It has nothing to save, and would wait for its watches.

    def request(self, method, resource, name="", namespace="", **options):
        group = next((group for group, resources in GROUPS.items() if resource in resources.split()), "api/v1")
        path = filter(None, [group, namespace and f"namespaces/{namespace}", resource, name])
        return self._send(method, "/".join(path), **options)

    def get(self, resource, name="", namespace=""):
        """One object, or without a name all of them."""
        found = _json(self.request("GET", resource, name, namespace))
        return found if name else found["items"]

    def create(self, resource, name, namespace="", labels=None, **fields):
        body = {"metadata": {"name": name, "labels": labels}, **fields}
        return _json(self.request("POST", resource, "", namespace, json=body))

    def patch(self, resource, name, namespace, **fields):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _json(self.request("PATCH", resource, name, namespace, json=fields, headers=headers))

    def delete(self, resource, name, namespace):
        _json(self.request("DELETE", resource, name, namespace))

    def add_namespace(self, name):
        """Under the restricted policy, and with what a controller would put in it."""
        self.create("namespaces", name, labels={"pod-security.kubernetes.io/enforce": "restricted"})
        self.create("serviceaccounts", "default", name)
        self.create("configmaps", "kube-root-ca.crt", name, data={"ca.crt": self.ca.read_text()})

    def token(self, namespace, account, audience=None, **spec):
        body = {"spec": {"audiences": [audience] if audience else [], **spec}}
        return _json(self.request("POST", "serviceaccounts", f"{account}/token", namespace, json=body))["status"][
            "token"
        ]

    def helm(self, *arguments):
        environment = {"HOME": str(self.folder), "KUBECONFIG": str(self.folder / "kubeconfig")}
        command = [kubernetes_binaries().find("helm"), *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)

    def _send(self, method, path, token="", headers=None, **options):
        headers = {"Authorization": f"Bearer {token or self._token}", **(headers or {})}
        with direct_session(str(self.ca)) as session:
            return session.request(method, f"{self.url}/{path}", headers=headers, timeout=60, **options)


def _json(reply):
    assert reply.ok, reply.text
    return reply.json()


@contextmanager
def cluster_in(folder):
    state = State(folder)
    with running(Etcd(state)) as etcd, running(Cluster(state, etcd)) as cluster:
        yield cluster
