"""Runs luacheck on the ledger's scripts, and checks the names that they share with the Python.

A file may use only what it includes, a script only the inputs that its method in store.py passes, and any
file only the fields that records.py and messages.py define.
"""

import ast
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from tempfile import NamedTemporaryFile

from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.gates import Gate
from reprieve_scheduler.ledger import keys, messages, records, store
from reprieve_scheduler.ledger.scripts import includes, read_lua

FOLDER = Path(store.__file__).parent / "lua"
FILES = sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.lua"))
SCRIPTS = [name for name in FILES if not name.startswith("lib/")]

# A variable or field of one of these names always holds that record.
HOLDS = {
    records.CallRecord: "call job twin other earlier next_call",
    records.RunRecord: "run parent root existing charged head resumed",
    records.WorkerRecord: "worker peer",
    records.Manifest: "manifest",
    records.Walk: "walk",
    records.Visit: "visit",
    records.StepRecord: "step",
    records.RunRules: "rules",
    records.ExpiryRecord: "expiry",
    records.Ending: "ending stop",
    messages.Report: "report",
    messages.Piece: "piece",
    messages.Promotion: "promotion",
    Budget: "budget",
    Gate: "gate",
}


def code_of(name):
    """Without comments and strings."""
    return re.sub(r"--[^\n]*|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\"", "", read_lua(name))


def defined_by(source):
    found = re.findall(r"^local (?:function (\w+)|([\w, ]+?) =)", source, re.MULTILINE)
    return [name for function, values in found for name in (function or values).split(", ")]


def inputs_by_script():
    calls = (
        node for node in ast.walk(ast.parse(Path(store.__file__).read_text())) if isinstance(node, ast.Call)
    )
    return {
        call.args[0].value: {keyword.arg for keyword in call.keywords}
        for call in calls
        if isinstance(call.func, ast.Attribute) and call.func.attr == "_run"
    }


def mismatches():
    passed = inputs_by_script()
    for name in sorted(set(SCRIPTS) ^ set(passed)):
        yield f"{name}: each script needs exactly one file in lua/ and a method in store.py"
    for name in FILES:
        code = code_of(name)
        read = set(re.findall(r"\binput\.(\w+)", code)) - {"db", "width"}
        read -= {"migrating"} if name == "lib/base" else set()
        for field in sorted(read ^ passed.get(name, set())):
            yield f"{name}.lua: input.{field} is {'not passed' if field in read else 'never read'}"
        for record, holders in HOLDS.items():
            known = {field.name for field in fields(record)}
            for use in re.finditer(rf"(?<!redis\.)\b({holders.replace(' ', '|')})\.(?=(\w+))", code):
                if use[2] not in known:
                    line = code.count("\n", 0, use.start()) + 1
                    yield f"{name}.lua:{line}: {record.__name__} has no field {use[2]}"


def luacheck_settings():
    def table(names):
        return "{" + ", ".join(map(repr, names)) + "}"

    given = [
        "redis",
        "cjson",
        "ARGV",
        *(name for name in defined_by(keys.as_lua()) if name not in ("key", "field")),
    ]
    yield "std, max_line_length = 'lua51', 130"
    yield f"read_globals = {table(given)}"
    yield f"read_globals.key = {{fields = {table(keys.TEMPLATES)}}}"
    yield f"read_globals.field = {{fields = {table(keys.FIELDS)}}}"
    code = {name: code_of(name) for name in FILES}
    for name in FILES:
        libraries = [] if name == "lib/base" else ["lib/base", *includes(name)]
        visible = [each for library in libraries for each in defined_by(code[library])]
        # A library's name is unused only if no other file uses it either.
        elsewhere = set(re.findall(r"\w+", " ".join(text for other, text in code.items() if other != name)))
        used = [] if name in SCRIPTS else [each for each in defined_by(code[name]) if each in elsewhere]
        visible += ["main"] if name == "lib/answer" else []
        excused = table(f"2[134]1/{each}$" for each in used)
        yield f"files['{FOLDER / name}.lua'] = {{globals = {table(visible)}, ignore = {excused}}}"


def main():
    problems = list(mismatches())
    print(*problems, sep="\n", end="\n" if problems else "")
    with NamedTemporaryFile("w", suffix=".lua") as settings:
        print(*luacheck_settings(), sep="\n", file=settings, flush=True)
        command = [
            "luacheck",
            "--quiet",
            "--no-color",
            "--config",
            settings.name,
            *(f"{name}.lua" for name in FILES),
        ]
        return subprocess.run(command, cwd=FOLDER).returncode or bool(problems)


if __name__ == "__main__":
    sys.exit(main())
