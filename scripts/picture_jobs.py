"""Makes docs/jobs.png: Flower's Jobs page, showing real calls on a Redis and workers of its own."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.support.cluster import ROOT, Cluster, free_port

CALLS = [
    ("frontend", "python3 -m http.server 0 --bind 127.0.0.1", {}),
    ("triage", "mkfifo log; grep ERROR log", {}),
    ("migrator", "python3 -c 'input(\"Drop 3 tables? \")'", {"tty": True}),
]


def main():
    with ExitStack() as cleanup:
        folder, port = cleanup.enter_context(TemporaryDirectory()), free_port()
        stack = cleanup.enter_context(Cluster(folder, flower={"password": "picture"}))
        stack.worker("shell", slots=1)
        stack.worker("file", "search", "edit", "git", "web", "lsp", "mcp", "default")
        stack.service("flower", "--port", port).until_logged("http://")
        client = stack.client()

        def run_of(agent):
            return cleanup.enter_context(client.start_run(folder, agent=agent))

        for agent, command, more in CALLS:
            run_of(agent).call("shell", {"command": command, **more})
        run_of("builder").call("shell", {"command": "sha256sum /dev/zero"}, soft=2)
        waiting = cleanup.enter_context(ThreadPoolExecutor())
        for agent, command in (("release", "sleep 12"), ("reviewer", "git diff")):
            waiting.submit(run_of(agent).call, "shell", {"command": command})

        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
                viewport={"width": 1280, "height": 600},
                http_credentials={"username": "reprieve", "password": "picture"},
            )
            page.goto(f"http://127.0.0.1:{port}/jobs")
            page.get_by_text("1 queued").wait_for()
            picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        ROOT / "docs/jobs.png", optimize=True
    )


if __name__ == "__main__":
    main()
