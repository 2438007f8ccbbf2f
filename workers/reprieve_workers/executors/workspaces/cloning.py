"""Clones a git source, from hosts that `web_fetch` may reach. It blocks, and lowers the process's limits."""

import asyncio
import os
import re
import resource
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import ada_url

from reprieve_policies.quantities import format_size
from reprieve_scheduler.dispatch.sources import local_path, without_login
from reprieve_scheduler.errors import TooLarge, UsageError
from reprieve_scheduler.settings.sections import WebSettings
from reprieve_workers.executors.workspaces.copies import REPOSITORY_FD
from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.web.addresses import allowed_addresses

_PASSED_ON = ("PATH", "GIT_EXEC_PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_REFS = "/info/refs?service=git-upload-pack"
# The login is in variables, so that it is in no command line and no file.
_GIVE_LOGIN = '!f() { printf "username=%s\\npassword=%s\\n" "$SOURCE_USER" "$SOURCE_PASSWORD"; }; f'
# A redirect or a proxy would evade the check of the host.
_OVER_HTTP = ("http.followRedirects=false", "http.proxy=", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")


@dataclass
class _Remote:
    origin: str
    """What the clone remembers."""
    url: str
    config: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def clone(
    source: Mapping[str, str],
    folder: Path,
    web: WebSettings,
    max_size: int,
    own_env: Mapping[str, str] | None,
) -> None:
    """`own_env` is the environment of the run's shell, if that has the worker's logins anyway.

    Raises UsageError.
    """
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    given, ref = source["git"], source.get("ref")
    try:
        git = _Git(folder, _remote(given, web, own_env is not None), own_env, max_size)
        try:
            git.clone()
        except ToolError as error:
            if not re.search(r"returned error: 30\d", str(error)):
                raise
            git = _Git(folder, _remote(_after_redirects(given, web), web, False), own_env, max_size)
            git.clone()
        git.check_out(ref)
    except ToolError as error:
        raise UsageError(f"cannot clone {without_login(given)}: {error}") from None


def _remote(given: str, web: WebSettings, has_logins: bool) -> _Remote:
    if path := local_path(given):
        return _Remote(path, f"fd::{REPOSITORY_FD}", env={"GIT_ALLOW_PROTOCOL": "fd"})
    like_scp = None if "://" in given else re.fullmatch(r"((?:[\w.-]+@)?[\w.-]+):(?!:)(.*)", given)
    try:
        url = ada_url.URL(f"ssh://{like_scp[1]}/" if like_scp else given)
    except ValueError:
        raise ToolError("it is not a valid URL. In a login, write / as %2F and # as %23") from None
    scheme, host = url.protocol.removesuffix(":"), url.hostname.strip("[]")
    if scheme not in ("https", "http", "git", "ssh") or not re.fullmatch(r"\w[\w.:-]*|::[\w.:]*", host):
        raise ToolError("a URL must start with https://, http://, git:// or ssh://, and a host")
    if "@" in url.pathname + url.search + url.hash:
        raise ToolError("it has an @ after its host. Write that as %40, or in a login, / as %2F and # as %23")
    if scheme == "ssh" and not has_logins:
        raise ToolError("the worker's SSH keys are not for this run: use https://USER:TOKEN@HOST/PATH")
    found = asyncio.run(allowed_addresses(host, web.allow_hosts))
    addresses = [f"[{each}]" if ":" in each else each for each in found]
    user, password = unquote(url.username), unquote(url.password)
    url.password, url.username = "", url.username if scheme == "ssh" else ""
    remote = _Remote(given if like_scp else url.href, "", env={"GIT_ALLOW_PROTOCOL": scheme})
    remote.url = remote.origin
    # Each connects to the addresses that were checked, since the next look-up could give others.
    if scheme == "ssh":
        options = ["-o", "BatchMode=yes", "-o", f"HostName={found[0]}"]
        alias = host if url.port in ("", "22") else f"[{host}]:{url.port}"
        remote.env["GIT_SSH_COMMAND"] = shlex.join(["ssh", *options, "-o", f"HostKeyAlias={alias}"])
    elif scheme == "git":
        remote.env["GIT_OVERRIDE_VIRTUAL_HOST"] = url.host
        remote.url = f"git://{addresses[0]}:{url.port or 9418}{url.pathname}"
    else:
        remote.config += _OVER_HTTP
        if host not in found:
            port = url.port or (443 if scheme == "https" else 80)
            remote.config.append(f"http.curloptResolve={host}:{port}:{','.join(addresses)}")
        if user or password:
            remote.config += ["credential.helper=", f"credential.helper={_GIVE_LOGIN}"]
            remote.env |= {"SOURCE_USER": user, "SOURCE_PASSWORD": password}
            if re.search(r"[\0\r\n]", user + password):
                raise ToolError("its login holds a line break")
    return remote


def _after_redirects(given: str, web: WebSettings) -> str:
    """The login goes only to the server that it was given for."""
    from reprieve_workers.tools.web.download import download

    asked = ada_url.URL(given)
    refs = without_login(asked.href).rstrip("/") + _REFS
    found = asyncio.run(download(refs, web.model_copy(update={"max_size": 1}))).url
    if found == refs or not found.endswith(_REFS):
        raise ToolError(
            "it redirects, but not to a repository that can be seen: give the repository's own URL"
        )
    moved = ada_url.URL(found.removesuffix(_REFS))
    if moved.origin == asked.origin:
        moved.username, moved.password = asked.username, asked.password
    return moved.href


class _Git:
    def __init__(
        self, folder: Path, remote: _Remote, own_env: Mapping[str, str] | None, max_size: int
    ) -> None:
        self._folder, self._remote, self._max_size = folder, remote, max_size
        self._is_local = remote.url.startswith("fd::")
        bare = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        # Large files would be fetched from whichever host the repository names.
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
        self._env = dict(own_env or bare | {"GIT_CONFIG_NOSYSTEM": "1"}) | quiet | remote.env
        for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
            self._env.pop(name, None)

    def clone(self) -> None:
        self._run("clone", "--quiet", "--no-checkout", "--origin=origin", "--", self._remote.url, ".")

    def check_out(self, ref: str | None) -> None:
        commit = self._commit(ref, f"origin/{ref}") if ref else self._commit("HEAD")
        if ref and not commit and not self._is_local:  # Such as a pull request's, which a clone leaves out.
            self._run("fetch", "--quiet", "origin", ref)
            ref = commit = self._commit("FETCH_HEAD")
        if ref and not commit:
            raise ToolError(f"it has no branch, tag or commit {ref}")
        if commit:  # A new repository has none.
            self._require_fit(commit)
            self._run("checkout", "--quiet", "--force", "--no-recurse-submodules", ref or "HEAD", "--")
        self._run("remote", "set-url", "origin", self._remote.origin)

    def _commit(self, *names: str | None) -> str | None:
        for name in names:
            with self._start("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}") as git:
                if found := git.communicate()[0].strip():
                    return found
        return None

    def _require_fit(self, commit: str) -> None:
        """A small repository can hold any number of large files that are alike."""
        with self._start("ls-tree", "-r", "--long", commit) as git:
            size = 0
            for line in git.stdout or ():
                size += max(512, int(line.split()[3].replace("-", "0")))
                if size > self._max_size:
                    git.kill()
                    raise self._too_large()

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the repository is over {format_size(self._max_size)} (workspaces.max_size)")

    def _run(self, *arguments: str) -> None:
        with self._start(*arguments) as git:
            said = git.communicate()[1]
        if "died of signal 25" in said:
            raise self._too_large()
        if "could not read Username" in said:
            raise ToolError("it does not exist, or needs a login, as in https://USER:TOKEN@HOST/PATH")
        if git.returncode:
            password = self._remote.env.get("SOURCE_PASSWORD") or self._remote.env.get("SOURCE_USER")
            said = said.replace(password, "[secret]") if password else said
            raise ToolError(" ".join(said.replace("fatal: ", "").split())[:600])

    def _start(self, *arguments: str) -> "subprocess.Popen[str]":
        config = [word for each in self._remote.config for word in ("-c", each)]
        return subprocess.Popen(
            ["git", *config, *arguments],
            cwd=self._folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[REPOSITORY_FD] if self._is_local else [],
        )
