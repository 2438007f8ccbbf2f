def test_an_edit_keeps_the_inode_that_a_watcher_follows(run, ok):
    inode = ok("echo before > f; stat -c %i f")
    assert run.call("edit_file", {"path": "f", "old": "before", "new": "after"}).status == "succeeded"
    assert ok("stat -c %i f; cat f; ls -A").split() == [inode, "after", "f"]
