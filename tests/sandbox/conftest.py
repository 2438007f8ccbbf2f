"""Workers under each isolation, as root and as an ordinary user. Everything that they guard is made here."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from reprieve_workers.processes.confinement import OLDEST_ABI, landlock_abi
from tests.support.cluster import ROOT, Cluster, Worker

TOOLS = """
import os
from reprieve import tool

@tool
def variable(name: str) -> str:
    return os.environ.get(name, "unset")
"""
SERVER = Path(__file__).with_name("reading_server.py")


@pytest.fixture(scope="session", autouse=True)
def _landlock():
    if landlock_abi() < OLDEST_ABI:
        pytest.skip("needs Landlock")


class Site:
    """`office` is the worker's folder, with its .env. Workspaces are made in `work`."""

    def __init__(self, top, user, isolation):
        self.top, self.user, self.has_namespaces = top, user, isolation == "namespaces"
        self.denial = "No such file or directory" if self.has_namespaces else "Permission denied"
        self.office, self.work, self.shelf = top / "office", top / "office" / "work", top / "shelf"
        self.home, self.cache = top / "home", top / "cache"
        self.write(self.office, {".env": "OTHER_KEY=from-dotenv\n", "own_tools.py": TOOLS})
        self.write(self.shelf, {"server.py": SERVER.read_text()})
        identity = '[user]\nname = Test\nemail = test@example.com\n[http]\nextraHeader = "a login"\n'
        self.write(self.home, {".gitconfig": identity})
        # A version manager's layout: a shim on PATH, and the real program beside it.
        manager = self.home / ".manager"
        shim = f"#!/bin/sh\nexec {manager}/versions/1/greet\n"
        self.write(manager, {"shims/greet": shim, "versions/1/greet": "#!/bin/sh\necho hi\n", "login": "x"})
        self.write(self.work, {})
        self.write(self.cache, {})
        self.python = self._python()
        server = ["python3", str(self.shelf / "server.py")]
        self.cluster = Cluster(
            self.office,
            workspace_roots=[self.office],
            tool_modules=["own_tools"],
            sandbox={
                "enabled": True,
                "isolation": isolation,
                "homes": top / "tmp",
                "network": not self.has_namespaces,  # Each run then has a loopback, and nothing more.
                "read": [self.shelf],
                "write": [self.cache],
                "env": ["SHARED_*"],
            },
            mcp={"reader": {"command": [*server, "mcp"], "stateful": True}},
            lsp={"reader": {"command": [*server, "lsp"], "extensions": ["txt"]}},
            tools={"shell": {"secrets": ["SHELL_KEY"]}},
        )

    def write(self, folder, files):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        if self.user:
            for path in (folder, *folder.rglob("*")):
                os.lchown(path, self.user.pw_uid, self.user.pw_gid)
        return folder

    def homes(self):
        """What is kept for the runs that are open."""
        return set(self.top.glob("tmp/??????/*"))

    def workspace(self, **files):
        return self.write(Path(tempfile.mkdtemp(dir=self.work)), files)

    def start_worker(self, *options, **variables):
        packages = [ROOT / name for name in ("interfaces", "workers", "scheduler", "policies")]
        env = self.cluster.environment() | {
            "PYTHONPATH": os.pathsep.join(map(str, [*packages, sysconfig.get_path("purelib")])),
            "PATH": f"{self.home}/.manager/shims:/usr/bin:/bin:{Path(shutil.which('rg')).parent}",
            "LD_LIBRARY_PATH": str(self.top / "python" / "lib"),
            "HOME": str(self.home),
            "TMPDIR": str(self.write(self.top / "tmp", {})),
            "XDG_STATE_HOME": str(self.home),
            "WORKER_KEY": "from-environment",
            "SHARED_NAME": "shared",
            "SHELL_KEY": "only-for-the-shell",
        }
        worker = Worker(
            [*self._become(), self.python, "-P", "-m", "reprieve", "worker", *options],
            self.office,
            env | variables,
        )
        worker.until_logged("is ready")
        return worker

    def _become(self):
        if not self.user:
            return []
        return ["setpriv", f"--reuid={self.user.pw_uid}", f"--regid={self.user.pw_gid}", "--clear-groups"]

    def _python(self):
        """Ours, or a copy of it if it lies where only root can enter."""
        if not self._can("-r", ROOT / "README.md"):
            pytest.skip("no other user can read this checkout")
        if self._can("-x", sys.executable):
            return sys.executable
        copy, library = self.top / "python", Path(sysconfig.get_path("stdlib"))
        unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")
        shutil.copytree(library, copy / "lib" / library.name, ignore=unused)
        for shared in library.parent.glob("lib*.so.*"):
            shutil.copy(shared, copy / "lib")
        (copy / "bin").mkdir()
        return shutil.copy(sys.executable, copy / "bin" / "python")

    def _can(self, *test):
        return not subprocess.run([*self._become(), "test", *test]).returncode


@pytest.fixture(
    scope="package", params=["root-namespaces", "user-namespaces", "root-landlock", "user-landlock"]
)
def site(request):
    is_root = os.geteuid() == 0
    who, isolation = request.param.split("-")
    if who == "root" and not is_root:
        pytest.skip("needs root")
    if (
        isolation == "namespaces"
        and subprocess.run(["bwrap", "--unshare-user", "--bind", "/", "/", "true"]).returncode
    ):
        pytest.skip("needs user namespaces")
    # Not under pytest's folder, which no other user can enter.
    with tempfile.TemporaryDirectory() as top:
        Path(top).chmod(0o755)
        site = Site(
            Path(top).resolve(), pwd.getpwnam("nobody") if is_root and who == "user" else None, isolation
        )
        with site.cluster:
            site.worker = site.start_worker()
            try:
                site.client = site.cluster.client()
                yield site
            finally:
                site.worker.stop()


@pytest.fixture
def slow(site):
    """A slow test runs once under each isolation: with namespaces as a user, and without as root."""
    if os.geteuid() == 0 and site.has_namespaces != bool(site.user):
        pytest.skip("it runs as the other user")


@pytest.fixture
def workspace(site):
    return site.workspace()


@pytest.fixture
def run(site, workspace):
    with site.client.start_run(workspace) as run:
        yield run


@pytest.fixture
def sh(run):
    return lambda command, **args: run.call("shell", {"command": command, **args}, soft=120)


@pytest.fixture
def ok(sh):
    """The output of a command that must succeed."""

    def call(command):
        outcome = sh(f"set -e; {command}")
        assert outcome.status == "succeeded", str(outcome)
        return outcome.output.strip()

    return call
