import os

from celery import Celery

app = Celery(broker=os.environ["PEER_REDIS"], backend=os.environ["PEER_REDIS"])
app.conf.update(worker_send_task_events=True, task_send_sent_event=True, broker_pool_limit=64)


@app.task(name="noop")
def noop():
    pass
