"""Submits calls that no worker can take yet."""

from common import answer_with, sh

from reprieve import Client

# It fails beside another of its kind.
ALONE = "mkdir {0}/inside && sleep 0.1 && rmdir {0}/inside && echo {1} >>{0}/order"


def main(runs):
    with Client() as client:
        plain, blue = client.attach(runs["plain"]), client.attach(runs["blue"])
        calls = {
            "diverted": [plain.call("measure", {"word": "four"}, background=True)],
            "gated": [sh(plain, ALONE.format(plain.workspace, n), background=True) for n in range(4)],
            "blue": [sh(blue, f"echo $COLOUR $(greet) {n}", background=True) for n in range(2)],
        }
        return {kind: [call.id for call in each] for kind, each in calls.items()}


answer_with(main)
