"""Gives a run's network namespace its way out: slirp4netns carries the packets that nftables lets by."""

import fcntl
import logging
import os
import select
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox.firewall import LINK
from reprieve_workers.executors.sandbox.indexes import Indexes
from reprieve_workers.executors.sandbox.openings import FRESH_FOR, Openings, allowed_host

log = logging.getLogger("reprieve.worker")

_PACKAGES = {"slirp4netns": "slirp4netns", "nft": "nftables", "nsenter": "util-linux"}
_TUN = "/dev/net/tun"
_NS_GET_USERNS = 0xB701
_START_TIME = 30
# Packets may be redirected from loopback, and IPv6 need not wait to learn that it is alone on its link.
_PREPARE = """
cd /proc/sys/net
echo 1 >ipv4/conf/all/route_localnet
if cd ipv6/conf/default; then echo 0 >accept_dad; echo 0 >router_solicitation_delay; fi 2>/dev/null
exec "$0" -f -
"""


class Network:
    """Raises SettingsError if this machine cannot enforce `sandbox.network`."""

    def __init__(self, settings: SandboxSettings, environment: Mapping[str, str], in_namespaces: bool):
        self.indexes = Indexes(environment)
        self.is_private = in_namespaces and settings.network is not True
        """Whether each run has a network namespace."""
        self.variables = _past_the_proxy(environment) if self.is_private else {}
        self._openings = None
        allowed = [allowed_host(entry) for entry in settings.allow_hosts]
        if settings.network is False and allowed:
            raise SettingsError('sandbox.allow_hosts needs sandbox.network = "public", but that is false')
        if settings.network == "public":
            if not in_namespaces:
                raise SettingsError(_cannot("needs namespaces, and this worker has Landlock alone"))
            self._programs = {name: _find(name, environment) for name in _PACKAGES}
            try:
                os.close(os.open(_TUN, os.O_RDWR))
            except OSError as error:
                cure = "Give it mode 0666, as most systems do, or pass the device to the container"
                raise SettingsError(_cannot(f"needs {_TUN} ({error.strerror}). {cure}")) from None
            self._openings = Openings(allowed, self.indexes)

    def attach(self, pid: int, ended: int, is_trial: bool = False) -> None:
        """Connects the namespace of process `pid`, until the last writer of the pipe `ended` has closed it.

        The connection outlives this worker. It blocks, and raises OSError with the cause and the choices.
        A trial does not wait to learn where the package indexes are.
        """
        if self._openings:
            if not is_trial:
                self._openings.is_known.wait()
            try:
                _Link(self._programs, self._openings, pid, ended, is_new=True)
            except OSError as error:
                raise OSError(_cannot(f"cannot be set up: {error}")) from None

    def follow(self, pid: int, ended: int) -> None:
        """Looks after a namespace that another worker has attached, since that worker may leave first."""
        if self._openings:
            _Link(self._programs, self._openings, pid, ended, is_new=False)

    def open_too(self, hosts: Iterable[tuple[str, int]]) -> None:
        if self._openings:
            self._openings.add(hosts)


@contextmanager
def way_into_network(pid: int) -> Iterator[tuple[list[str], list[int]]]:
    """The words that start a command in a process's network, and the descriptors that they name."""
    with Path(f"/proc/{pid}/ns/net").open("rb") as opened:
        net, user = opened.fileno(), fcntl.ioctl(opened, _NS_GET_USERNS)
        try:
            nsenter = shutil.which("nsenter") or "nsenter"
            places = [f"--user=/proc/self/fd/{user}", f"--net=/proc/self/fd/{net}"]
            yield [nsenter, "--preserve-credentials", *places], [net, user]
        finally:
            os.close(user)


class _Link:
    """One namespace's filter and helper, with a thread that looks after both."""

    def __init__(
        self, programs: Mapping[str, str], openings: Openings, pid: int, ended: int, is_new: bool
    ) -> None:
        self._programs, self._openings, self._ruleset = programs, openings, ""
        self._devices = Path(f"/proc/{pid}/net/dev")
        self._helper: Any = None
        with ExitStack() as held:

            def hold(descriptor: int) -> int:
                held.callback(os.close, descriptor)
                return descriptor

            self._ended = hold(os.dup(ended))
            self._net = hold(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))
            self._user = hold(fcntl.ioctl(self._net, _NS_GET_USERNS))
            if is_new:
                self._filter()
                self._start_helper()
            threading.Thread(target=self._look_after, args=[held.pop_all()], daemon=True).start()

    def _filter(self) -> None:
        if (ruleset := self._openings.ruleset) == self._ruleset:
            return
        command = [f"--net=/proc/self/fd/{self._net}", "/bin/sh", "-c", _PREPARE, self._programs["nft"]]
        nft = self._start(command, stdin=subprocess.PIPE)
        _, complaint = nft.communicate(ruleset.encode())
        if nft.returncode:
            raise OSError(f"nft failed, perhaps for lack of the kernel's nf_tables: {_brief(complaint)}")
        self._ruleset = ruleset

    def _start_helper(self) -> None:
        ready, to_say = os.pipe()
        command = [self._programs["slirp4netns"], "--configure", "--enable-ipv6", "--mtu=65520"]
        command += [f"--cidr={LINK[4]}", "--enable-sandbox", "--enable-seccomp", "--netns-type=path"]
        command += [f"--ready-fd={to_say}", f"--exit-fd={self._ended}"]
        with os.fdopen(ready, "rb", buffering=0) as answer:
            try:
                helper = self._start([*command, f"/proc/self/fd/{self._net}", "tap0"], to_say, self._ended)
            finally:
                os.close(to_say)
            if not (_is_readable(ready, _START_TIME) and answer.read(1)):
                os.killpg(helper.pid, signal.SIGKILL)
                raise OSError(f"slirp4netns failed: {_brief(helper.communicate()[1])}")
        self._helper = helper

    def _start(self, command: list[str], *descriptors: int, stdin: int = subprocess.DEVNULL) -> Any:
        """In the user namespace that owns the network, where we are root."""
        enter = [self._programs["nsenter"], "--preserve-credentials", f"--user=/proc/self/fd/{self._user}"]
        return subprocess.Popen(
            [*enter, *command],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[self._net, self._user, *descriptors],
            cwd="/",
            env={},
            start_new_session=True,
        )

    def _look_after(self, held: ExitStack) -> None:
        self._openings.is_known.wait()
        with held:
            while self._helper or not _is_readable(self._ended, 0):
                try:
                    self._openings.refresh()
                    self._filter()
                    if not self._helper and "tap0:" not in self._devices.read_text():
                        log.warning("a run's slirp4netns has ended: starting another")
                        self._start_helper()
                except OSError as error:
                    if not _is_readable(self._ended, 0):
                        log.warning("a run's network cannot be brought up to date: %s", error)
                self._wait()

    def _wait(self) -> None:
        if not self._helper:
            _is_readable(self._ended, FRESH_FOR)
        elif _is_readable(said := self._helper.stderr.fileno(), FRESH_FOR) and not os.read(said, 1 << 16):
            self._helper.communicate()
            self._helper = None
            _is_readable(self._ended, 1)


def _is_readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _brief(complaint: bytes) -> str:
    return " ".join(complaint.decode(errors="replace").split())[:300]


def _find(program: str, environment: Mapping[str, str]) -> str:
    """An ordinary user's PATH often lacks the folders that nft is in."""
    if found := shutil.which(program, path=f"{environment.get('PATH', os.defpath)}:/usr/sbin:/sbin"):
        return found
    raise SettingsError(_cannot(f"needs {program}. Install the package {_PACKAGES[program]}"))


def _cannot(problem: str) -> str:
    return (
        f'sandbox.network = "public", the default, {problem}. To do without, set sandbox.network (or '
        "REPRIEVE_SANDBOX__NETWORK) to false, for no network, or to true, for all that the worker reaches, "
        "its loopback and private network included"
    )


def _past_the_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """A proxy would take a request for the run's own server to its own loopback."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY", "")
    hosts = listed if listed == "*" else f"{listed},localhost,127.0.0.1,::1".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}
