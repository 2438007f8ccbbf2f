"""A job can be questioned and interrupted inside the sandbox."""

APP = """\
import asyncio, os
async def main():
    print("ready", os.getpid(), flush=True); await asyncio.Event().wait()
asyncio.run(main())
"""


def test_stacks_are_read_from_outside_and_ctrl_c_gets_in(site):
    with site.client.start_run(site.workspace(**{"app.py": APP})) as run:
        first, second = (run.call("shell", {"command": "python3 app.py"}, until="ready") for _ in range(2))
        text = run.stacks(first.id)
        assert "app.py:4 in <module>" in text and f"(pid {first.output.split()[1]}, " in text
        assert "KeyboardInterrupt" in run.interrupt(first.id).output
        assert run.cancel(second.id).where.startswith("app.py:")


def test_the_first_notice_gives_the_line(site, slow):
    with site.client.start_run(site.workspace(**{"hang.py": "open('queue').read()\n"})) as run:
        job = run.call("shell", {"command": "mkfifo queue; python3 hang.py"})
        assert "may be stuck" in str(job) and "It is at hang.py:1 in <module>." in str(job)
