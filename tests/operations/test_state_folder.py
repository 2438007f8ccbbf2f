import shutil
import signal

import redis

from reprieve_scheduler.settings.stack_directory import find_socket, state_folder
from tests.support.cluster import REPRIEVE, Service, alive, clean_environment


def test_up_syncs_every_write_and_stops_when_its_state_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    up = Service([*REPRIEVE, "up", "--no-flower"], tmp_path, clean_environment())
    try:
        up.until_logged("Ready")
        with redis.Redis(unix_socket_path=find_socket(), decode_responses=True) as private:
            syncing = private.config_get("appendfsync")
        family = up.descendants()
        shutil.rmtree(state_folder(tmp_path))
        assert up.process.wait(20) == 2
    finally:
        up.stop(signal.SIGINT)
    assert f"{state_folder(tmp_path)} was deleted" in up.log and "Traceback" not in up.log
    assert not any(map(alive, family))
    assert syncing == {"appendfsync": "always"}
