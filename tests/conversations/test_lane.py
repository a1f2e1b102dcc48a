import base64
import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import errors
from tests.support.conversations import begin, exists, held_until, logged
from tests.support.waiting import until


@pytest.fixture(scope="module")
def conversation(each_service):
    with each_service.client() as client, client.conversation(delete=True) as shared:
        yield shared


def test_actions_run_one_at_a_time_in_the_order_accepted(conversation):
    def submit(number):
        command = f"mkdir lock && echo {number} >>order && rmdir lock"
        return conversation.submit({"kind": "run", "command": command, "id": f"order-{number}"})

    with ThreadPoolExecutor(8) as pool:
        assert all(conversation.observe(id).exit_code == 0 for id in list(pool.map(submit, range(30))))
    accepted = [e.data["id"] for e in logged(conversation, "action") if e.data["id"].startswith("order-")]
    assert conversation.read("order").content.split() == [id.removeprefix("order-") for id in accepted]


def test_conversations_run_in_parallel(each_client, conversation):
    action = begin(conversation, "true", flag="parallel")
    with each_client.conversation(delete=True) as other:
        assert other.run("echo free").stdout == "free\n"
    conversation.upload(b"", "parallel")
    assert conversation.observe(action).status == "ok"


def test_a_repeated_id_gives_the_first_result_and_runs_nothing(conversation):
    command = "echo x >>once; sleep .2; echo $RANDOM"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: conversation.run(command, id="once"), range(4)))
    assert all(result == conversation.run(command, id="once") for result in results)
    assert conversation.read("once").content == "x\n"
    with pytest.raises(errors.Conflict, match="another body"):
        conversation.run("true", id="once")


def test_an_interrupt_ends_one_action_and_keeps_its_output(conversation):
    conversation.run("V=kept")
    running = conversation.submit({"kind": "run", "command": "echo so far; touch long; sleep 300"})
    queued = conversation.submit({"kind": "run", "command": "touch never"})
    assert conversation.interrupt(queued).status == "cancelled"
    until(lambda: exists(conversation, "long"))
    ended = conversation.interrupt(running)
    assert (ended.status, ended.stdout) == ("cancelled", "so far\n")
    assert conversation.run("echo $V").stdout == "kept\n"
    assert not exists(conversation, "never")


def test_live_output_comes_before_the_end_also_to_a_late_reader(conversation):
    action = conversation.submit({"kind": "run", "command": f"echo early; {held_until('late')}; echo end"})
    until(lambda: exists(conversation, "late.begun"))
    seen = []

    def on_output(output):
        seen.append(output.text)
        conversation.upload(b"", "late")

    assert conversation.observe(action, on_output=on_output).stdout == "".join(seen) == "early\nend\n"


def test_live_output_is_exact_and_whole_past_the_limit(conversation):
    data, seen = random.Random(1).randbytes(12 << 20), []
    conversation.upload(data, "random")
    result = conversation.run("cat random", max_output=100, raw=True, on_output=seen.append)
    assert result.truncated
    assert b"".join(base64.b64decode(output.base64) for output in seen) == data


def test_long_output_is_cut_between_characters(conversation):
    result = conversation.run("yes é | head -n 1000 | tr -d '\\n'", max_output=11)
    assert result.stdout == "éé\n[... 1992 bytes omitted ...]\néé"


def test_a_command_of_a_mebibyte_works(conversation):
    assert conversation.run(f"wc -c <<'Z'\n{'x' * (1 << 20)}\nZ").stdout == f"{(1 << 20) + 1}\n"


def test_a_file_goes_up_and_down_exactly(conversation):
    data = random.Random(2).randbytes(20 << 20)
    conversation.upload(data, "new/folder/é $x.bin")
    assert conversation.run("sha256sum new/folder/*").stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert conversation.download("/workspace/new/folder/é $x.bin") == data


def test_each_refusal_of_a_file_has_its_status(each_service, conversation):
    with each_service.http() as http:
        url = f"/v1/conversations/{conversation.id}/files"
        assert http.get(url, params={"path": "missing"}).status_code == 404
        assert http.get(url, params={"path": "."}).status_code == 400
        assert http.put(url, params={"path": "/usr/x"}, content=bytes(5 << 20)).status_code == 403
        assert http.get(url, params={"path": "/proc/1/environ"}).status_code == 403
    assert conversation.read("missing").error.code == "file_not_found"


def test_an_upload_that_is_cut_off_leaves_the_old_file(each_service, conversation):
    def body():
        yield bytes(1 << 20)
        raise ZeroDivisionError

    conversation.write("old", "old")
    with each_service.http() as http, pytest.raises(ZeroDivisionError):
        http.put(f"/v1/conversations/{conversation.id}/files?path=old", content=body())
    assert conversation.read("old").content == "old"
