"""Prints all that a client can see of what store.py left, and changes nothing."""

from dataclasses import asdict

from common import answer_with

from reprieve import Client


def describe_call(run, id):
    return run.get(id).to_dict() | {"whole output": asdict(run.output(id))}


def describe_run(run):
    return {
        "identity": [run.id, str(run.workspace), run.agent, run.name],
        "jobs": [job.to_dict() for job in run.jobs()],
        "completions": [job.to_dict() for job in run.completions()],
    }


def main(stored):
    with Client() as client:
        return {
            "runs": {name: describe_run(client.attach(id)) for name, id in stored["runs"].items()},
            "calls": {
                name: describe_call(client.attach(run), id) for name, (run, id) in stored["calls"].items()
            },
        }


answer_with(main)
