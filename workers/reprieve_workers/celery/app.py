"""The Celery application that workers and Flower share."""

import os
from collections.abc import Iterable

from celery import Celery
from kombu import Exchange, Queue

from reprieve_scheduler.ledger.keys import BACK_LANE, FRONT_LANE
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.celery.mailbox import Mailbox
from reprieve_workers.celery.transport import follow_primary

TASK = "reprieve.call"
SOFTWARE = "reprieve"
"""How our workers' heartbeats are told from those of other Celery applications."""


def _needs_our_pool() -> None:
    raise RuntimeError("this task only names a call in the ledger: start workers with `reprieve worker`")


def make_app(settings: Settings, queues: Iterable[str]) -> Celery:
    # Celery lets these outrank its configuration, and they would belong to the user's own project.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("reprieve", set_as_current=False, fixups=[])
    app.conf.update(
        settings.address().for_celery(),
        broker_transport=follow_primary(settings),
        broker_transport_options={
            # The ledger finds lost messages, so kombu's two transactions a message would buy nothing.
            "ack_emulation": False,
            "priority_steps": [FRONT_LANE, BACK_LANE],
            "socket_timeout": settings.redis_timeout,
            "socket_connect_timeout": settings.redis_timeout,
            "socket_keepalive": True,
            "health_check_interval": 5,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_ignore_result=True,
        # Undeclared, or each worker's direct queue would leave a binding in Redis for ever.
        task_queues=[Queue(name, Exchange(""), name, no_declare=True) for name in queues],
        worker_prefetch_multiplier=0,  # No limit: the intake asks only for what it has a slot for.
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # Moot, as we ack early.
        worker_disable_rate_limits=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    app.control.mailbox.node_cls = Mailbox
    # Task events come from the ledger, which knows when a message is a duplicate or a call is lost.
    app.task(name=TASK, send_events=False, shared=False, lazy=False)(_needs_our_pool)
    return app
