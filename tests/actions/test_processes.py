from tests.support.observations import ok, refusal


def test_a_process_has_the_shells_state_and_takes_input(box, vault):
    ok(box.run("mkdir sub; cd sub; export MINE=1; greet() { echo hello; }"))
    command = 'greet; echo "$PWD $MINE $EXTRA $TOKEN"; cat /proc/self/oom_score_adj; cat >&2; exit 7'
    started = ok(box.process_start("p", command, env={"EXTRA": "2"}, until="1000\n"))
    assert started.content == f"hello\n/workspace/sub 1 2 {vault.mask}\n1000\n"
    assert refusal(box.process_start("p", "true")) == "process_exists"
    assert box.process_wait("p", timeout=0.05).status == "timeout"
    ok(box.process_input("p", "é" * 100_000, close=True))
    assert box.process_wait("p").exit_code == 7
    assert refusal(box.process_input("p", "more")) == "input_closed"
    text, offset = "", started.offset
    while (page := box.process_logs("p", offset, max_output=33_333)).content:
        text, offset = text + page.content, page.offset
    assert text == "é" * 100_000
    assert [(p.name, p.running, p.exit_code) for p in box.process_list().processes] == [("p", False, 7)]
    box.process_stop("p")
    assert refusal(box.process_logs("p")) == "process_not_found"


def test_a_signal_reaches_the_program_and_its_own_status_is_reported(box):
    box.write(
        "p.py", "import signal, sys\nsignal.signal(15, lambda *_: sys.exit(3))\nprint('up')\nsignal.pause()"
    )
    ok(box.process_start("s", "python3 -u p.py", until="up"))
    ok(box.process_signal("s", "SIGTERM"))
    assert box.process_wait("s").exit_code == 3
    ended = box.process_start("s", "echo broken; false", until="listening")
    assert (refusal(ended), ended.content, ended.process.exit_code) == ("process_ended", "broken\n", 1)


def test_a_process_outlasts_a_timeout_and_stop_kills_its_daemons(box):
    ok(box.process_start("d", "(setsid sleep 7771 &); echo up; sleep 7772", until="up"))
    assert box.run("sleep 60", timeout=0.1).status == "timeout"
    ok(box.run("until [ $(pgrep -cfx 'sleep 777[12]') = 2 ]; do sleep 0.01; done", timeout=60))
    assert box.process_stop("d").exit_code == 143
    assert box.run("pgrep -cfx 'sleep 777[12]'").stdout == "0\n"


def test_no_offset_and_no_moment_shows_part_of_a_secret(box, vault):
    command = 'printf "key ${TOKEN:0:30}"; read; echo "${TOKEN:30} done"'
    first = box.process_start("m", command, until=vault.token[20:30])
    assert (first.content, first.offset) == ("key ", 4)
    box.process_input("m", "\n")
    assert box.process_logs("m", first.offset, until="done").content == f"{vault.mask} done\n"
    assert box.process_logs("m", 20, max_output=10).content == vault.mask
    assert box.process_logs("m", -20).content == f"{vault.mask} done\n"


def test_a_terminal_has_a_size_keys_and_job_control(box):
    ok(box.run("export MINE=mine"))
    ok(box.terminal_open("t", rows=10, columns=40, until="/workspace"))
    assert "10 40 mine" in box.terminal_send("t", "echo $(stty size) $MINE\n", until="mine\n").screen
    box.terminal_resize("t", 12, 50)
    assert "12 50 mine" in box.terminal_send("t", keys=["Up", "Enter"], until="mine\n").screen
    box.terminal_send("t", "sh -c 'echo $((6*7)); exec sleep 600'\n", until="42")
    box.terminal_send("t", keys=["Ctrl-C"], until="/workspace")
    assert "status 130" in box.terminal_send("t", "echo status $?\n", until="130").screen
    long = box.terminal_send("t", "seq 100000\n", until="100000\n/workspace", scrollback=100)
    assert long.screen.splitlines()[:-1] == [str(n) for n in range(99890, 100001)]
    assert long.cursor[0] == 11
    assert refusal(box.terminal_send("t", keys=["Hyper"])) == "bad_key"
    assert refusal(box.process_logs("t")) == "wrong_kind"
    box.terminal_send("t", "exit 5\n")
    assert box.process_wait("t").exit_code == 5


def test_a_full_screen_program_is_drawn_and_leaves_no_trace(box):
    draw = r"printf 'before\n\e[?1049h\e[2J\e[3;5Hmiddle\e[?5;6;7m\e[1;1Htop'; read; printf '\e[?1049lafter'"
    assert box.terminal_open("f", draw, until="top").screen == "top\n\n    middle"
    assert box.terminal_send("f", keys=["Enter"], until="after").screen == "before\nafter"


def test_a_secret_that_a_terminal_wraps_is_masked(box, vault):
    box.terminal_open("w", rows=8, columns=30, until="/workspace")
    printed = box.terminal_send("w", "echo $TOKEN $((6*7))\n", until="42")
    assert printed.masked
    # The line editor breaks the rows of what is typed itself.
    typed = box.terminal_send("w", f"clear\n: {vault.token}; echo $((7*7))\n", until="49")
    assert typed.masked
    assert not vault.shows_in(printed.screen + typed.screen)
    rows = r"""for n in 0 1 2; do printf "\e[$((n+1));1H\e[3${n}m${TOKEN:n*30:30}"; done; echo; echo end"""
    assert box.terminal_open("e", rows, columns=30, until="end").screen == f"{'*' * 30}\n{'*' * 30}\n**\nend"
