"""What the chart asks of a cluster. No network runs here, so `admits` reads the NetworkPolicies as one would."""

import yaml

from tests.kubernetes.release import MODELS, NAME, NAMESPACE

COMPONENTS = ("web", "worker", "slow-worker", "beat", "gateway")
VLLM = (MODELS, {"app": "vllm"})
PROMETHEUS = ("monitoring", {"app.kubernetes.io/name": "prometheus"})
INGRESS = ("ingress-nginx", {})


def labels_of(release, component):
    return release.get("deployments", component)["spec"]["template"]["metadata"]["labels"]


def admits(policies, caller, callee, port):
    """Each pod is its namespace and its labels."""

    def matches(selector, labels):
        return selector.get("matchLabels", {}).items() <= labels.items()

    def is_peer(peer):
        usual = {"matchLabels": {"kubernetes.io/metadata.name": callee[0]}}
        namespace = matches(peer.get("namespaceSelector", usual), {"kubernetes.io/metadata.name": caller[0]})
        return namespace and matches(peer.get("podSelector", {}), caller[1])

    here = [policy["spec"] for policy in policies if policy["metadata"]["namespace"] == callee[0]]
    applying = [spec for spec in here if matches(spec["podSelector"], callee[1]) and "Ingress" in spec["policyTypes"]]
    return not applying or any(
        (not rule.get("ports") or port in [each["port"] for each in rule["ports"]])
        and (not rule.get("from") or any(map(is_peer, rule["from"])))
        for spec in applying
        for rule in spec.get("ingress") or ()
    )


def rendered(release, kind, **values):
    done = release.helm("template", **values)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found and found["kind"] == kind]


def test_every_pod_is_admitted_under_the_restricted_policy_and_a_looser_one_is_not(cluster, release):
    def status(spec):
        pod = {"metadata": {"name": "trial"}, "spec": spec}
        return cluster.request("POST", "pods", "", NAMESPACE, json=pod, params={"dryRun": "All"}).status_code

    for component in COMPONENTS:
        spec = release.get("deployments", component)["spec"]["template"]["spec"]
        assert (status(spec), status(spec | {"securityContext": {}})) == (201, 403)


def test_each_workload_has_a_disruption_budget_and_the_gateways_an_autoscaler(release):
    for component in COMPONENTS:
        budget = release.get("poddisruptionbudgets", component)["spec"]
        assert (budget["selector"]["matchLabels"], budget["maxUnavailable"]) == (labels_of(release, component), 1)
    target = release.get("horizontalpodautoscalers", "gateway")["spec"]["scaleTargetRef"]
    assert target["name"] == release.get("deployments", "gateway")["metadata"]["name"]


def test_each_service_account_may_do_what_its_process_needs_and_no_more(cluster, release):
    def rights(account, namespace):
        body, token = {"spec": {"namespace": namespace}}, cluster.token(NAMESPACE, account)
        rules = cluster.request("POST", "selfsubjectrulesreviews", json=body, token=token).json()["status"]
        return {
            f"{verb} {what}" for rule in rules["resourceRules"] for verb in rule["verbs"] for what in rule["resources"]
        }

    everyones = rights("default", NAMESPACE)
    found = {
        (role, namespace): granted
        for role in ("web", "worker", "gateway")
        for namespace in (NAMESPACE, MODELS, "default")
        if (granted := rights(f"{NAME}-{role}", namespace) - everyones)
    }
    slices = {"list endpointslices"}
    assert found == {("web", MODELS): slices, ("worker", MODELS): slices, ("worker", NAMESPACE): {"get pods"}}


def test_each_process_is_given_only_its_own_secrets(release):
    def secrets_of(component):
        volumes = release.get("deployments", component)["spec"]["template"]["spec"]["volumes"]
        sources = [source for volume in volumes for source in volume.get("projected", {}).get("sources", [])]
        return {source["secret"]["items"][0]["key"] for source in sources if "secret" in source}

    portal = {"secret-key", "database-url", "broker-url"}
    worker = portal | {"limits-url"}
    assert list(map(secrets_of, COMPONENTS)) == [portal, worker, worker, {"broker-url"}, {"token", "limits-url"}]


def test_tenants_reach_neither_vllm_nor_metrics(cluster, release):
    policies = cluster.get("networkpolicies")
    ours = {component: (NAMESPACE, labels_of(release, component)) for component in COMPONENTS}
    tenants = {"tenant": ("team", {}), "beside vLLM": (MODELS, {}), "look-alike": ("team", ours["gateway"][1])}
    callers = ours | tenants | {"prometheus": PROMETHEUS, "ingress": INGRESS, "vllm": VLLM}

    def who_reaches(callee, port):
        return {name for name, caller in callers.items() if admits(policies, caller, callee, port)}

    for port in 8000, 5557:
        assert who_reaches(VLLM, port) == {"web", "worker", "slow-worker", "gateway", "prometheus", "vllm"}
    assert who_reaches(ours["gateway"], "metrics") == {"prometheus"}
    assert who_reaches(ours["gateway"], "http") == {"ingress", "worker", "slow-worker"}
    assert who_reaches(ours["web"], "http") == {"ingress", "gateway", "prometheus"}
    assert not any(who_reaches(ours[component], "http") for component in ("worker", "slow-worker", "beat"))


def test_an_empty_list_of_peers_admits_nobody(release):
    policies = rendered(release, "NetworkPolicy", networkPolicy={"prometheusFrom": [], "ingressFrom": []})
    assert not admits(policies, ("team", {}), (NAMESPACE, labels_of(release, "gateway")), "metrics")


def test_the_api_server_accepts_the_chart_with_every_option(cluster, release):
    placed = {"nodeSelector": {"pool": "cpu"}, "tolerations": [{"operator": "Exists"}], "podLabels": {"team": "a"}}
    values = {
        "gatewayUrl": "https://gateway.localhost:8443",
        "ingress": {"enabled": True, "className": "nginx"},
        "networkPolicy": {"egress": [{"to": [{"ipBlock": {"cidr": "127.0.0.0/8"}}]}]},
        "gateway": {"autoscaling": {"enabled": False}, **placed},
        "web": {"secrets": {"OIDC_CLIENT_SECRET": {"name": "sign-in", "key": "secret"}}},
        "settings": {"HSTS_SECONDS": 31536000, "ALLOWED_HOSTS": "other", "EMAIL_FROM": "a: $(POD_IP)"},
        "trustedCertificates": "authorities",
        "ipv6": True,
    }
    objects = list(filter(None, yaml.safe_load_all(release.helm("template", **values).stdout)))
    for found in objects:
        resource = f"{found['kind'].lower()}s".replace("policys", "policies").replace("ingresss", "ingresses")
        query = {"dryRun": "All", "fieldValidation": "Strict", "fieldManager": "test", "force": "true"}
        place = resource, found["metadata"]["name"], found["metadata"]["namespace"]
        headers = {"Content-Type": "application/apply-patch+yaml"}
        reply = cluster.request("PATCH", *place, json=found, params=query, headers=headers)
        assert reply.ok, reply.text
    (web,) = (found for found in objects if (found["kind"], found["metadata"]["name"]) == ("Deployment", f"{NAME}-web"))
    settings = {entry["name"]: entry.get("value") for entry in web["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert settings["SALTERN_ALLOWED_HOSTS"] == f"{NAME}-web.{NAMESPACE}.svc,[$(POD_IP)],other"
    assert (settings["SALTERN_HSTS_SECONDS"], settings["SALTERN_EMAIL_FROM"]) == ("31536000", "a: $$(POD_IP)")


def test_the_schema_refuses_secrets_and_mistakes_and_names_each(release):
    values = {
        "settings": {"DATABASE_URL": "x", "WEBHOOK_PROXY": "http://user:password@localhost"},
        "web": {"settings": {"OIDC_CLIENT_SECRET": "x"}, "replicsa": 3},
        "gateway": {"settings": {"GATEWAY_TOKEN": "x"}, "secrets": {"LIMITS_URL": "redis://localhost"}},
        "vllm": [{"namespace": MODELS, "podLabels": {}}],
        "portalUrl": "http://localhost",
    }
    refused = release.helm("template", **values)
    assert refused.returncode
    named = "DATABASE_URL WEBHOOK_PROXY OIDC_CLIENT_SECRET replicsa GATEWAY_TOKEN LIMITS_URL podLabels portalUrl"
    assert [name for name in named.split() if name not in refused.stderr] == []
