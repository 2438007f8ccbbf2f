"""The floor: one push and one blocking pop each way."""

import os
import threading

import redis

connection = redis.Redis.from_url(os.environ["PEER_REDIS"], socket_timeout=None)


def echo():
    reply_to = f"echo:{threading.get_ident()}"
    connection.lpush("echo", reply_to)
    connection.brpop([reply_to])


if __name__ == "__main__":
    while True:
        connection.lpush(connection.brpop(["echo"])[1], "done")
