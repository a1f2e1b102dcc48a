"""`GET …/view`, by which the console looks at files without disturbing the agent."""

import pytest

from orchestrator.conversations.files import VIEWED_BYTES
from tests.support.conversations import logged
from tests.support.leaks import plant


@pytest.fixture
def view(service, conversation):
    with service.http() as http:
        yield lambda path: http.get(f"/v1/conversations/{conversation.id}/view", params={"path": path})


def test_names_and_content_are_masked_even_at_the_cut(view, client, conversation, name):
    client.secrets.put(name, value := plant())
    conversation.upload(b"", f"by/{value}")
    conversation.upload(b"x" * (VIEWED_BYTES - 20) + value.encode() + bytes(5_000_000), "long")
    folder, file = view("by").json(), view("long").json()
    assert ([entry["path"] for entry in folder["entries"]], folder["masked"]) == ([f"[masked:{name}]"], True)
    assert file["content"].lstrip("x") == f"[masked:{name}]"
    assert (file["truncated"], file["masked"], file["size"] > 5_000_000) == (True, True, True)
    assert [event.data["direction"] for event in logged(conversation, "file")][-2:] == ["view", "view"]


def test_odd_files_give_an_answer_or_a_reason(view, conversation):
    conversation.run(
        r"mkdir odd many long; cd odd; touch $'\xff'; printf 'a\0' > binary; mkfifo pipe; ln -s ../many link;"
        "cd ../many; seq 2001 | xargs touch;"
        r"""cd ../long; seq -f "$(printf '\001%.0s' {1..240})%g" 900 | xargs touch"""
    )
    kinds = {entry["path"]: entry["type"] for entry in view("odd").json()["entries"]}
    assert kinds == {"?": "file", "binary": "file", "pipe": "other", "link": "link"}
    binary, many = view("odd/binary").json(), view("odd/link").json()
    assert (binary["size"], binary["content"]) == (2, None)
    assert (len(many["entries"]), many["truncated"]) == (2000, True)
    assert view("long").json()["truncated"]
    assert [view(path).status_code for path in ("odd/pipe", "absent", "/proc/1/fd")] == [400, 404, 403]


def test_it_leaves_a_pause_and_the_agents_notice_of_the_reset_alone(view, conversation):
    conversation.run("true")
    conversation.pause()
    assert view(".").status_code == 409
    assert conversation.refresh().state == "paused"
    conversation.resume()
    assert view(".").json()["entries"] == []
    assert conversation.run("true").reset
