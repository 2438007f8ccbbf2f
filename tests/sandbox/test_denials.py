from pathlib import Path

import pytest

from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox.denials import note_on

REFUSED = "curl: (7) Failed to connect to {} port 80 after 0 ms: Couldn't connect to server".format


@pytest.mark.parametrize(
    ("output", "isolation", "network", "failed", "said"),
    [
        ("OSError: out of pty devices", "landlock", True, True, "cannot open another"),
        ("touch: cannot touch '/etc/x': Permission denied\n", "landlock", True, False, "(not /tmp)"),
        ("touch: cannot touch '/etc/x': Read-only file system\r\n", "namespaces", True, False, "own /tmp"),
        ("PermissionError: [Errno 13] Permission denied: '/etc/x'", "landlock", True, False, "write only"),
        ("Permission denied", "landlock", True, False, None),
        ("errors.py:12: # /etc/x gives EACCES", "landlock", True, False, None),
        ("cat: /data/x: No such file or directory", "namespaces", True, True, "see only"),
        ("cat: /project/x: No such file or directory", "namespaces", True, True, None),
        ("cat: /data/x: No such file or directory", "landlock", True, True, None),
        (REFUSED("db.test"), "namespaces", "public", True, "sandbox.allow_hosts"),
        ("OSError: [Errno 113] No route to host", "namespaces", "public", True, "sandbox.allow_hosts"),
        (REFUSED("localhost"), "namespaces", "public", True, None),
        (REFUSED("localhost"), "namespaces", False, True, None),
        (REFUSED("localhost"), "landlock", False, True, "not even localhost"),
        ("Could not resolve host: a.test", "namespaces", False, True, "no network, apart from"),
        (REFUSED("db.test"), "namespaces", True, True, None),
    ],
)
def test_a_hint_is_given_only_where_it_is_true(output, isolation, network, failed, said):
    note = note_on(output, Path("/project"), SandboxSettings(network=network), isolation, failed)
    assert said in note if said else note is None
