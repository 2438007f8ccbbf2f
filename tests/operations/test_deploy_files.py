"""The files in deploy/, checked as far as they can be without a container engine or a cluster."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import REPRIEVE, ROOT, run_to_end, until
from tests.support.gates import gated, running

DEPLOYMENT, SCALER = yaml.safe_load_all((ROOT / "deploy/kubernetes/shell.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def check_rules(folder, **case):
    rules, case["interval"] = str(ROOT / "deploy/prometheus/rules.yml"), "1m"
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [rules], "tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
@pytest.mark.parametrize(
    ("busy", "queued", "jobs", "wanted"),
    [(0, 0, 0, 1), (6, 0, 0, 1), (8, 10, 0, 3), (0, 0, 200, 7), (6, 0, 32, 2)],
)
def test_workers_wanted_counts_calls_and_jobs(tmp_path, busy, queued, jobs, wanted):
    gauges = {"slots_busy": busy, "queue_depth": queued, "jobs": jobs}
    series = [
        {"series": f'reprieve_{name}{{category="shell"}}', "values": f"{value}+0x5"}
        for name, value in gauges.items()
    ]
    query = SCALER["spec"]["triggers"][0]["metadata"]["query"]
    check = {"expr": query, "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": wanted}]}
    check_rules(tmp_path, input_series=series, promql_expr_test=[check])


@needs_promtool
def test_an_alert_fires_when_the_exporter_dies(tmp_path):
    checks = [
        {"alertname": "ReprieveMetricsAreMissing", "eval_time": at, "exp_alerts": alerts}
        for at, alerts in (("3m", []), ("6m", [{}]))
    ]
    series = [{"series": "reprieve_redis_up", "values": "1+0x3 stale"}]
    check_rules(tmp_path, input_series=series, alert_rule_test=checks)


def check_against_kubernetes(manifest):
    import kubernetes_validate  # It and KEDA's models take a second, and every process collects this file.

    kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_manifest_fits_the_schemas_of_kubernetes_and_keda():
    from cloudcoil.models.keda.v1alpha1 import ScaledObject

    check_against_kubernetes(DEPLOYMENT)
    # The model drops a field that it does not know, so a misspelt one shows as a difference.
    assert ScaledObject.model_validate(SCALER).model_dump(by_alias=True, exclude_unset=True) == SCALER
    assert SCALER["spec"]["scaleTargetRef"]["name"] == DEPLOYMENT["metadata"]["name"]


def test_the_patch_for_namespaces_fits_the_schema_and_names_the_container():
    patch = yaml.safe_load((ROOT / "deploy/kubernetes/namespaces.patch").read_text())
    patched = DEPLOYMENT | {"spec": DEPLOYMENT["spec"] | patch["spec"]}
    check_against_kubernetes(patched)
    assert patch["spec"]["template"]["spec"]["containers"][0]["name"] == POD["containers"][0]["name"]


def test_a_run_is_stopped_before_the_pod_is():
    [container] = POD["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]}
    of_a_run = Settings(resources={"memory": variables["REPRIEVE_RESOURCES__MEMORY"]}).resources.memory
    assert of_a_run < int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30


def test_the_grace_periods_outlast_a_drain():
    settings, compose = Settings(), yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    needed = settings.drain + settings.grace + settings.redis_timeout
    assert POD["terminationGracePeriodSeconds"] > needed
    assert int(compose["services"]["shell"]["stop_grace_period"].removesuffix("s")) > needed
    for probe in ("startupProbe", "livenessProbe"):
        assert POD["containers"][0][probe]["terminationGracePeriodSeconds"] <= 60


def test_the_probe_passes_through_a_drain_and_an_outage_and_fails_for_a_frozen_worker(cluster, tmp_path):
    [container], stack = POD["containers"], cluster(lease=2)
    worker = stack.worker("shell")

    def probe():
        return stack.command(*container["livenessProbe"]["exec"]["command"][1:])

    run = stack.client().start_run(tmp_path)
    job = running(run, run.call("shell", gated(), background=True))
    worker.send(signal.SIGTERM)
    worker.until_logged("draining")
    stack.stop_redis()
    answer = probe()
    assert (answer.returncode, answer.stdout) == (0, f"{worker.name}\n")
    assert stack.command("health", cwd="/").stdout == answer.stdout
    argv = [sys.executable, "-X", "importtime", *REPRIEVE[1:], "health"]
    imports = run_to_end(argv, stack.folder, stack.environment())
    assert imports.stdout == answer.stdout and "pydantic" not in imports.stderr
    assert stack.command("health", redis_url=f"{stack.url[:-1]}1").returncode == 3
    stack.start_redis()
    worker.send(signal.SIGSTOP)
    until(lambda: probe().returncode == 1)
    worker.send(signal.SIGCONT)
    (tmp_path / "gate").touch()
    assert run.wait(job.id, 30).status == "succeeded" and worker.process.wait(30) == 0


# It stands in for the engine: two containers exist, `up` adds two, and each starts and then is in STATE.
DOCKER = """#!/bin/sh
cd "$(dirname "$0")"; echo "$*" >>calls
case "$1 $2" in
  "compose ps") echo old1; echo old2; [ ! -e scaled ] || printf 'new1\\nnew2\\n' ;;
  "compose up") touch scaled ;;
  inspect*) if [ -e looked ]; then echo "$STATE"; else touch looked; echo "0 running starting"; fi ;;
esac
"""


@pytest.mark.parametrize(
    ("state", "code", "gone"), [("0 running healthy", 0, "old1 old2"), ("1 running starting", 1, "new1 new2")]
)
def test_a_roll_stops_the_old_workers_only_once_the_new_are_healthy(tmp_path, state, code, gone):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STATE": state}
    assert subprocess.run([ROOT / "deploy/roll", "shell"], env=env, capture_output=True).returncode == code
    *earlier, stop, remove = (tmp_path / "calls").read_text().splitlines()
    assert (stop, remove) == (f"stop {gone}", f"rm {gone}")
    assert "compose up --detach --no-deps --no-recreate --scale shell=4 shell" in earlier
    assert not [call for call in earlier if call.startswith(("stop", "rm"))]
