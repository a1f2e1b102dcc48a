"""Text stays text, and other sites cannot drive the console."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import Error, expect

MARKUP = "<img src=x onerror=document.title='run'><b id=made>"
HOSTILE = f"{MARKUP}\u202e\u2066\x9b2J"
SHOWN = rf"{MARKUP}\u202e\u2066\x9b2J"
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def test_hostile_output_labels_messages_and_file_names_stay_text(visit, client):
    with client.conversation(labels={"note": HOSTILE}, delete=True) as c:
        c.upload(f"<script>document.title='run'</script>{HOSTILE}\x1b[2J".encode(), f"{HOSTILE}\n.html")
        c.run(rf"cat *.html; printf '\033]8;;javascript:1\007link\007' # {HOSTILE}")
        c.send(HOSTILE)
        page = visit(c=c.id)

        def stays_text(*selectors):
            for selector in selectors:
                expect(page.locator(selector, has_text=SHOWN).first).to_be_visible()
            assert page.locator("#made, body script, :is(main, aside) img, a:not([href^='#'])").count() == 0
            assert not ACTIVE.search(page.content())
            assert page.title() == f"{c.id} · Sandbox console"

        stays_text("aside .label", ".head .label", ".command", ".stdout", ".said")
        expect(page.locator(".stdout")).to_contain_text(rf"{SHOWN}link\x07")
        page.get_by_role("link", name="Causal tree").click()
        page.locator("summary", has_text="observation").click()
        stays_text("summary", ".tree pre")
        page.get_by_role("link", name="Details").click()
        stays_text("dd")
        page.get_by_role("link", name="Files").click()
        stays_text(".files a")
        page.get_by_role("link", name=rf"{SHOWN}\n.html").click()
        stays_text(".files pre", ".crumbs")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download unmasked").click()
        assert download.value.suggested_filename.isprintable()
        page.get_by_label("Open by id").fill(f"../{HOSTILE}")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text(f"../{SHOWN} is not a valid name.")


def test_the_browser_itself_refuses_markup_in_the_page(visit):
    with pytest.raises(Error, match="TrustedHTML"):
        visit().evaluate("document.body.innerHTML = '<b>x</b>'")


@pytest.fixture
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<!doctype html><body>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_another_site_can_neither_cancel_nor_frame_nor_reach_in(visit, service, conversation, other_site):
    other = visit(c=conversation.id).context.new_page()
    other.goto(other_site)
    cancel = f"{service.url}/v1/conversations/{conversation.id}/cancel"

    with other.expect_response(cancel) as blind:
        other.evaluate(
            "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(e => 0)",
            cancel,
        )
    assert blind.value.status == 401
    with pytest.raises(Error, match="Failed to fetch"):  # Not even with the key: nothing grants CORS.
        other.evaluate(
            "([url, key]) => fetch(url, {method: 'POST', headers: {Authorization: `Bearer ${key}`}})",
            [cancel, service.api_key],
        )

    console = f"{service.url}/console/"
    with other.expect_console_message(lambda said: "frame-ancestors" in said.text):
        other.evaluate(
            "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))", console
        )

    with other.expect_popup() as popup:
        other.evaluate("url => void (window.opened = open(url))", console)
    expect(popup.value.get_by_role("button", name="Sign out")).to_be_visible()
    assert popup.value.evaluate("opener") is None

    with other.expect_response(cancel) as posted:
        other.evaluate(
            "action => document.body.appendChild("
            "Object.assign(document.createElement('form'), {action, method: 'POST'})).submit()",
            cancel,
        )
    assert posted.value.status == 401
    assert conversation.refresh().state == "running"


def test_files_need_no_key_and_carry_the_policy(service):
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        for path, kind in (("", "text/html"), ("main.js", "text/javascript"), ("base.css", "text/css")):
            reply = http.get(f"/console/{path}")
            assert reply.headers["content-type"].startswith(kind)
            assert reply.headers["x-content-type-options"] == "nosniff"
            policy = reply.headers["content-security-policy"]
            assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
            assert "unsafe" not in policy
            assert http.get(reply.url, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304
        for path in ("absent.js", "%2e%2e/config.py", "%2e%2e/v1/conversations"):
            assert http.get(f"/console/{path}").status_code == 404
