from playwright.sync_api import expect

from tenants.actions.keys import issue_key


def test_the_search_box_works_by_keyboard_and_the_devices_zone_is_one_click_away(cast, page_as):
    _, secret = issue_key(cast.tenant("genomics"), actor=cast.owner, name="batch")
    cast.request("geology")
    page, asked = page_as(cast.owner, timezone_id="Asia/Tokyo"), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto("/")

    page.get_by_role("button", name="Use Asia/Tokyo").click()
    expect(page.get_by_role("link", name="Times in Asia/Tokyo")).to_be_visible()
    expect(page.get_by_role("button", name="Use Asia/Tokyo")).to_have_count(0)

    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.insert_text(secret)
    page.keyboard.press("Enter")
    page.get_by_role("searchbox").fill("ge")
    expect(page.locator("#suggestions").get_by_role("link")).to_have_text(["Genomics", "Geology", "large"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Geology")
    assert not [url for url in asked if secret in url]
