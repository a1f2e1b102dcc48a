from tests.support.observations import ok, refusal

GIT = "git -c user.name=Test -c user.email=test@example.com"


def test_a_tree_is_listed_in_order_without_following_links(box):
    ok(
        box.run(
            r"mkdir -p a/b .git/x; echo hi >a/b/f.py; touch top.py $'bad\xff'; ln -s / root; chmod 640 top.py"
        )
    )
    assert [(e.path, e.type) for e in box.list().entries] == [
        (".git", "folder"), ("a", "folder"), ("bad?", "file"), ("root", "link"), ("top.py", "file"),
    ]  # fmt: skip
    assert [e.path for e in box.list("a", depth=5).entries] == ["a/b", "a/b/f.py"]
    assert (box.list(limit=4).truncated, box.list(limit=5).truncated) == (True, False)
    assert (box.stat("top.py").entry.mode, box.stat("a/b/f.py").entry.size) == (0o640, 3)
    assert box.stat("root").entry.target == "/"
    assert box.glob("*.py").paths == ["top.py"]
    assert box.glob("**/*.{py,js}").paths == ["a/b/f.py", "top.py"]
    assert box.glob("**/[!t]*.py").paths == ["a/b/f.py"]
    assert box.glob("**/*.py", exclude=["b"]).paths == ["top.py"]
    assert box.glob("**/x").paths == []
    assert refusal(box.glob("/etc/*")) == "bad_pattern"
    assert refusal(box.list("missing")) == refusal(box.stat("missing")) == "file_not_found"
    assert refusal(box.list("top.py")) == "not_a_file"


def test_search_gives_each_matching_line_once_with_its_number(box):
    ok(
        box.run(
            r"seq 200000 >n.txt; printf 'é Needle needle\r\nx\n' >u.py; printf 'needle\0' >bin; mkfifo pipe"
        )
    )
    assert [(m.path, m.line, m.text) for m in box.search("^(7|199999)$").matches] == [
        ("n.txt", 7, "7"),
        ("n.txt", 199999, "199999"),
    ]
    assert [m.text for m in box.search("É NEEDLE", ignore_case=True).matches] == ["é Needle needle"]
    assert [m.path for m in box.search("needle").matches] == ["u.py"]
    assert box.search("1", glob="*.py").matches == box.search(r"1\s2").matches == []
    assert box.search(".", literal=True).matches == []
    assert box.search("1", "n.txt", limit=3).truncated
    assert refusal(box.search("(")) == "bad_pattern"


def test_a_search_that_never_ends_times_out_and_the_sandbox_goes_on(box):
    box.write("f", "a" * 80 + "!")
    assert box.search("(a+)+$", timeout=0.3).status == "timeout"
    assert ok(box.run("true")).reset is None


def test_a_secret_cut_by_the_line_limit_of_a_search_is_masked(box, vault):
    ok(
        box.run(
            """printf '%0900d%s%080d hit %0370d%s%0900d\\n' 0 "$TOKEN" 0 0 "$TOKEN" 0 >f; touch "$TOKEN" """
        )
    )
    found = box.search("hit")
    assert found.masked
    assert found.matches[0].text.startswith(vault.mask)
    assert found.matches[0].text.endswith(vault.mask)
    assert box.glob("Z*").paths == [vault.mask]


def test_move_and_remove_lose_nothing_unasked(box):
    ok(
        box.run(
            "mkdir -p d/e keep; echo 1 >d/e/one; echo 2 >two; touch keep/x; ln -s keep link; chmod 555 d/e"
        )
    )
    assert (
        refusal(box.move("two", "keep/x"))
        == refusal(box.move("two", "keep", overwrite=True))
        == "file_exists"
    )
    assert refusal(box.move("d", "d/e/f")) == "not_a_file"
    ok(box.move("two", "new/two"))
    ok(box.move("d", "/tmp/moved"))
    assert box.read("/tmp/moved/e/one").content == "1\n"
    assert refusal(box.remove("/tmp/moved")) == "folder_not_empty"
    ok(box.remove("/tmp/moved", recursive=True))
    ok(box.remove("link/", recursive=True))
    for whole in (".", "/", "/workspace/", "keep/.."):
        assert refusal(box.remove(whole, recursive=True)) == "not_a_file"
    assert box.glob("**").paths == ["keep", "keep/x", "new", "new/two"]


def test_edits_are_undone_in_turn_unless_the_file_changed(box):
    filler = "-" * 5000 + "\r\n"
    original = f"{filler}a\r\nb a\r\n{filler}c"
    box.write("f", original)
    assert box.replace_all("f", "a", "zz").replacements == 2
    ok(box.insert("f", 2, "new"))
    ok(box.insert("f", 6, "last\n"))
    assert box.read("f").content == f"{filler}zz\r\nnew\r\nb zz\r\n{filler}c\r\nlast\r\n"
    assert refusal(box.insert("f", 8, "x")) == "bad_range"
    for _ in range(3):
        ok(box.undo("f"))
    assert box.read("f").content == original
    assert refusal(box.undo("f")) == "nothing_to_undo"
    ok(box.edit("f", "c", "d"))
    ok(box.run("echo more >>f"))
    assert refusal(box.undo("f")) == "file_changed"


def test_a_numbered_view_keeps_its_numbers_past_a_secret_of_several_lines(box, vault):
    ok(box.run("""printf 'one\\n%s\\nsix\\n' "$MANY" >f"""))
    lines = box.view("f").content.splitlines()
    assert (lines[0], lines[-1]) == ("     1\tone", "     6\tsix")
    assert all(line.partition("\t")[2].startswith("[masked:") for line in lines[1:5])
    assert box.view("f", 3, 4).content.splitlines() == lines[2:4]


def test_the_diff_has_new_files_applies_cleanly_and_leaves_the_repository_alone(box):
    assert refusal(box.git_diff()) == "not_a_repository"
    ok(box.run("git init -q .; seq 50 >old; echo 1 >edited; echo x >gone; echo ignored >.gitignore"))
    assert {change.change for change in box.git_changes().changes} == {"added"}
    ok(box.run(f"git add -A; {GIT} commit -qm first; mv old moved; echo 2 >edited; rm gone"))
    ok(box.run("mkdir sub; echo é >'sub/né w'; touch ignored"))
    state = "find .git -type f | sort | xargs cksum"
    before = box.run(state).stdout
    assert [(c.change, c.path, c.old_path) for c in box.git_changes().changes] == [
        ("modified", "edited", None),
        ("deleted", "gone", None),
        ("renamed", "moved", "old"),
        ("added", "sub/né w", None),
    ]
    assert [change.path for change in box.git_changes("sub").changes] == ["sub/né w"]
    patch = box.git_diff().diff
    assert box.run(state).stdout == before
    ok(box.run("(git clone -q . /tmp/copy && cd /tmp/copy && git apply)", stdin=patch))
    ok(box.run("diff -r -x .git -x ignored . /tmp/copy"))
    assert refusal(box.git_diff(base="nowhere")) == "bad_ref"


def test_a_secret_that_git_cuts_in_a_hunk_header_does_not_show(box, vault):
    ok(box.run("""git init -q .; { printf 'key%040d%s\\n' 0 "$TOKEN"; seq 9; } >f"""))
    ok(box.run(f"git add f; {GIT} commit -qm first; echo 10 >>f"))
    diff = box.git_diff().diff
    assert "+10" in diff
    assert not vault.shows_in(diff)
