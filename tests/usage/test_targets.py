from tenants.models import Server


def listed(cast, part):
    groups = cast.api(cast.auditor).get(f"/api/v1/monitoring/{part}/").json()
    return [
        (f"{g['labels']['__scheme__']}://{g['targets'][0]}{g['labels']['__metrics_path__']}", g["labels"])
        for g in groups
    ]


def test_each_url_of_a_server_is_a_target_of_its_own(cast):
    Server.objects.create(name="pair", urls=["https://vllm.saltern.test/a", "https://vllm.saltern.test/b"])
    Server.objects.create(name="gone", urls=["https://gone.saltern.test"], retired_at="2026-01-01T00:00Z")
    assert [(url, labels["instance"], labels["saltern_server"]) for url, labels in listed(cast, "servers")] == [
        ("https://vllm.saltern.test/a/metrics", "vllm.saltern.test/a", "pair"),
        ("https://vllm.saltern.test/b/metrics", "vllm.saltern.test/b", "pair"),
    ]


def test_address_is_listed_once_and_what_is_no_url_is_left_out(cast):
    cast.report("old", metrics_url="http://gateway.saltern.test:9090/metrics")
    cast.report("new", metrics_url="http://gateway.saltern.test:9090/metrics")
    for number, url in enumerate(["", "http://[", "gateway.saltern.test"]):
        cast.report(f"odd-{number}", metrics_url=url)
    assert [(url, labels["saltern_replica"]) for url, labels in listed(cast, "gateways")] == [
        ("http://gateway.saltern.test:9090/metrics", "new")
    ]
