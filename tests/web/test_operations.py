from types import SimpleNamespace

import pytest

from web.operations import Operation


@pytest.mark.parametrize(("subjects", "order"), [([], ["rule", "find"]), (lambda user: [], ["find", "rule"])])
def test_a_rule_is_asked_once_and_after_the_users_own_queryset(subjects, order):
    calls = []

    class Rename(Operation):
        action = SimpleNamespace(rule=lambda user: calls.append("rule") or True)
        queryset = subjects

        def find(self, url):
            calls.append("find")

    Rename(SimpleNamespace(user=None), pk=1)
    assert calls == order


def test_a_page_takes_only_get_and_post(cast):
    browser, url = cast.browser(cast.operator), f"/tenants/{cast.tenant().slug}/suspend/"
    assert [send(url).status_code for send in (browser.get, browser.put, browser.delete)] == [200, 405, 405]
