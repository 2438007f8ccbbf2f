"""What a language server may send. The scripts repeat what real servers were seen to do."""

import asyncio
import json
import os
import sys
from pathlib import Path
from random import Random

import pytest

from reprieve_scheduler.masking import NO_SECRETS, Masker
from reprieve_scheduler.settings.servers import LanguageServer
from reprieve_workers.executors.lsp import project
from reprieve_workers.executors.lsp.executor import LspExecutor
from tests.servers.direct import driving, eventually, mutated

COMMAND = [sys.executable, str(Path(__file__).with_name("scripted_language_server.py"))]
SPAN = {"start": {"line": 0, "character": 0}}
MOVED = {"range": SPAN, "severity": 1, "message": "use of moved value"}
HOVER = "textDocument/hover"
SAVES = {"diagnosticProvider": {}, "textDocumentSync": {"save": {}}}


def answer(result):
    return {"id": "@ID", "result": result}


def progress(kind):
    return {"method": "$/progress", "params": {"token": "check", "value": {"kind": kind}}}


def publish(found, uri="@URI"):
    return {"method": "textDocument/publishDiagnostics", "params": {"uri": uri, "diagnostics": found}}


@pytest.fixture
def talk(tmp_path):
    """Runs `script(ask)`. `ask(tool, steps)` gives the server its steps, and returns what the tool says."""
    notes = tmp_path / ".notes"
    notes.mkdir()
    (notes / "header").write_text("Content-Length: ")
    (tmp_path / "a.rs").write_text("word\n")
    servers = {"s": LanguageServer(command=COMMAND, extensions=["rs"])}

    async def drive(script, capabilities, masker):
        async def ask(tool, steps):
            usual = {
                "initialize": [answer({"capabilities": capabilities})],
                "textDocument/diagnostic": [answer({"kind": "full", "items": []})],
            }
            (notes / "next").write_text(json.dumps(usual | steps))
            (notes / "next").replace(notes / "script.json")
            where = {} if tool == "diagnostics" else {"line": 1, "column": 1}
            result = await driven.call(f"lsp_{tool}", path="a.rs", **where)
            return result.error or result.value.strip()

        async with driving(
            lambda guardian: LspExecutor(servers, guardian, dict(os.environ), None), tmp_path
        ) as driven:
            driven.masker = masker
            await script(ask)

    return lambda script, capabilities=SAVES, masker=NO_SECRETS: asyncio.run(
        drive(script, capabilities, masker)
    )


def test_what_a_check_finds_after_a_save_is_reported(talk, tmp_path):
    def check(*findings):
        return {"textDocument/didSave": [0.3, progress("begin"), 0.1, *findings, progress("end")]}

    async def script(ask):
        assert await ask("diagnostics", check(publish([MOVED]))) == "a.rs:1:1: error: use of moved value"
        assert await ask("diagnostics", {}) == "a.rs:1:1: error: use of moved value"
        (tmp_path / "b.rs").touch()
        elsewhere = check(publish([]), publish([MOVED], (tmp_path / "b.rs").as_uri()))
        said = await ask("diagnostics", elsewhere)
        assert "errors in b.rs" in said and "No problems" not in said
        (tmp_path / "b.rs").unlink()
        assert await ask("diagnostics", check()) == "No problems."

    talk(script)


def test_a_project_that_did_not_load_is_not_called_clean(talk):
    async def script(ask):
        status = {"health": "error", "quiescent": True, "message": "Failed to load workspaces."}
        said = await ask(
            "diagnostics", {"initialized": [{"method": "experimental/serverStatus", "params": status}]}
        )
        assert "Failed to load" in said and "No problems" not in said

    talk(script, {"diagnosticProvider": {}})


def test_typescript_is_asked_since_its_first_list_is_empty(talk):
    async def script(ask):
        found = {"start": {"line": 1, "offset": 2}, "text": "wrong type", "category": "error", "code": 2322}
        steps = {
            "textDocument/didOpen": [publish([])],
            "workspace/executeCommand": [answer({"body": [found]})],
        }
        assert await ask("diagnostics", steps) == "a.rs:1:2: error: wrong type [2322]"

    talk(script, {"executeCommandProvider": {"commands": ["typescript.tsserverRequest"]}})


def test_every_request_of_the_server_is_answered(talk, tmp_path):
    async def script(ask):
        methods = [
            "workspace/workspaceFolders",
            "workspace/diagnostic/refresh",
            "workspace/configuration",
            "x",
        ]
        requests = [{"id": id, "method": method} for id, method in enumerate(methods)]
        await ask("hover", {HOVER: [*requests, answer(None)]})
        heard = tmp_path / ".notes/heard"
        await eventually(lambda: heard.exists() and heard.read_text().count("\n") == 4)
        folders, refresh, malformed, unknown = map(json.loads, heard.read_text().splitlines())
        assert (folders["result"][0]["uri"], refresh["result"]) == (tmp_path.as_uri(), None)
        assert (malformed["error"]["code"], unknown["error"]["code"]) == (-32602, -32601)

    talk(script)


def test_an_untidy_or_faulty_reply_ends_its_call(talk, tmp_path):
    async def script(ask):
        fine = answer({"contents": "fine"})
        for steps, said in [
            ([fine | {"error": None, "extra": 1}], "fine"),
            (["a log line\n\nand one with no end", fine], "fine"),
            ([{"id": None, "error": {"code": -32700, "message": "cannot parse"}}], "cannot parse"),
            ([{"id": "@ID", "error": "only words"}], "only words"),
            ([answer({"contents": [7]})], "not valid LSP"),
            (["Content-Length: 3\r\n\r\n{{{"], "not a JSON object"),
        ]:
            assert said in await ask("hover", {HOVER: steps})
        (tmp_path / ".notes/header").write_text("Content-Type: a/b\r\ncontent-length:")
        assert await ask("hover", {HOVER: [fine]}) == "fine"
        library = answer({"uri": "jdt://contents/String.class", "range": SPAN})
        assert (
            await ask("definition", {"textDocument/definition": [library]})
            == "jdt://contents/String.class:1:1"
        )

    talk(script)


def test_a_malformed_greeting_fails_the_call(talk):
    async def script(ask):
        assert "initialize is not valid" in await ask("hover", {"initialize": [answer(None)]})

    talk(script)


def test_no_reply_hangs_its_call_or_harms_the_next(talk):
    results = [
        ("hover", HOVER, {"contents": [{"kind": "markdown", "value": "a"}, "b"]}),
        ("definition", "textDocument/definition", [{"targetUri": "@URI", "targetSelectionRange": SPAN}]),
        ("references", "textDocument/references", [{"uri": "@URI", "range": SPAN}] * 2),
        ("diagnostics", "textDocument/diagnostic", {"items": [MOVED, MOVED | {"code": 1}]}),
    ]
    noises = [
        progress("end"),
        publish([MOVED], "file:///elsewhere.rs"),
        {"id": 1, "method": "workspace/configuration", "params": {"items": [{"section": "a.b"}]}},
        {"id": "r", "method": "client/registerCapability", "params": {"registrations": [{"method": "x"}]}},
    ]

    async def script(ask):
        random = Random(13)
        for _ in range(200):
            tool, method, result = random.choice(results)
            key, value = random.choice([("result", result)] * 3 + [("error", {"code": 1, "message": "no"})])
            noise = random.choice(noises)
            noise = noise | {"params": mutated(noise["params"], random)}
            said = await ask(tool, {method: [noise, {"id": "@ID", key: mutated(value, random)}]})
            assert said and "stopped" not in said
        assert await ask("hover", {HOVER: [answer({"contents": "well"})]}) == "well"

    talk(script, {"diagnosticProvider": {}})


def test_a_server_that_gives_its_sync_as_a_number_is_told_of_a_save(talk):
    async def script(ask):
        steps = {"textDocument/didSave": [progress("begin"), publish([MOVED]), progress("end")]}
        assert await ask("diagnostics", steps) == "a.rs:1:1: error: use of moved value"

    talk(script, {"diagnosticProvider": {}, "textDocumentSync": 2})


def test_a_pushed_list_is_clean_only_after_a_check_that_was_seen_to_end(talk, tmp_path):
    async def script(ask):
        said = await ask("diagnostics", {"textDocument/didOpen": [publish([])]})
        assert "cannot be sure" in said and "No problems" not in said
        (tmp_path / "a.rs").write_text("checked\n")
        check = [progress("begin"), publish([]), progress("end")]
        assert await ask("diagnostics", {"textDocument/didChange": check}) == "No problems."
        (tmp_path / "a.rs").write_text("only a hint so far\n")
        said = await ask("diagnostics", {"textDocument/didChange": [publish([MOVED | {"severity": 4}])]})
        assert "hint" in said and "cannot be sure" in said

    talk(script, {})


def test_a_compilers_check_that_has_yet_to_begin_is_not_called_clean(talk, tmp_path, monkeypatch):
    async def script(ask):
        check = [progress("begin"), publish([MOVED]), publish([]), progress("end")]
        assert await ask("diagnostics", {"textDocument/didSave": check}) == "No problems."
        monkeypatch.setattr(project, "_CHECK_BEGINS_WITHIN", 0.01)
        (tmp_path / "a.rs").write_text("changed\n")
        said = await ask("diagnostics", {})
        assert "cannot be sure" in said and "No problems" not in said

    talk(script)


def test_a_reply_that_is_too_large_fails_only_its_call(talk):
    async def script(ask):
        assert "too large" in await ask("hover", {HOVER: [answer({"contents": "x" * 9 * 2**20})]})
        assert await ask("hover", {HOVER: [answer({"contents": "well"})]}) == "well"

    talk(script)


def test_a_long_line_is_not_cut_inside_a_secret(talk, tmp_path):
    (tmp_path / "a.rs").write_text("." * 195 + "Zq81mW0xLpT4vB77 and more")

    async def script(ask):
        said = await ask("definition", {"textDocument/definition": [answer({"uri": "@URI", "range": SPAN})]})
        assert said.startswith("a.rs:1:1: ...") and "Zq81m" not in said

    talk(script, masker=Masker({"TOK": "Zq81mW0xLpT4vB77"}))
