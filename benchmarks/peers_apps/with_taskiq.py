import os

from taskiq_redis import ListQueueBroker, RedisAsyncResultBackend

broker = ListQueueBroker(os.environ["PEER_REDIS"], socket_timeout=None).with_result_backend(
    RedisAsyncResultBackend(os.environ["PEER_REDIS"])
)


@broker.task(task_name="noop")
async def noop():
    pass
