import pytest

from tests.support.images import BARE_IMAGE, IMAGE, needs_bare_image, needs_real_image


def with_files(boot, tmp_path, files):
    options = []
    for number, (path, text) in enumerate(files.items()):
        (tmp_path / str(number)).write_text(text)
        options += ["--ro-bind", tmp_path / str(number), path]
    return boot(*options, "--setenv", "PATH", "/image/bin:/usr/bin:/bin").activate()


def test_secrets_are_set_for_each_action_and_the_environment_when_it_changes(executor):
    given = {"environment": {"E": "1"}, "secrets": {"S": "it's\n$one"}}
    assert executor.out("printenv E S; E=mine S=mine", **given) == "1\nit's\n$one\n"
    assert executor.out("printenv E S", **given) == "mine\nit's\n$one\n"
    assert executor.out("printenv E S", environment={"E": "2"}, secrets={"S": "two"}) == "2\ntwo\n"
    assert executor.out("echo ${E-none} ${S-none}") == "none none\n"


@pytest.mark.parametrize("command", ["readonly S", "declare -i S", "kill -9 $$", "exit"])
def test_a_rotation_and_a_removal_take_effect_whatever_a_command_did(executor, command):
    executor.out("V=kept")
    executor.act(command, secrets={"S": "one"})
    assert executor.out("echo $V $S", secrets={"S": "two"}) == "kept two\n"
    executor.act(command, secrets={"S": "two"})
    assert executor.out("echo $V ${S-none}") == "kept none\n"


def test_a_secret_is_in_no_argument_and_no_file(executor):
    search = 'grep -rlsFf <(echo "$S") /proc/[0-9]*/cmdline /tmp /dev/shm /workspace ~ -D skip; echo $?'
    assert executor.out(search, secrets={"S": "planted-value"}) in ("1\n", "2\n")


def test_no_file_grows_past_the_limit(boot):
    executor = boot().activate(file_size_limit=4096)
    assert executor.out("ulimit -f unlimited; head -c 5000 /dev/zero >f; wc -c <f") == "4096\n"
    assert executor.call("PUT", "/files", iter([bytes(5000)]), path="f")[0] == 507


def test_start_up_files_pass_their_guards_and_keep_the_images_path(boot, tmp_path):
    bashrc = """case $- in *i*) ;; *) return;; esac; [ -z "$PS1" ] && return
        echo noise; cd /; PATH=/env/bin:$PATH; f() { echo f; }; alias rm='rm -i' g='echo g'"""
    files = {"/etc/profile": "PATH=/extra/bin:/usr/bin:/usr/games", "/home/user/.bashrc": bashrc}
    executor = with_files(boot, tmp_path, files)
    seen = executor.out("echo $PATH $PWD ${PS1-none}; f; g; type -t rm; [[ $- != *i* ]]")
    assert seen == "/env/bin:/extra/bin:/image/bin:/usr/bin:/bin:/usr/games /workspace none\nf\ng\nfile\n"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("exit 1", "set"), ("read; set -eu", "set"), ("exec sh", ""), ("kill -9 $$", ""), ("if", "set")],
)
def test_a_start_up_file_cannot_break_the_shell(boot, tmp_path, ending, expected):
    executor = with_files(boot, tmp_path, {"/home/user/.bashrc": f"V=set\n{ending}\n"})
    assert executor.out("false; printf %s $V$UNSET") == expected


def test_a_start_up_file_that_hangs_is_stopped_and_reported(boot, tmp_path):
    executor = with_files(boot, tmp_path, {"/home/user/.bashrc": "V=set; sleep 600"})
    seen = executor.act("echo $V; pgrep sleep")
    assert seen["stdout"] == "set\n"
    assert "start-up files were stopped" in seen["stderr"]


@needs_bare_image
def test_an_image_with_no_bash_and_no_libc_borrows_the_bundles(container):
    executor = container(BARE_IMAGE)
    assert (
        executor.out("v=é; a=(x y); echo ${#v} ${a[1]}; bash -c 'echo ${BASH_VERSION:+bash}'")
        == "1 y\nbash\n"
    )
    executor.act("exit")
    assert executor.out("echo ${#v}") == "1\n"


@needs_real_image
def test_running_out_of_memory_kills_the_command_and_not_the_executor(container):
    executor = container(IMAGE, "--memory=64m", "--memory-swap=64m")
    executor.out("V=kept")
    assert executor.act("python3 -c 'b\"x\" * (1 << 30)'")["exit_code"] == 137
    assert executor.out("echo $V") == "kept\n"


@needs_real_image
def test_a_timeout_clears_a_full_process_table(container):
    executor = container(IMAGE, "--pids-limit=40", "--cpus=0.5")
    seen = executor.act({"kind": "run", "command": "f() { f | f & sleep 60; }; f", "timeout": 2})
    assert seen["status"] == "timeout"
    assert executor.call("GET", "/usage")[1]["processes"] == 0
    assert executor.out("/bin/echo ok") == "ok\n"


def test_a_long_output_in_small_writes_arrives_whole(executor):
    command = "for n in $(seq 30000); do echo $n; done; seq 30000 >&2"
    seen = executor.act({"kind": "run", "command": command, "max_output": 1 << 20})
    assert seen["stdout"] == seen["stderr"] == "".join(f"{n}\n" for n in range(1, 30001))


def test_a_start_up_file_that_arrives_while_the_executor_boots_is_used(boot, tmp_path):
    (home := tmp_path / "home").mkdir()
    executor = boot("--bind", home, "/home/user")
    assert executor.call("GET", "/usage")[0] == 409  # It has booted, and is not active yet.
    (home / ".bashrc").write_text("V=late")
    assert executor.activate().out("echo $V") == "late\n"
