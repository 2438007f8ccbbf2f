import pytest

CALLS = {
    "read_file": lambda path: {"path": f"{path}/secret"},
    "multi_file_read": lambda path: {"paths": [f"{path}/secret"]},
    "list_directory": lambda path: {"path": path},
    "grep": lambda path: {"pattern": "s", "path": path},
    "search_files": lambda path: {"pattern": "s", "path": path},
    "glob": lambda path: {"pattern": f"{path}/*"},
    "write_file": lambda path: {"path": f"{path}/new/file", "content": ""},
    "multi_file_write": lambda path: {
        "files": [{"path": name, "content": ""} for name in ("a", f"{path}/b")]
    },
    "edit_file": lambda path: {"path": f"{path}/secret", "old": "kept", "new": ""},
    "multi_edit_file": lambda path: {"edits": [{"path": f"{path}/secret", "old": "kept", "new": ""}]},
    "notebook_edit": lambda path: {"path": f"{path}/secret", "cell": 0, "source": ""},
    "git_status": lambda path: {"repository": path},
    "git_diff": lambda path: {"paths": [f"{path}/secret"]},
    "git_log": lambda path: {"paths": [f"{path}/secret"]},
    "git_show": lambda path: {"revision": f"HEAD:{path}/secret"},
    "git_add": lambda path: {"paths": [f"{path}/secret"]},
    "git_commit": lambda path: {"message": "m", "paths": [f"{path}/secret"]},
}


@pytest.fixture
def run(client, tmp_path, files):
    files({"work-other/secret": "kept", "work/own": "mine"})
    (tmp_path / "work/door").symlink_to("../work-other")
    with client.start_run(tmp_path / "work") as run:
        yield run


@pytest.mark.parametrize("tool", CALLS)
def test_paths_that_lead_out_are_refused(run, tmp_path, tree, tool):
    before = tree()
    for path in ("../work-other", str(tmp_path / "work-other"), "door"):
        outcome = run.call(tool, CALLS[tool](path))
        assert (outcome.status, outcome.output) == ("refused", ""), outcome
        assert "outside the workspace" in outcome.error
    assert tree() == before


def test_a_dangling_link_cannot_create_a_file_outside(run, tmp_path):
    (tmp_path / "work/link").symlink_to("../created")
    assert run.call("write_file", {"path": "link", "content": ""}).status == "refused"
    assert not (tmp_path / "created").exists()


def test_a_loop_of_links_does_not_hide_the_way_out(run, tmp_path):
    (tmp_path / "work/loop").symlink_to("loop")
    outcome = run.call("read_file", {"path": "loop/../door/secret"})
    assert outcome.status in ("failed", "refused")
    assert outcome.output == ""


def test_searches_do_not_follow_links_out(tmp_path, output):
    (tmp_path / "work/peek").symlink_to("../work-other/secret")
    assert "were not followed: peek, door" in output("grep", pattern="kept")
    (tmp_path / "work/peek").unlink()
    assert output("grep", pattern="kept").startswith("[No matches")
    assert (
        output("glob", pattern="**")
        == "own\n[Links that lead out of the workspace were not followed: door.]\n"
    )


def test_any_spelling_of_a_path_inside_works(tmp_path, output):
    for path in (str(tmp_path / "work/own"), "../work/own", "door/../work/own"):
        assert output("read_file", path=path) == "mine"
