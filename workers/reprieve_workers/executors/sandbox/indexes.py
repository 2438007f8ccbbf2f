"""The worker's proxies and package indexes, as its variables and its package managers' own files give them.

A run's home is empty, so it gets a copy of those files. It holds only settings known to be no login.
"""

import configparser
import json
import logging
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

from reprieve_workers.executors.sandbox.variables import (
    INDEXES,
    JVM_SETTING,
    PROXIES,
    passed_on,
    without_login,
)

log = logging.getLogger("reprieve.worker")

_ASK_PIP = (
    "from pip._internal.models.index import PyPI as p; print(p.url, 'https://' + p.file_storage_domain)"
)
_QUESTIONS = (("python3", "-Ic", _ASK_PIP), ("npm", "config", "get", "registry"), ("go", "env", "GOPROXY"))
_PORTS = {"http": 80, "https": 443}
_PIP = re.compile(
    r"(extra-)?index-url|no-index|find-links|trusted-host|proxy|cert|(default-)?timeout|retries"
    r"|constraint|(only|prefer)-binary"
)
_NPM = re.compile(
    r"(@[^:]+:)?registry|(https?-|no)?proxy|cafile|strict-ssl|ignore-scripts|audit|fund|update-notifier"
    r"|nodedir|omit-lockfile-registry-resolved|replace-registry-host"
)
_UV = re.compile(
    r"(pip\.)?((extra-)?index-url|find-links|no-index|index-strategy|native-tls|allow-insecure-host)"
    r"|index\.(name|url|default|explicit|format)"
)
_CARGO = re.compile(
    r"source\..+\.(replace-with|registry|local-registry|directory)|registries\..+\.(index|protocol)"
    r"|registry\.default|http\.(proxy|cainfo|timeout|multiplexing)|net\.(retry|offline|git-fetch-with-cli)"
)
_MAVEN = re.compile(
    r"offline|activeProfiles/activeProfile|mirrors/mirror/(id|url|mirrorOf\w*|layout|blocked)"
    r"|proxies/proxy/(id|active|protocol|host|port|nonProxyHosts)"
    r"|profiles/profile/(id|activation/activeByDefault|(pluginR|r)epositories/.+)"
)


class Indexes:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.readable: list[str] = []
        """Certificates and folders of packages."""
        self.hosts: set[tuple[str, int]] = set()
        self._environment = environment
        for name, value in passed_on(environment, ()).items():
            if name.upper() in (*PROXIES, *INDEXES):
                self._note(name, value)
            self._note_jvm(dict(re.findall(r"-D([\w.]+)=(\S+)", value)))
        home = Path(environment.get("HOME") or Path.home())

        def at(variable: str, usual: Path) -> Path:
            return Path(environment.get(variable) or environment.get(variable.lower()) or usual)

        # A run reads the system's files where they are. We only need to know what they name.
        maven = (
            Path(shutil.which("mvn", path=environment.get("PATH")) or "/usr/bin/mvn").resolve().parent.parent
        )
        self._read(self._pip, "/etc/xdg/pip/pip.conf", "/etc/pip.conf")
        self._read(self._npm, "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc")
        self._read(self._uv, "/etc/uv/uv.toml")
        self._read(self._maven, maven / "conf/settings.xml")

        config, cargo = at("XDG_CONFIG_HOME", home / ".config"), at("CARGO_HOME", home / ".cargo")
        pip = [home / ".pip/pip.conf", config / "pip/pip.conf", at("PIP_CONFIG_FILE", Path(os.devnull))]
        gradle = at("GRADLE_USER_HOME", home / ".gradle")
        copies = {
            ".config/pip/pip.conf": self._read(self._pip, *pip),
            ".npmrc": self._read(self._npm, at("NPM_CONFIG_USERCONFIG", home / ".npmrc")),
            ".config/uv/uv.toml": self._read(self._uv, at("UV_CONFIG_FILE", config / "uv/uv.toml")),
            ".cargo/config.toml": self._read(self._cargo, cargo / "config.toml", cargo / "config"),
            ".m2/settings.xml": self._read(self._maven, home / ".m2/settings.xml"),
            ".gradle/gradle.properties": self._read(self._gradle, gradle / "gradle.properties"),
        }
        with suppress(OSError):
            for script in [*gradle.glob("init.gradle*"), *gradle.glob("init.d/*.gradle*")]:
                copies[f".gradle/{script.relative_to(gradle)}"] = self._read(self._gradle_script, script)
        self.home_files = {name: text for name, text in copies.items() if text}
        """The text of each file that a fresh home needs, by its path there."""

    def ask_for_defaults(self) -> None:
        """Adds to `hosts` what package managers use unless told. A company's DNS may lead it to a mirror."""
        for question in _QUESTIONS:
            with suppress(OSError, subprocess.SubprocessError):
                answer = subprocess.run(
                    question, env=self._environment, cwd="/", input=b"", capture_output=True, timeout=10
                )
                for url in re.findall(r"https?://[^\s,|]+", answer.stdout.decode(errors="replace")):
                    self._note("url", url)

    def _read(self, clean: Callable[[list[str]], str], *sources: str | Path) -> str:
        """Returns what a run may have of these files, of which the last outranks the others."""
        found = {}
        for source in sources:
            with suppress(OSError):
                found[str(source)] = Path(source).read_text("utf-8-sig", errors="replace")
        try:
            return clean(list(found.values())) if found else ""
        except (ValueError, SyntaxError, configparser.Error):  # Their messages may quote a login.
            log.warning("sandboxed runs go without %s: it is malformed or has a login", " or ".join(found))
            return ""

    def _note(self, key: str, value: str) -> str:
        """Takes note of what a setting names, and returns its value for a run."""
        value = without_login(value)
        is_proxy = re.search(r"(?<!no)(?<!no_)(?<!go)proxy$", key.lower())
        for word in re.findall(r"[^\s,|]+", value):
            with suppress(ValueError):
                url = urlsplit(f"//{word}" if is_proxy and "://" not in word else word)
                if url.hostname:
                    # For a proxy with no port, curl tries 1080 and most others 80.
                    usual = [_PORTS.get(url.scheme.rpartition("+")[2], 80), *[1080] * bool(is_proxy)]
                    self.hosts |= {(url.hostname, port) for port in ([url.port] if url.port else usual)}
                elif url.path.startswith("/"):
                    self.readable += [unquote(url.path), *_files_of(Path(unquote(url.path)))]
        return value

    def _note_jvm(self, properties: Mapping[str, str]) -> None:
        for key, value in properties.items():
            if key.endswith(("proxyHost", "ProxyHost")):
                usual = {"https": "443", "http": "80"}.get(key.partition(".")[0], "1080")
                self._note("proxy", f"{value}:{properties.get(key.replace('Host', 'Port'), usual)}")
            elif key.endswith("trustStore"):
                self._note(key, value)

    def _pip(self, texts: list[str]) -> str:
        parser = configparser.RawConfigParser(strict=False)
        for text in texts:
            parser.read_string(text)
        lines = []
        for section in parser.sections():
            kept = {key.replace("_", "-"): " ".join(value.split()) for key, value in parser.items(section)}
            lines += [f"[{section}]\n"]
            lines += [f"{key} = {self._note(key, kept[key])}\n" for key in kept if _PIP.fullmatch(key)]
        return "".join(lines)

    def _npm(self, texts: list[str]) -> str:
        lines = []
        for key, value in re.findall(r"(?m)^[ \t]*([^\s=]+)[ \t]*=[ \t]*[\"']?([^\s\"']*)", "\n".join(texts)):
            if _NPM.fullmatch(key):
                value = re.sub(r"\$\{(\w+)\}", lambda name: self._environment.get(name[1], ""), value)
                lines.append(f"{key}={self._note(key, value)}\n")
        return "".join(lines)

    def _uv(self, texts: list[str]) -> str:
        return self._toml(texts[0], _UV)

    def _cargo(self, texts: list[str]) -> str:
        return self._toml(texts[-1], _CARGO)

    def _toml(self, text: str, wanted: re.Pattern[str]) -> str:
        def pairs(table: dict[str, Any], above: str) -> Iterator[str]:
            for key, value in table.items():
                if written := write(value, above + key):
                    yield f"{json.dumps(key)} = {written}"

        def write(value: Any, key: str) -> str | None:
            if isinstance(value, dict):
                return (inner := ", ".join(pairs(value, f"{key}."))) and f"{{ {inner} }}"
            if isinstance(value, list):
                return (inner := ", ".join(filter(None, (write(v, key) for v in value)))) and f"[{inner}]"
            if wanted.fullmatch(key):
                return json.dumps(self._note(key, value) if isinstance(value, str) else value)
            return None

        return "".join(f"{pair}\n" for pair in pairs(tomllib.loads(text), ""))

    def _maven(self, texts: list[str]) -> str:
        def keep(element: ElementTree.Element, path: str) -> bool:
            element.tag = element.tag.rpartition("}")[2]
            element.attrib.clear()
            if not len(element):
                text = (element.text or "").strip()
                text = re.sub(r"\$\{env\.(\w+)\}", lambda name: self._environment.get(name[1], ""), text)
                element.text = self._note("url", text) if element.tag == "url" else text
                return bool(_MAVEN.fullmatch(path))
            element[:] = [e for e in element if keep(e, f"{path}/{e.tag.rpartition('}')[2]}".lstrip("/"))]
            return len(element) > 0

        settings = ElementTree.fromstring(texts[0].strip())
        keep(settings, "")
        for proxy in settings.iterfind("proxies/proxy"):
            if proxy.findtext("active") != "false":
                self._note("proxy", f"{proxy.findtext('host')}:{proxy.findtext('port', '8080')}")
        return ElementTree.tostring(settings, "unicode")

    def _gradle(self, texts: list[str]) -> str:
        found = re.findall(r"(?m)^[ \t]*systemProp\.([\w.]+)[ \t]*[=:][ \t]*(\S+)", texts[0])
        kept = {key: value for key, value in found if JVM_SETTING.fullmatch(key)}
        self._note_jvm(kept)
        return "".join(f"systemProp.{key}={value}\n" for key, value in kept.items())

    def _gradle_script(self, texts: list[str]) -> str:
        """Gradle has no other way to name a mirror. A login cannot be cut out of a program."""
        script = re.sub(r"(?ms)^\s*(//[^\n]*|/\*.*?\*/)", "", texts[0])
        urls = [self._note("url", url) for url in re.findall(r"https?://[^\s\"']+", script)]
        if urls and re.search(r"(?i)credential|passw|token|secret|key|auth|://[^/\s]*@", script):
            raise ValueError
        return script if urls else ""


def _files_of(index: Path) -> set[str]:
    """The folders beside an index on disk that its pages link to. A few pages tell, since all are alike."""
    found = set()
    with suppress(OSError, ValueError):
        for page in islice(index.glob("*/index.html"), 3):
            for link in re.findall(r'href="([^"#]+)', page.read_text(errors="replace"))[:3]:
                url = urlsplit(urljoin(page.as_uri(), link))
                file = Path(os.path.normpath(unquote(url.path)))
                if url.scheme == "file" and index.parent in file.parents:
                    found.add(str(index.parent / file.relative_to(index.parent).parts[0]))
    return found
