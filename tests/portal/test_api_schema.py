import pytest
from django.core.management import call_command


@pytest.mark.slow
def test_the_schema_is_valid_and_generated_without_warnings(tmp_path):
    schema = tmp_path / "schema.yaml"
    call_command("spectacular", validate=True, fail_on_warn=True, file=str(schema))
    assert "/api/v1/tenants/{slug}/confirm-isolation/" in schema.read_text()


def test_the_api_docs_load_nothing_from_another_host(client):
    page = client.get("/api/v1/docs/").text
    assert "/static/drf_spectacular_sidecar/" in page
    assert "//" not in page
