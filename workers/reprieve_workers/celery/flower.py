"""Flower, pointed at our queues and behind a login."""

import logging
import secrets
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from flower.api.tasks import GetQueueLengths
from flower.app import Flower
from flower.options import options
from flower.urls import settings as tornado_settings
from flower.views import BaseHandler
from flower.views.broker import BrokerView

from reprieve_scheduler.dispatch.fleet import read_fleet
from reprieve_scheduler.dispatch.offers import read_catalog
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.celery.app import make_app

_FORGET_WORKERS_AFTER = 300


class _Queues:
    """Stands in for Flower's own reader of the broker, which cannot find a primary or see a pinned call."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._ledger = settings, Ledger(settings)

    async def queues(self, _names: object) -> list[dict[str, object]]:
        """Every category, since one with no worker is the one most worth seeing."""
        fleet = await read_fleet(self._ledger, await read_catalog(self._ledger, self._settings.rules()))
        return [{"name": key("queue", each.name), "messages": each.depth} for each in fleet.categories]


class _EveryQueue(BaseHandler):  # type: ignore[misc]
    def get_broker(self) -> object:
        return self.settings["queues"]


class _BrokerPage(_EveryQueue, BrokerView):  # type: ignore[misc]
    pass


class _QueueLengths(_EveryQueue, GetQueueLengths):  # type: ignore[misc]
    pass


def run_flower(settings: Settings, on_ready: Callable[[], None]) -> None:
    assert settings.flower.password, "Flower never runs without a login"
    logging.basicConfig(format="%(asctime)s %(levelname)s flower: %(message)s")
    for chatty in ("tornado.access", "flower.inspector"):  # The second warns when no worker is up yet.
        logging.getLogger(chatty).setLevel(logging.ERROR)
    options.address, options.port = settings.flower.address, settings.flower.port
    options.basic_auth = [f"{settings.flower.user}:{settings.flower.password.get_secret_value()}"]
    options.purge_offline_workers = _FORGET_WORKERS_AFTER
    options.enable_events = False  # Ours are always on, and other applications' are not ours to switch.
    queues = [key("queue", category) for category in settings.categories]
    flower = Flower(
        capp=make_app(settings, queues),
        options=options,
        **tornado_settings | {"cookie_secret": secrets.token_hex(), "queues": _Queues(settings)},
    )
    flower.add_handlers(".*", [("/broker", _BrokerPage), ("/api/queues/length", _QueueLengths)])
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
