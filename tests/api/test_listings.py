"""A listing holds about 4 MB of results, however many there are, and all of them stay within reach."""

import pytest

from tests.api.conftest import connect, ok
from tests.support.cluster import until

JOBS, CHARS = 12, 900_000


@pytest.fixture
def api(server):
    with connect(server) as api:
        yield api


@pytest.fixture
def jobs(run):
    ids = [run.call("letters", {"count": chars}, background=True).id for chars in [2] + [CHARS] * JOBS]
    until(lambda: all(run.get(id).done for id in ids))
    return ids


def test_completions_come_whole_in_pages(api, run, jobs):
    pages = []
    while page := ok(api.get(f"/runs/{run.id}/completions")):
        pages.append(page)
        for job in page:
            api.post(f"/runs/{run.id}/completions/{job['id']}/ack")
    assert max(map(len, pages)) <= 6
    sizes = {job["id"]: len(job["value"]) for page in pages for job in page}
    assert sizes == dict.fromkeys(jobs, CHARS) | {jobs[0]: 2}


def test_jobs_and_landings_say_which_results_they_left_out(api, run, jobs):
    at = f"/runs/{run.id}"
    listings = [
        ok(api.get(f"{at}/jobs")),
        ok(api.post(f"{at}/landing"))["finished"],
        ok(api.patch(f"{at}/landing", json={"summary": "Half done."}))["finished"],
        ok(api.post("/runs", json={"resume": run.id}))["resumed"]["finished"],
    ]
    for listed in listings:
        assert [job["id"] for job in listed] == jobs
        assert [job["value"] is None for job in listed] == [False] + [True] * 7 + [False] * 5
        assert all(job["result_left_out"] == (job["value"] is None) for job in listed)
        assert f"left out of this list: job_output id={jobs[1]}" in listed[1]["text"]
    assert len(ok(api.get(f"{at}/calls/{jobs[1]}"))["value"]) == CHARS


def test_a_python_client_gets_every_result_of_a_landing_made_over_http(api, client, run, jobs):
    assert all(job.value for job in run.jobs()) and len(run.completions()) == len(jobs)
    ok(api.post(f"/runs/{run.id}/landing"))
    with client.start_run(resume=run.id) as resumed:
        assert [len(job.value) for job in resumed.resumed.finished] == [2] + [CHARS] * JOBS
