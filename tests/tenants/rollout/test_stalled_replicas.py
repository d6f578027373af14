from datetime import timedelta

import pytest
from django.utils import timezone

from portal.overview import waiting_for
from tenants.rollout.models import GatewayCredential, Replica


@pytest.mark.parametrize(("ended_by", "said"), [("expires_at", "expired at"), ("revoked_at", "was revoked at")])
def test_a_replica_that_its_token_has_silenced_is_shown_with_that_cause(cast, ended_by, said):
    cast.report()
    ended = timezone.now() - timedelta(hours=1)
    Replica.objects.update(last_seen=ended)
    assert "Its token" not in cast.browser(cast.operator).get("/gateways/").text
    GatewayCredential.objects.update(**{ended_by: ended})

    (item,) = [item for item in waiting_for(cast.operator) if item.kind == "Gateway"]

    cause = f"Its token test gateways {said}"
    assert (item.title, item.detail.startswith(cause)) == ("replica-1 is stalled", True)
    assert cause in cast.browser(cast.operator).get("/gateways/").text
    assert cause in cast.api(cast.operator).get("/api/v1/replicas/").json()["results"][0]["token_problem"]
