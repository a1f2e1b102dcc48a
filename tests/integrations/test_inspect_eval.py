"""The real `inspect` command, which knows of us by the entry point alone. Its model is Inspect's mock."""

import re
import signal
import subprocess
import sys

import pytest
from inspect_ai.log import read_eval_log

from tests.support.conversations import exists, held_until
from tests.support.docs import examples
from tests.support.waiting import until

SCRIPTED_MODEL = """
from inspect_ai import eval
from inspect_ai.model import ModelOutput, ModelUsage, get_model

def model(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mock", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mock", "bash", {"command": "wc -l <data/all.txt"})
    output.usage = ModelUsage()  # Or else the mock would download a tokenizer.
    return output

eval(count(), model=get_model("mockllm/model", custom_outputs=model), epochs=2)
"""
TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def steps():
    async def solve(state, generate):
        {step}
        return state
    return solve

@task
def {name}():
    return Task(dataset=[Sample(input="-", id=id) for id in "ab"], solver=steps())
"""
INSPECT = ("-m", "inspect_ai._cli.main")


@pytest.fixture
def python(service, tmp_path, name):
    """As a user of the test's own, since a cleanup takes all of one user's sandboxes."""
    env = service.environment() | {
        "ORCHESTRATOR_URL": service.url,
        "INSPECT_DISPLAY": "none",
        "XDG_DATA_HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
        "LOGNAME": name,
    }
    started = []

    def spawn(*arguments):
        started.append(
            subprocess.Popen(
                [sys.executable, *arguments],
                cwd=tmp_path,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return started[-1]

    yield spawn
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def evaluate(python, tmp_path, name):
    def start(step, *options):
        (tmp_path / "task.py").write_text(TASK.format(step=step, name=name))
        return python(
            *INSPECT, "eval", "task.py", "--model=mockllm/model", "--sandbox=orchestrator", *options
        )

    return start


def output(process, status=0):
    printed = process.communicate()[0]
    assert process.returncode == status, printed
    return printed


def of(client, task):
    return list(client.conversations(labels={"task": task}, deleted=True))


def test_the_docs_task_gets_its_files_and_setup_and_leaves_nothing(python, client, tmp_path):
    output(python("-c", examples("inspect")[0] + SCRIPTED_MODEL))
    log = read_eval_log(next(tmp_path.glob("logs/*.eval")))
    assert log.status == "success", log.error
    assert [sample.output.completion for sample in log.samples] == ["3\n", "3\n"]
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert [(c.teardown.verified, c.workspace.deleted) for c in of(client, "count")] == [(True, True)] * 2


def test_a_failed_sample_and_one_that_ctrl_c_stops_leave_nothing(evaluate, client, name):
    step = f"assert state.sample_id == 'a'; await sandbox().exec(['sh', '-c', {held_until('go')!r}])"
    running = evaluate(step, "--no-fail-on-error")
    until(lambda: [c for c in of(client, name) if c.labels["sample"] == "b" and c.workspace.deleted], 120)
    until(lambda: [c for c in of(client, name) if not c.teardown and exists(client.attach(c.id), "go.begun")])
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert [c.workspace.deleted for c in of(client, name)] == [True, True]


def test_kept_sandboxes_are_listed_and_cleanup_removes_only_this_users(evaluate, python, client, name):
    (kept,) = re.findall(
        r"sandboxctl shell (\S+)", output(evaluate("pass", "--no-sandbox-cleanup", "--limit=1"))
    )
    with client.conversation(delete=True, labels={"task": name, "inspect": "ann@example.com"}) as anns:
        assert output(python(*INSPECT, "sandbox", "cleanup", "orchestrator")) == f"Removed {kept}\n"
        assert {c.id: c.workspace.deleted for c in of(client, name)} == {kept: True, anns.id: False}
