"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all. Run it on an otherwise idle machine."""

import importlib
import os
import platform
import subprocess
import sys

NAMES = (
    "promotion",
    "peers",
    "weight",
    "fairness",
    "scaling",
    "many_runs",
    "tool_costs",
    "masking",
    "whole_output",
    "programs",
    "sandbox",
    "resources",
    "trees",
    "stalls",
    "hostile_output",
    "listing",
    "heavy_requests",
    "soak",
    "outages",
    "durability",
    "webhooks",
    "hangs",
    "agents",
    "mcp_overhead",
    "http_client",
    "report_speed",
)
PARTS = ("hangs.loops",)  # Each can be run alone, and is also run by its whole.

chosen = sys.argv[1:] or NAMES
if unknown := set(chosen) - {*NAMES, *PARTS}:
    sys.exit(f"no benchmark named {', '.join(unknown)}: choose from {', '.join(NAMES + PARTS)}")
if chosen[1:]:  # A process for each, or a peer's module would keep the address of the last one's Redis.
    failed = [
        name for name in chosen if subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode
    ]
    sys.exit(f"these did not finish: {', '.join(failed)}" if failed else 0)
module = importlib.import_module(f"benchmarks.{chosen[0]}")
print(f"\n== {chosen[0]}: {module.__doc__.splitlines()[0]}")
machine = f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
print(f"{machine}, load {os.getloadavg()[0]:.1f}", flush=True)
sys.argv[1:] = []
module.main()
