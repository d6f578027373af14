"""The chart, installed as docs/kubernetes.md says, beside a team's own PostgreSQL, Redis, Vault and Prometheus."""

import json
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
from click.testing import CliRunner

from portal.cli import main
from portal.stack.prometheus import Prometheus
from portal.stack.valkey import Valkey
from portal.stack.vault import VaultServer
from tests.e2e.api import Api
from tests.e2e.stack import ADD_PEOPLE, ROOT
from tests.kubernetes.pods import Pod
from tests.polling import wait_for
from tests.services import running

CHART = ROOT / "deploy/helm/saltern"
NAMESPACE, NAME, MODELS = "platform", "saltern", "models"
OPERATOR_KINDS = {"ServiceMonitor": "v1", "PrometheusRule": "v1", "ScrapeConfig": "v1alpha1"}


class Release(ExitStack):
    def __init__(self, cluster, binaries, postgres):
        super().__init__()
        self.cluster, self._binaries, self._postgres = cluster, binaries, postgres
        self.pods = {}
        self._network = f"127.{random.SystemRandom().randrange(100, 250)}.{random.SystemRandom().randrange(250)}"
        self._addresses = {"web-1": f"{self._network}.1", "gateway-1": f"{self._network}.2"}
        self._services = {f"{NAME}-web.{NAMESPACE}.svc": self._addresses["web-1"]}

    def install(self, **values):
        cluster, state = self.cluster, self.cluster.state
        self.vault = self.enter_context(running(VaultServer(state, self._binaries)))
        self.redis = self.enter_context(running(Valkey(state, self._binaries, durable=False)))
        self.prometheus = Prometheus(state, self._binaries, [], interval="1s", rules=cluster.folder / "rules.json")
        for namespace in NAMESPACE, MODELS:
            cluster.add_namespace(namespace)
        self._add_operator_kinds()
        self._let_vault_review_tokens()
        applied = self.vault_policies("--apply", "--kubernetes", f"{NAMESPACE}/{NAME}")
        assert applied.exit_code == 0, applied.output
        stores = {
            "database-url": self._new_database(),
            "broker-url": self.redis.url(0),
            "limits-url": self.redis.url(1),
        }
        self._add_secret("portal", stores | {"secret-key": secrets.token_hex(32)})
        self.values = {
            "image": {"repository": "saltern"},
            "portalUrl": "https://localhost",
            "gatewayUrl": f"http://{self._addresses['gateway-1']}:8401",
            "prometheusUrl": self.prometheus.url,
            "kubernetesUrl": cluster.url,
            "vault": {"url": self.vault.url},
            "vllm": [{"namespace": MODELS, "podLabels": {"app": "vllm"}}],
            "monitoring": {"enabled": True, "scrapeSeconds": 1},
            "dashboard": {"enabled": True},
        } | values
        with ThreadPoolExecutor() as background:
            installing = background.submit(self.helm, "install")
            wait_for(lambda: installing.done() or cluster.get("jobs", namespace=NAMESPACE), "the job")
            if not installing.done():
                self._run_migration()
            self.installed = installing.result()
        assert self.installed.returncode == 0, self.installed.stderr
        return self

    def helm(self, verb, *flags, **values):
        (file := self.cluster.folder / "values.json").write_text(json.dumps(self.values | values))
        return self.cluster.helm(verb, NAME, CHART, "--namespace", NAMESPACE, "--values", file, *flags)

    def vault_policies(self, *arguments, **settings):
        settings |= {"SALTERN_VAULT_URL": self.vault.url, "SALTERN_VAULT_ADMIN_TOKEN": self.vault.root.token}
        return CliRunner().invoke(main, ["vault-policies", *arguments], env=settings)

    def get(self, resource, component=""):
        return self.cluster.get(resource, component and f"{NAME}-{component}", NAMESPACE)

    def add_pod(self, component, number=1, owner="deployments"):
        name, template = f"{component}-{number}", self.get(owner, component)["spec"]["template"]
        address = self._addresses.setdefault(name, f"{self._network}.{len(self._addresses) + 1}")
        self.pods[name] = pod = Pod(self.cluster, NAMESPACE, name, template, address, self._services)
        pod.prepare()
        return pod

    def start(self, gateways=1):
        """Run the processes and Prometheus, with the two tokens that an operator issues after installing."""
        pods = [self.add_pod(component) for component in ("web", "worker", "slow-worker", "beat")]
        self.callback(self.stop)
        for pod in pods:
            pod.spawn()
        added = pods[0].execute("manage", "shell", "--no-imports", "--command", ADD_PEOPLE)
        assert added.returncode == 0, added.stderr
        self._tokens = json.loads(added.stdout)
        pods[0].wait_until_ready()
        token = self.api("operator").post("gateway-credentials/", name="kubernetes")["secret"]
        self._add_secret("gateway", {"token": token, "limits-url": self.redis.url(1)})
        for number in range(1, gateways + 1):
            pods.append(self.add_pod("gateway", number))
            pods[-1].spawn()
        self.gateways = [pod.url("http") for pod in pods[-gateways:]]
        self._start_prometheus(self._tokens["operator"])
        for pod in reversed(pods):
            pod.wait_until_ready()

    def stop(self):
        for process in [*self.pods.values(), self.prometheus]:
            process.reap(0)

    def api(self, role):
        return Api(self.pods["web-1"].url("http"), self._tokens[role])

    def _add_secret(self, name, data):
        self.cluster.create("secrets", f"saltern-{name}", NAMESPACE, stringData=data)

    def _new_database(self):
        name = f"chart_{secrets.token_hex(4)}"
        with psycopg.connect(self._postgres.superuser_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return urlsplit(self._postgres.superuser_url)._replace(path=f"/{name}").geturl()

    def _add_operator_kinds(self):
        """Without the Prometheus Operator's schemas, so any field is accepted."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind, version in OPERATOR_KINDS.items():
            names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
            versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
            spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
            self.cluster.create("customresourcedefinitions", f"{names['plural']}.{group}", spec=spec)

    def _let_vault_review_tokens(self):
        self.cluster.create("serviceaccounts", "vault", "default")
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:auth-delegator"}
        account = {"kind": "ServiceAccount", "name": "vault", "namespace": "default"}
        self.cluster.create("clusterrolebindings", "vault", roleRef=role, subjects=[account])
        self.vault.root.sys.disable_auth_method("approle")
        self.vault.root.sys.enable_auth_method("kubernetes")
        self.vault.root.auth.kubernetes.configure(
            self.cluster.url, self.cluster.ca.read_text(), self.cluster.token("default", "vault")
        )

    def _run_migration(self):
        pod = self.add_pod("migrate", owner="jobs")
        done, now = pod.execute(*pod.container["args"]), pod.object["metadata"]["creationTimestamp"]
        if done.returncode:
            self.cluster.delete("jobs", f"{NAME}-migrate", NAMESPACE)
        assert done.returncode == 0, done.stderr
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        self.cluster.patch("jobs", f"{NAME}-migrate/status", NAMESPACE, status=status)

    def _start_prometheus(self, token):
        """With the jobs and rules that the Prometheus Operator would make of the chart's objects."""

        def signed(spec):
            return {"authorization": {"type": "Bearer", "credentials": token}} if "authorization" in spec else {}

        def job(found, spec, **fields):
            names = {"targetLabel": "target_label", "sourceLabels": "source_labels"}
            rules = [{names.get(name, name): value for name, value in rule.items()} for rule in spec["relabelings"]]
            self.prometheus.jobs.append(
                {"job_name": f"any/{found['metadata']['name']}", "relabel_configs": rules, **fields}
            )

        for monitor in self.get("servicemonitors"):
            (service,) = selected(self.get("services"), monitor["spec"]["selector"]["matchLabels"])
            (endpoint,) = monitor["spec"]["endpoints"]
            (port,) = (port["targetPort"] for port in service["spec"]["ports"] if port["name"] == endpoint["port"])
            names = [pod["metadata"]["name"] for pod in selected(self.get("pods"), service["spec"]["selector"])]
            targets = [
                {"targets": [urlsplit(pod.url(port)).netloc], "labels": {"__meta_kubernetes_pod_name": name}}
                for name, pod in self.pods.items()
                if name in names
            ]
            job(monitor, endpoint, metrics_path=endpoint["path"], static_configs=targets, **signed(endpoint))
        scrape = self.get("scrapeconfigs", "vllm")
        (listing,), ((host, address),) = scrape["spec"]["httpSDConfigs"], self._services.items()
        source = {"url": listing["url"].replace(host, address), "refresh_interval": listing["refreshInterval"]}
        job(scrape, scrape["spec"], http_sd_configs=[source | signed(listing)])
        (self.cluster.folder / "rules.json").write_text(json.dumps(self.get("prometheusrules", "rules")["spec"]))
        self.prometheus.start()


def selected(objects, labels):
    return [found for found in objects if labels.items() <= found["metadata"]["labels"].items()]


def list_pods(cluster, service, pods, ports=None, name="", family="IPv4"):
    """Write a Service's EndpointSlice as its controller does. Each of `pods` is an address, a UID and conditions."""
    endpoints = [
        {
            "addresses": [address],
            "conditions": conditions,
            "targetRef": {"kind": "Pod", "name": f"vllm-{uid}", "uid": uid},
        }
        for address, uid, conditions in pods
    ]
    name, fields = name or service, {"endpoints": endpoints, "ports": ports or [{"name": "http", "port": 8000}]}
    if cluster.request("GET", "endpointslices", name, MODELS).ok:
        cluster.patch("endpointslices", name, MODELS, **fields)
    else:
        labels = {"kubernetes.io/service-name": service}
        cluster.create("endpointslices", name, MODELS, labels, addressType=family, **fields)
