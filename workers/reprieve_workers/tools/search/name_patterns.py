"""Matches file names against a glob, in every way that its writer may have meant it."""

import re
from collections.abc import Callable
from itertools import islice, product
from unicodedata import normalize

from reprieve_workers.tools.authoring.context import ToolError

MAX_PATTERN_CHARS = 2000
_MAX_READINGS = 64
_LISTED = re.compile(r"(?:\{[^}]*\}|\[[^]]*\]|[!@]\([^)]*\)|[^,|])+")
_BEFORE_EXCLUSION = re.compile(r"\s+(?=![^(\s])")


def split_exclusions(pattern: str) -> tuple[str, Callable[[str], bool]]:
    """The pattern without its `!name` entries, and a test of whether those leave a file out."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ToolError(f"a pattern of names may have {MAX_PATTERN_CHARS:,} characters: use a shorter one")
    parts = [part for listed in _LISTED.findall(pattern) for part in _BEFORE_EXCLUSION.split(listed.strip())]
    exclusions = [part for part in parts if re.match("![^(]", part)]
    if not exclusions:
        return pattern, lambda _: False
    tests = []
    for given in (part[1:] for part in exclusions):
        # As in .gitignore: a slash before its end ties it to the top, and a folder takes its files with it.
        name = re.sub(r"^\.?/", "", given) if "/" in given.rstrip("/") else f"**/{given}"
        forms = [f"{name}**"] if name.endswith("/") else [name, f"{name}/**"]
        tests += [matcher(form, any_depth=False) for form in forms]
    rest = ",".join(part for part in parts if part and part not in exclusions)
    return rest or "*", lambda name: any(test(name) for test in tests)


def matcher(pattern: str, any_depth: bool = True, ignore_case: bool = False) -> Callable[[str], bool]:
    """With `any_depth`, a pattern without a slash is compared with the last part of a name."""
    from wcmatch import glob

    pattern = normalize("NFC", pattern)  # macOS tools often write é as two characters.
    parts = {pattern, *(part.strip() for part in _LISTED.findall(pattern))}
    # Words are a list only if each has a wildcard: `my notes*` is one name.
    parts |= {word for part in parts if all("*" in word for word in part.split()) for word in part.split()}
    readings = [reading for part in parts for reading in _readings(part)] + [glob.escape(pattern)]
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB
    flags |= glob.MATCHBASE * any_depth | glob.IGNORECASE * ignore_case
    # Not always on, since `*(1).txt` usually means a name with brackets.
    flags |= glob.EXTGLOB * bool(re.search(r"[!@]\(", pattern))
    try:
        compiled = glob.compile(readings, flags=flags)
    except Exception as error:  # wcmatch does not export the error for too many alternatives.
        raise ToolError(f"{pattern} cannot be used as a pattern of names: {error}") from None
    return lambda name: compiled.match(normalize("NFC", name))


def _readings(pattern: str) -> list[str]:
    """Brackets are a set of characters, or part of a name such as Next.js's `[id]`."""
    choices = [dict.fromkeys([part, re.sub(r"(?<!\\)[][]", r"\\\g<0>", part)]) for part in pattern.split("/")]
    return ["/".join(parts) for parts in islice(product(*choices), _MAX_READINGS)]
