def test_a_log_is_searched_by_its_run_and_read_by_no_command(site, run, sh):
    call = sh("seq 250000")
    assert "\n123456:123456\n" in run.output(call.id, pattern="^123456$").text
    (log,) = site.home.rglob(f"{call.id}*.log")
    assert sh(f"head -c1 {log}").status == sh(f"ls {log.parent}").status == "failed"
    assert run.call("read_file", {"path": str(log)}).status != "succeeded"
