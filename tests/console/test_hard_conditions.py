"""A crowded store, a flood and a restart, all behind a path prefix."""

import re

import pytest
from playwright.sync_api import expect

from orchestrator import Client
from tests.console.crowd import crowd
from tests.support.conversations import held_until
from tests.support.service import Service


class Prefixed(Service):
    def client(self, key=None, **options):
        return Client(f"{self.url}/team/sandboxes", key or self.api_key, **options)


@pytest.fixture(scope="module")
def service(browser):
    with Prefixed(root_path="/team/sandboxes") as service:
        with service.client() as client:
            client.create(id="long").cancel()
        service.stop()
        crowd(service, "long", conversations=2000, events=100_000)
        yield service.start()


def test_every_request_stays_under_the_prefix(page, service):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{service.url}/team/sandboxes/console#c=long")
    page.get_by_label("API key").fill(service.api_key)
    page.keyboard.press("Enter")
    expect(page.locator(".action").last).to_contain_text("echo 99999")
    assert [url for url in urls if not url.startswith(f"{service.url}/team/sandboxes/")] == []


def test_2000_conversations_come_a_page_at_a_time(visit):
    page = visit()
    names = page.locator("aside .name")
    for turn, newest in ((None, 2000), ("Older", 1950), ("Older", 1900), ("Newer", 1950)):
        if turn:
            page.get_by_role("button", name=turn).press("Enter")
        expect(names).to_have_text([f"copy-{number}" for number in range(newest, newest - 50, -1)])
    page.get_by_role("link", name="copy-1950").press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="copy-1949")).to_be_visible()
    expect(page.locator("main")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="copy-1949")).to_be_focused()


def test_any_part_of_100000_events_is_reached_without_loading_the_rest(visit):
    page = visit(c="long", tab="tree")
    bar, rows = page.locator(".bar"), page.locator("summary")
    expect(bar).to_contain_text("Events 99,701 to 100,000 of 100,000")
    expect(rows.last).to_be_in_viewport()
    page.get_by_role("button", name="Earlier").click()
    expect(bar).to_contain_text("Events 99,401 to 99,700")
    page.get_by_label("Go to event").fill("50001")
    page.keyboard.press("Enter")
    expect(rows.first).to_contain_text("echo 50001")
    page.get_by_role("button", name="Later").click()
    expect(rows.first).to_contain_text("echo 50301")
    expect(rows).to_have_count(300)
    page.get_by_role("button", name="Latest").click()
    expect(rows.last).to_contain_text("#100000")


def test_a_live_log_drops_its_oldest_unless_the_person_is_reading_them(visit, conversation):
    page = visit(c=conversation.id, tab="tree")
    rows = page.locator("summary")

    def think(times):
        return [conversation.append("thought", "hm").seq for _ in range(times)][-1]

    last = think(330)
    expect(rows.last).to_contain_text(f"#{last}")
    expect(rows).to_have_count(300)
    rows.first.focus()
    last = think(330)
    expect(page.get_by_role("button", name="Later")).to_be_enabled()
    expect(rows.first).to_be_focused()
    expect(page.locator(".bar")).to_contain_text(f"of {last}")
    page.get_by_role("button", name="Latest").click()
    expect(rows.last).to_contain_text(f"#{last}")


def test_a_flood_keeps_the_page_small_and_cancel_within_reach(visit, conversation):
    page = visit(c=conversation.id)
    conversation.submit({"kind": "run", "command": "seq 100000000000", "timeout": 300})
    expect(page.locator(".stdout")).to_contain_text(re.compile(r"\d{7}\n"))
    assert page.locator(".stdout").evaluate("pre => pre.textContent.length") <= 16_000
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel conversation").click()
    expect(page.locator("main")).to_contain_text("Verified.")


def test_the_page_rides_through_a_restart_and_shows_nothing_twice(visit, service, conversation):
    command = f"echo before; {held_until('a')}; echo after; {held_until('b')}"
    page = visit(c=conversation.id)
    conversation.submit({"kind": "run", "command": command})
    expect(page.locator(".stdout")).to_have_text("before")
    service.kill()
    try:
        expect(page.locator(".offline")).to_contain_text("does not answer")
        expect(page.locator(".stdout")).to_have_text("before")
    finally:
        service.start()
    conversation.upload(b"", "a")
    expect(page.locator(".stdout")).to_have_text("before\nafter")
    expect(page.locator(".offline")).to_be_empty()
    conversation.upload(b"", "b")
    expect(page.locator(".action .status")).to_contain_text("exit 0")
