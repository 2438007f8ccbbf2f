from common import answer_with

from reprieve import Client


def main(count):
    with Client() as client, client.start_run() as run:
        return [run.call("measure", {"word": "hello"}).status for _ in range(count)]


answer_with(main)
