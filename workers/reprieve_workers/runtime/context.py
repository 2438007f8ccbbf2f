"""What the supervisors of one worker share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.processes.stacks.reader import StackReader
from reprieve_workers.runtime.accountant import Accountant
from reprieve_workers.runtime.disks import Disks, name_of_host
from reprieve_workers.runtime.log_folder import LogFolder
from reprieve_workers.runtime.neighbours import Neighbours
from reprieve_workers.runtime.tasks import Tasks
from reprieve_workers.runtime.toolbox import Toolbox
from reprieve_workers.runtime.watcher import Watcher
from reprieve_workers.runtime.whereabouts import Allowance

if TYPE_CHECKING:
    from reprieve_workers.runtime.tracing import Tracing


@dataclass
class WorkerContext:
    settings: Settings
    name: str
    ledger: Ledger
    """It keeps trying however long Redis is away."""
    toolbox: Toolbox
    disks: Disks
    stacks: StackReader
    host: str = field(default_factory=name_of_host)
    tasks: Tasks = field(default_factory=Tasks)
    watcher: Watcher = field(default_factory=Watcher)
    looks: Allowance = field(default_factory=Allowance)
    tracing: "Tracing | None" = None

    def __post_init__(self) -> None:
        self.logs = LogFolder(self.settings)
        self.accountant = Accountant(self.settings, Neighbours(self.ledger, self.host, self.name))

    def revoke(self, id: str) -> None:
        self.tasks.launch(self.ledger.cancel(None, id, "it was revoked through Celery or Flower", "celery"))
