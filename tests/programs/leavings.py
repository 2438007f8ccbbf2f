from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store


def stored(run, **settings):
    return Store(Settings(**settings)).entries(f"transfers/{run.id}")
