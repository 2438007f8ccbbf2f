"""Runs luacheck on the ledger's scripts, and checks the names that they share with the Python.

A script may use only the inputs that its method of the ledger passes, and any file only the fields that
records.py and messages.py define.
"""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.gates import Gate
from reprieve_scheduler.ledger import keys, messages, outbox, records
from reprieve_scheduler.ledger.linker import CALL, FRAME, STRING, definitions, sources
from reprieve_scheduler.ledger.store import Ledger

FILES = sources()
FUNCTIONS, VALUES = definitions()
SCRIPTS = [name for name in FILES if not name.startswith("lib/")]

# A variable or field of one of these names always holds that record.
HOLDS = {
    records.CallRecord: "call job twin other earlier next_call",
    records.RunRecord: "run parent root existing charged head resumed",
    records.WorkerRecord: "worker peer",
    records.OwnedRecord: "owned",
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
    outbox.ReceiverRecord: "receiver",
    Budget: "budget",
    Gate: "gate",
}


def code_of(name):
    """Without comments and strings."""
    return re.sub(rf"--.*|{STRING}", "", FILES[name])


def inputs_by_script():
    methods = ast.parse("".join(inspect.getsource(each) for each in Ledger.__mro__[:-1]))
    calls = (node for node in ast.walk(methods) if isinstance(node, ast.Call))
    return {
        call.args[0].value: {keyword.arg for keyword in call.keywords}
        for call in calls
        if isinstance(call.func, ast.Attribute) and call.func.attr == "_run"
    }


def mismatches():
    passed = inputs_by_script()
    for name in sorted(set(SCRIPTS) ^ set(passed)):
        yield f"{name}: each script needs exactly one file in lua/ and a method of the ledger"
    for name in FILES:
        code = code_of(name)
        read = set(re.findall(r"\binput\.(\w+)", code)) - {"db", "width"}
        read -= {"migrating"} if name == FRAME else set()
        for field in sorted(read ^ passed.get(name, set())):
            yield f"{name}.lua: input.{field} is {'not passed' if field in read else 'never read'}"
        for record, holders in HOLDS.items():
            known = {field.name for field in fields(record)}
            for use in re.finditer(rf"(?<!redis\.)\b({holders.replace(' ', '|')})\.(?=(\w+))", code):
                if use[2] not in known:
                    line = code.count("\n", 0, use.start()) + 1
                    yield f"{name}.lua:{line}: {record.__name__} has no field {use[2]}"


def misdefinitions():
    libraries = "".join(code_of(name) for name in FILES if name not in SCRIPTS)
    lines = re.findall(r"^local (?:function )?([\w, ]+)", libraries, re.MULTILINE)
    words = Counter(re.findall(r"\w+", " ".join(map(code_of, FILES))))
    for name, times in Counter(re.findall(r"\w+", " ".join(lines))).items():
        if times > 1 or words[name] == 1:
            yield f"lib/: {name} is {'defined twice' if times > 1 else 'never used'}"


def as_linked(name):
    """A library's function can be called, but like the linker, this gives it no name as a value."""
    text = FILES[name]
    if name not in SCRIPTS and name != FRAME:
        text = re.sub(r"^local (?=function|.* = )", "", text, flags=re.MULTILINE)
    return CALL.sub(lambda call: f"lib.{call[0]}" if call[1] in FUNCTIONS else call[0], text)


def luacheck_settings():
    def table(names):
        return "{" + ", ".join(map(repr, names)) + "}"

    yield "std, max_line_length = 'lua51', 150"
    yield f"globals = {table(['lib', *VALUES])}"
    yield "read_globals = {'redis', 'cjson', 'ARGV', 'main'}"
    yield f"read_globals.key = {{fields = {table(keys.TEMPLATES)}}}"
    yield f"read_globals.field = {{fields = {table(keys.FIELDS)}}}"


def main():
    problems = [*mismatches(), *misdefinitions()]
    print(*problems, sep="\n", end="\n" if problems else "")
    with TemporaryDirectory() as folder:
        Path(folder, "lib").mkdir()
        Path(folder, ".luacheckrc").write_text("\n".join(luacheck_settings()))
        for name in FILES:
            Path(folder, f"{name}.lua").write_text(as_linked(name))
        command = ["luacheck", "--quiet", "--no-color", "."]
        return subprocess.run(command, cwd=folder).returncode or bool(problems)


if __name__ == "__main__":
    sys.exit(main())
