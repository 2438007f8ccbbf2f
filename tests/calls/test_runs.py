import pytest

from reprieve import Budget, UsageError


@pytest.mark.parametrize("argument", ["workspace", "agent", "env", "budget", "pin"])
def test_a_named_run_that_differs_from_the_request_is_returned_with_a_warning(
    client, tmp_path, caplog, argument
):
    asked = {
        "workspace": tmp_path,
        "agent": "a",
        "env": {"A": "1", "B": "2"},
        "budget": Budget(wall="1h"),
        "pin": False,
    }
    other = {"workspace": "/", "agent": "b", "env": {}, "budget": Budget(steps=3), "pin": True}
    name = str(tmp_path)
    with client.start_run(name=name, **asked) as run:
        same = asked | {"env": {"B": "2", "A": "1"}, "budget": Budget(wall=3600)}
        assert client.start_run(name=name, **same).id == client.start_run(name=name).id == run.id
        assert not caplog.messages
        assert client.start_run(name=name, **asked | {argument: other[argument]}).id == run.id
    assert caplog.messages == [f"run {name!r} is already open as {run.id}, and keeps its own {argument}"]


@pytest.mark.parametrize("given", [{"env": {"HUGE": "x" * 2**21}}, {"name": "x" * 5000}], ids=["env", "name"])
def test_a_run_that_would_weigh_on_redis_is_refused(client, tmp_path, given):
    with pytest.raises(UsageError, match=f"{next(iter(given))} is .*over"):
        client.start_run(tmp_path, **given)
