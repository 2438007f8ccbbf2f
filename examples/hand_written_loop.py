"""An agent loop with no framework, on OpenAI's Chat Completions API.

pip install openai
OPENAI_API_KEY=... python examples/hand_written_loop.py "Run the tests and explain any failure."
"""

import sys

from openai import APITimeoutError, OpenAI, not_given

from reprieve import Budget, Expired, local
from reprieve.adapters import call_tool, openai_tools


def work(run, llm, task):
    def ask(messages, seconds, **options):
        timeout = not_given if seconds is None else seconds
        reply = llm.chat.completions.create(
            model="gpt-6.1-sol", messages=messages, timeout=timeout, **options
        )
        run.spend(reply.usage.total_tokens)
        return reply.choices[0].message.to_dict()

    tools, messages = openai_tools(run.tools()), [{"role": "user", "content": task}]
    try:
        while True:
            with run.step() as step:
                message = ask(messages, step.remaining().seconds, tools=tools)
                if not message.get("tool_calls"):
                    if not owes_a_result(run):
                        return message["content"]
                    # It answered too soon, so wait on its behalf.
                    wait = {"name": "job_wait", "arguments": "{}"}
                    message["tool_calls"] = [
                        {"id": f"wait{step.index}", "type": "function", "function": wait}
                    ]
                messages.append(message)
                for call in message["tool_calls"]:
                    reply = call_tool(run, call["function"]["name"], call["function"]["arguments"])
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": reply.text})
    except (Expired, APITimeoutError):
        landing = run.land()
        last = ask([*messages, {"role": "user", "content": landing.prompt}], landing.seconds_left)
        run.conclude(last["content"])
        return last["content"]


def owes_a_result(run):
    # A background job or a blocked one may never end. One that seems to loop may only be slow.
    jobs = [job for job in run.jobs() if not job.done and job.promoted_by != "request"]
    return (
        any(not job.waiting_on or job.waiting_on.kind in ("timer", "spinning", "polling") for job in jobs)
        or run.completions()
    )


if __name__ == "__main__":
    with local() as client, client.start_run(budget=Budget(wall="10m", steps=40)) as run:
        print(work(run, OpenAI(max_retries=0), " ".join(sys.argv[1:])))
