"""What should become of a call, in plain Python."""

from dataclasses import dataclass

from tests.ledger.scripted import MAX_QUEUE


@dataclass
class ModelCall:
    id: str
    soft_at: float
    start_by: float
    status: str = "queued"
    idempotent: bool = False
    kills_at_soft: bool = False
    is_job: bool = False
    token: str | None = None
    worker: str | None = None
    stopping_as: str | None = None
    claims: int = 0
    acknowledged: bool = False
    result: str | None = None

    @property
    def run(self):
        return self.id.partition("-")[2]

    @property
    def final(self):
        return self.status not in ("queued", "running")

    def end(self, status):
        self.status, self.token, self.stopping_as = status, None, None

    def claim(self, token, worker, now):
        """Whether the token may run it."""
        if self.status == "queued":
            self.wait_until(now, slack=0)
        if self.status == "queued":
            self.status, self.token, self.worker = "running", token, worker
            self.claims += 1
        return self.token == token

    def wait_until(self, now, slack):
        if now >= self.start_by:
            self.end("timed_out")
        elif now >= self.soft_at + slack:
            self.reach_soft_limit()

    def reach_soft_limit(self, force=False):
        if self.final or self.is_job:
            return
        if self.kills_at_soft:
            self.stop("timed_out", force)
        else:
            self.is_job = True

    def stop(self, status, force=False):
        if not self.final:
            self.stopping_as = self.stopping_as or status
            if force or self.status == "queued":
                self.end(self.stopping_as)

    def lose_attempt(self, now):
        if self.idempotent and self.claims == 1 and not self.is_job and not self.stopping_as:
            self.status, self.token, self.result, self.start_by = "queued", None, None, now + MAX_QUEUE
        else:
            self.end(self.stopping_as or "lost")

    def acknowledge(self):
        self.acknowledged = self.final
