"""The browser fixture shares its process with the ORM and with asynchronous tests."""

import asyncio

from django.db import connection
from playwright.sync_api import expect


def test_queries_between_page_calls_stay_in_the_tests_transaction(db, page):
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE greeting AS SELECT 'hello' AS text")
    page.set_content("<button onclick='console.log(this.textContent = 42)'>Press</button>")
    with page.expect_console_message() as message:
        page.get_by_role("button").click()

    expect(page.get_by_role("button")).to_have_text(message.value.text)
    with connection.cursor() as cursor:
        cursor.execute("SELECT text FROM greeting")
        assert cursor.fetchone() == ("hello",)


async def test_an_asynchronous_test_runs_while_the_browser_is_open(browser):
    assert await asyncio.to_thread(browser.is_connected)
