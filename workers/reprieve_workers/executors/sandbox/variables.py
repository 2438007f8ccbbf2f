"""Which of the worker's variables a sandboxed process gets. The rest may be anybody's keys."""

import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

TOOLCHAIN_HOMES = (
    *("PYENV_ROOT", "RBENV_ROOT", "NODENV_ROOT", "RUSTUP_HOME", "JAVA_HOME", "GOROOT", "DOTNET_ROOT"),
    "VIRTUAL_ENV",
)
READABLE = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "PIP_FIND_LINKS", "PLAYWRIGHT_BROWSERS_PATH"),
    *("PIP_CONSTRAINT", "NPM_CONFIG_CAFILE", "CARGO_HTTP_CAINFO"),
)
"""Each names a file or folder that programs then need to read."""
PROXIES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "PIP_PROXY", "CARGO_HTTP_PROXY"),
    *("NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY"),
)
INDEXES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "GOPROXY"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("NPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY"),
    *("RUSTUP_DIST_SERVER", "MVNW_REPOURL"),
)
JVM_SETTING = re.compile(
    r"https?\.(proxyHost|proxyPort|nonProxyHosts)|socksProxy(Host|Port)|.*\.trustStore(Type)?"
)
_JVM_OPTIONS = ("JAVA_TOOL_OPTIONS", "MAVEN_OPTS", "GRADLE_OPTS")
_HARMLESS = (
    *("PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "USER", "LOGNAME", "SHELL", "EMAIL", "CI"),
    *("LD_LIBRARY_PATH", "PYTHONUNBUFFERED", "PYENV_VERSION", "GIT_AUTHOR_*", "GIT_COMMITTER_*"),
    *("NO_PROXY", "PIP_TRUSTED_HOST", "PIP_NO_INDEX", "UV_NATIVE_TLS"),
    *PROXIES,
    *INDEXES,
    *TOOLCHAIN_HOMES,
    *READABLE,
)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@|(?<!\S)[^/\s:]*:[^/\s]*@")


def passed_on(environment: Mapping[str, str], asked_for: Collection[str]) -> dict[str, str]:
    variables = {}
    for name, value in environment.items():
        if any(fnmatchcase(name, pattern) for pattern in asked_for):
            variables[name] = value
        elif name in _JVM_OPTIONS:
            settings = re.findall(r"(?<!\S)-D([\w.]+)=(\"[^\"]*\"|\S+)", value)
            if kept := [f"-D{key}={setting}" for key, setting in settings if JVM_SETTING.fullmatch(key)]:
                variables[name] = " ".join(kept)
        elif name.upper() in (*PROXIES, *INDEXES):
            # With no index at all, a private package's name would be looked for on the public one.
            variables[name] = without_login(value)
        elif any(fnmatchcase(name.upper(), pattern) for pattern in _HARMLESS) and not _LOGIN.search(value):
            variables[name] = value
    if (rustup := Path.home() / ".rustup").is_dir():  # It would look in the run's home.
        variables.setdefault("RUSTUP_HOME", str(rustup))
    if os.geteuid() == 0:  # Root's tar gives files to their archived owner, which takes a capability.
        variables.setdefault("TAR_OPTIONS", "--no-same-owner")
    return variables


def without_login(urls: str) -> str:
    return _LOGIN.sub("", urls)


def for_run(environment: Mapping[str, str], home: str, temporary: str, in_namespaces: bool) -> dict[str, str]:
    """The variables that lead programs to a run's own folders."""
    variables = {"HOME": home, "TMPDIR": temporary}
    if not in_namespaces:  # The JVM heeds neither: it asks the user database, and assumes /tmp.
        ours = f'-Duser.home="{home}" -Djava.io.tmpdir="{temporary}"'
        variables["JAVA_TOOL_OPTIONS"] = f"{environment.get('JAVA_TOOL_OPTIONS', '')} {ours}".lstrip()
    return variables
