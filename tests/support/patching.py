"""Plants a fault in the ledger, to show that a check can fail."""

import shutil
from pathlib import Path

import reprieve_scheduler
from tests.support.cluster import ROOT
from tests.support.preloaded import PATCHED


def with_patched_script(folder, script, replacements):
    """The variables that make a process import a patched copy of the scheduler, ahead of the real one."""
    package = shutil.copytree(Path(reprieve_scheduler.__file__).parent, folder / "patched/reprieve_scheduler")
    path = package / f"ledger/lua/{script}.lua"
    for old, new in replacements.items():
        assert path.read_text().count(old) == 1, f"{script}.lua does not hold this exactly once: {old}"
        path.write_text(path.read_text().replace(old, new))
    return {"PYTHONPATH": f"{package.parent}:{ROOT}", PATCHED: str(package.parent)}
