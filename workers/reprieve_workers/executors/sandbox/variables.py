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
)
"""Each names a file or folder that programs then need to read."""
_HARMLESS = (
    *("PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "USER", "LOGNAME", "SHELL", "EMAIL", "CI"),
    *("LD_LIBRARY_PATH", "PYTHONUNBUFFERED", "PYENV_VERSION", "GIT_AUTHOR_*", "GIT_COMMITTER_*"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY"),
    *TOOLCHAIN_HOMES,
    *READABLE,
)


def passed_on(environment: Mapping[str, str], asked_for: Collection[str]) -> dict[str, str]:
    def passes(name: str, value: str) -> bool:
        if any(fnmatchcase(name, pattern) for pattern in asked_for):
            return True
        has_login = re.search(r"://[^/\s]*@|:[^/\s]*@", value)
        return not has_login and any(fnmatchcase(name.upper(), pattern) for pattern in _HARMLESS)

    variables = {name: value for name, value in environment.items() if passes(name, value)}
    if (rustup := Path.home() / ".rustup").is_dir():  # It would look in the run's home.
        variables.setdefault("RUSTUP_HOME", str(rustup))
    if os.geteuid() == 0:  # Root's tar gives files to their archived owner, which takes a capability.
        variables.setdefault("TAR_OPTIONS", "--no-same-owner")
    return variables
