import pytest

from portal.menu import menu_for


def in_sight(person, path="/"):
    return {link.label for part in menu_for(person, path) if part.is_open or not part.label for link in part.links}


def test_each_role_sees_its_own_groups_open(cast):
    wanted = {"Servers", "Rotations", "People", "Changes"}
    assert in_sight(cast.operator) & wanted == {"Servers"}
    assert in_sight(cast.security) & wanted == {"Rotations", "People"}
    assert in_sight(cast.auditor) & wanted == {"Changes"}


def test_the_group_of_the_open_page_is_open_and_one_link_is_marked(cast):
    assert "Servers" in in_sight(cast.auditor, "/servers/pool/")
    page = cast.browser(cast.auditor).get("/servers/").text
    assert page.split("</nav>")[0].count('aria-current="page"') == 1
    assert '<a href="/servers/" aria-current="page">' in page


@pytest.mark.parametrize("role", ["owner", "auditor"])
def test_every_link_leads_to_a_page_that_the_person_may_see(cast, role):
    person = getattr(cast, role)
    browser, sections = cast.browser(person), menu_for(person, "/")
    assert (len(sections) == 1) == (role == "owner")
    assert {browser.get(link.url).status_code for part in sections for link in part.links} == {200}
