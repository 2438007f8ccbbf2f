"""Starts Flower, with our pages in place and behind a login."""

import logging
import secrets
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flower.app import Flower
from flower.options import options
from flower.urls import settings as tornado_settings
from tornado.httputil import HTTPHeaders
from tornado.web import OutputTransform, StaticFileHandler, url

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.celery.app import make_app
from reprieve_workers.flower import controls, handlers, runs, workers
from reprieve_workers.flower.jobs import JobsPage
from reprieve_workers.flower.overview import Overviews
from reprieve_workers.flower.task_page import TaskPage, for_display
from reprieve_workers.flower.tasks import TaskState, keep_in_step
from reprieve_workers.flower.templating import AmendingLoader

_FORGET_WORKERS_AFTER = 300


class _Headers(OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        # Flower refuses another site's requests. This stops that site from framing a button to be clicked.
        headers["Content-Security-Policy"] = "frame-ancestors 'self'"
        if status_code == 401:
            # Flower's API does not ask, so a browser that logged in at /task/ID would not send the login.
            headers["WWW-Authenticate"] = 'Basic realm="flower"'
        return status_code, headers, chunk


def _routes(path: Callable[[str], str]) -> list[url]:
    """These come before Flower's own."""
    return [
        url(path("/jobs"), JobsPage, name="jobs"),
        *runs.routes(path),
        url(path("/task/(.+)"), TaskPage),
        url(path("/reprieve/(.+)"), StaticFileHandler, {"path": Path(__file__).parent / "static"}, "asset"),
        url(path("/broker"), handlers.BrokerPage),
        url(path("/(?:workers)?"), workers.WorkersPage),
        url(path("/worker/(.+)"), workers.WorkerPage),
        url(path("/api/workers"), workers.WorkerFacts),
        url(path(f"/api/worker/({'|'.join(controls.COMMANDS)})/(.+)"), controls.CommandWorker),
        url(path("/metrics"), handlers.PrivateMetrics),
        url(path("/api/queues/length"), handlers.QueueLengths),
        url(path("/api/task/revoke/(.+)"), controls.Cancel, name="cancel"),
        url(path("/api/task/(?:apply|async-apply|send-task)/.+"), handlers.NoNewTasks),
    ]


def run_flower(settings: Settings, on_ready: Callable[[], None]) -> None:
    ours = settings.flower
    assert ours.password, "Flower never runs without a login"
    logging.basicConfig(format="%(asctime)s %(levelname)s flower: %(message)s")
    for chatty in ("tornado.access", "flower.inspector"):  # The second warns when no worker is up yet.
        logging.getLogger(chatty).setLevel(logging.ERROR)
    options.address, options.port, options.url_prefix = ours.address, ours.port, ours.path("").lstrip("/")
    options.basic_auth = [f"{ours.user}:{ours.password.get_secret_value()}"]
    options.purge_offline_workers = _FORGET_WORKERS_AFTER
    options.enable_events = False  # Ours are always on, and other applications' are not ours to switch.
    options.tasks_columns = "name,state,kwargs,result,uuid,received,runtime,worker"
    options.format_task = for_display
    ledger = Ledger(settings)
    flower = Flower(
        capp=make_app(settings, [key("queue", category) for category in settings.categories]),
        options=options,
        **tornado_settings
        | {
            "cookie_secret": secrets.token_hex(),
            "login_url": ours.path("/login"),
            "static_url_prefix": ours.path("/static/"),
            "template_loader": AmendingLoader(tornado_settings["template_path"]),
            "ledger": ledger,
            "operator": f"flower:{ours.user}",
            "show_commands": ours.show_commands,
            "overviews": Overviews(ledger, settings),
        },
    )
    flower.capp.conf.broker_pool_limit = 0  # A kept connection would fail its next command after an outage.
    flower.add_handlers(".*", _routes(ours.path))
    flower.add_transform(_Headers)
    flower.events.state = TaskState(
        max_tasks_in_memory=options.max_tasks, max_workers_in_memory=options.max_workers
    )
    flower.io_loop.add_callback(keep_in_step, flower.events.state, ledger)
    try:
        flower.start_http_server()
    except OSError as error:
        raise SettingsError(
            f"Flower cannot listen on port {options.port} ({error.strerror}): choose another port"
        ) from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    on_ready()
    with suppress(KeyboardInterrupt):
        flower.start()
