"""A language server that pushes its diagnostics, and indexes until its workspace has a file `indexed`."""

import asyncio
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

server = LanguageServer("slow", "1")


@server.feature(types.INITIALIZE)
def begin_indexing(_params):
    server.work_done_progress.begin("index", types.WorkDoneProgressBegin(title="Indexing"))


@server.feature(types.INITIALIZED)
async def index(_params):
    while not Path("indexed").exists():
        await asyncio.sleep(0.01)
    server.work_done_progress.end("index", types.WorkDoneProgressEnd())


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def check(params):
    document = server.workspace.get_text_document(params.text_document.uri)
    unchanged_verdict = "still" in document.source and isinstance(params, types.DidChangeTextDocumentParams)
    if "silent" in document.source or unchanged_verdict:
        return
    start = types.Position(0, 0)
    found = [types.Diagnostic(types.Range(start, start), "a bad word")] * document.source.count("bad")
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(document.uri, found, document.version)
    )


server.start_io()
