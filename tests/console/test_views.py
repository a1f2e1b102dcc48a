"""What the console shows and does, in Chromium."""

import tarfile

from playwright.sync_api import expect

from tests.support.conversations import begin, held_until, logged
from tests.support.leaks import plant


def test_the_list_is_filtered_and_kept_current(visit, client, name):
    page = visit()
    rows = page.locator("aside .rows a")
    page.get_by_label("Label").fill(f"batch={name}")
    expect(page.locator("aside")).to_contain_text("No conversation matches")
    with client.conversation(labels={"batch": name}, delete=True) as c:
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text(c.id)
        rows.focus()
        c.pause()
        expect(rows).to_contain_text("paused")
        expect(rows).to_be_focused()
        page.get_by_label("State").select_option("running")
        expect(rows).to_have_count(0)
    page.get_by_label("State").select_option("")
    page.get_by_label("Deleted too").check()
    expect(rows).to_contain_text("deleted")


def test_output_shows_while_the_command_runs_and_once_after(visit, conversation):
    page = visit(c=conversation.id)
    command = rf"printf '\033[32mfirst\033[0m\n10%%\r100%%\n'; {held_until('go')}; echo last >&2; exit 3"
    conversation.submit({"kind": "run", "command": command})
    expect(page.locator(".stdout")).to_have_text("first\n100%")
    expect(page.locator(".action")).to_contain_text("no result yet")
    conversation.upload(b"", "go")
    expect(page.locator(".action .status")).to_contain_text("exit 3")
    expect(page.locator(".stdout")).to_have_text("first\n100%")
    expect(page.locator(".stderr")).to_have_text("last")


def test_the_tree_has_each_effect_under_its_cause(visit, conversation):
    conversation.send("please count")
    for _ in conversation.turns(idle=0):
        conversation.run("expr 40 + 2")
    page = visit(c=conversation.id, tab="tree")
    kinds = ("inbox", "turn", "action", "observation")
    nested = " > ul > ".join(f"li:has(> details .kind:text-is('{kind}'))" for kind in kinds)
    observation = page.locator(f".tree > {nested}")
    expect(observation).to_contain_text("exit 0")
    observation.locator("summary").press("Enter")
    expect(observation.locator("pre")).to_contain_text(r'"stdout": "42\n"')


def test_files_are_masked_to_view_and_exact_to_download_while_a_command_runs(
    visit, client, conversation, name
):
    client.secrets.put(name, value := plant())
    conversation.upload(f"TOKEN={value}\n".encode(), "conf/app.env")
    begin(conversation, "true")
    page = visit(c=conversation.id, tab="files")
    page.get_by_role("link", name="conf/").click()
    expect(page.get_by_role("link", name="app.env")).to_be_visible()
    with page.expect_download() as folder:
        page.get_by_role("button", name="Download unmasked").click()
    with tarfile.open(folder.value.path()) as archive:
        assert any(member.endswith("app.env") for member in archive.getnames())
    page.get_by_role("link", name="app.env").click()
    expect(page.locator(".files pre")).to_have_text(f"TOKEN=[masked:{name}]")
    with page.expect_download() as file:
        page.get_by_role("button", name="Download unmasked").click()
    assert (file.value.suggested_filename, file.value.path().read_text()) == ("app.env", f"TOKEN={value}\n")
    assert len(logged(conversation, "action")) == 1
    assert not logged(conversation, "observation")


def test_a_long_folder_and_a_long_output_show_a_part_and_offer_the_rest(visit, conversation):
    whole = conversation.run("seq 250 | xargs touch; seq 5000").stdout
    page = visit(c=conversation.id)
    expect(page.locator(".action")).to_contain_text("Only the end is shown")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save what the log has").click()
    assert download.value.path().read_text() == whole
    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name="Show all 250").click()
    expect(page.locator(".files a")).to_have_text([str(number) for number in range(1, 251)])


def test_a_paused_conversation_is_woken_only_on_request(visit, conversation):
    conversation.upload(b"", "kept.txt")
    conversation.pause()
    page = visit(c=conversation.id, tab="files")
    expect(page.locator(".files")).to_contain_text("looking does not wake it")
    assert conversation.refresh().state == "paused"
    page.get_by_role("button", name="Resume it").click()
    expect(page.get_by_role("link", name="kept.txt")).to_be_visible()


def test_cancel_works_by_keyboard_asks_first_and_shows_each_check(visit, conversation):
    page = visit()
    page.keyboard.press("/")
    page.keyboard.type(conversation.id + "\n")
    expect(page.get_by_role("heading", name=conversation.id)).to_be_visible()
    page.keyboard.press("Tab")
    for key in ("Enter", "Enter"):  # The second lands on Back.
        page.keyboard.press(key)
    expect(page.locator("dialog")).to_have_count(0)
    assert conversation.refresh().state == "running"
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("main")).to_contain_text("Verified.")
    checks = conversation.refresh().teardown.checks
    expect(page.locator("main tbody tr")).to_have_text([f"ok{c.name}{c.detail}" for c in checks])
    expect(page.get_by_role("button", name="Cancel…")).to_have_count(0)


def test_a_rotation_takes_effect_and_each_version_lists_its_holders(visit, client, name):
    client.secrets.put(name, plant())
    client.profiles.put(name, secrets={"TOKEN": name})
    with client.conversation(profile=name, delete=True) as c:
        c.run("true")
        page = visit(secret=name)
        page.get_by_role("button", name="Rotate…").click()
        page.get_by_label("New value").fill("short")
        page.get_by_role("button", name="Rotate", exact=True).click()
        expect(page.locator("dialog [role=alert]")).to_contain_text("8")
        expect(page.get_by_label("New value")).to_have_value("short")
        page.get_by_label("New value").fill(value := f"{plant()}\n{plant()}\n")
        page.get_by_role("button", name="Rotate", exact=True).click()
        new, old = (page.locator(".version", has_text=f"Version {number}") for number in (2, 1))
        expect(new).to_contain_text("No conversation has received it")
        c.run('printf %s "$TOKEN" > token')
        assert c.download("token") == value.encode()
        for version in (old, new):
            expect(version.locator("tr", has_text=c.id)).to_contain_text("holds it now")
    expect(old).to_contain_text("held by 0")
    assert "planted" not in page.content()


def test_a_user_sees_only_their_own_and_is_signed_out_by_a_revocation(visit, service, conversation, name):
    with service.client() as admin:
        admin.profiles.put(name)
        key = admin.keys.create(name, profiles=[name])
        with service.client(key.key) as user:
            own = user.create(profile=name)
        try:
            page = visit(key.key, c=conversation.id)
            expect(page.locator("main")).to_contain_text(f"There is no conversation {conversation.id}")
            expect(page.locator("aside .name")).to_have_text([own.id])
            expect(page.get_by_role("link", name="Secrets")).to_have_count(0)
            page.get_by_role("link", name=own.id).click()
            expect(page.locator(".transcript")).to_contain_text("running")
            admin.keys.revoke(key.id)
            expect(page.locator(".sign-in")).to_contain_text("revoked")
            assert page.evaluate("sessionStorage.length") == 0
        finally:
            admin.attach(own.id).delete()


def test_a_pasted_key_lasts_through_a_reload_and_into_new_tabs_until_sign_out(page, service, conversation):
    page.goto(f"{service.url}/console")
    for key, refusal in (
        ("wrong", "does not accept"),
        ("ключ", "Copy it again"),
        (conversation.token().key, "admin or user"),
    ):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.get_by_label("API key").fill(f" {service.api_key} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name=conversation.id)).to_be_visible()
    page.reload()
    expect(page.get_by_role("link", name=conversation.id)).to_be_visible()
    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_role("button", name="Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []
