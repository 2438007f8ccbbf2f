"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all. Run it on an otherwise idle machine."""

import importlib
import os
import platform
import sys

NAMES = (
    "promotion",
    "peers",
    "weight",
    "fairness",
    "scaling",
    "many_runs",
    "tool_costs",
    "sandbox",
    "stalls",
    "listing",
    "soak",
    "outages",
    "hangs",
    "agents",
    "mcp_overhead",
    "report_speed",
)

chosen = sys.argv[1:] or NAMES
if unknown := set(chosen) - set(NAMES):
    sys.exit(f"no benchmark named {', '.join(unknown)}: choose from {', '.join(NAMES)}")
print(
    f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, "
    f"load {os.getloadavg()[0]:.1f}"
)
for name in chosen:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n== {name}: {module.__doc__.splitlines()[0]}", flush=True)
    sys.argv[1:] = []
    module.main()
