"""A model version's running totals. Plain numbers, because they change on every request."""

from dataclasses import dataclass

from kserve_v2.protocol.messages import InferResponse


@dataclass(slots=True)
class Stats:
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    rows: int = 0
    executions: int = 0
    queue_seconds: float = 0.0
    compute_seconds: float = 0.0

    def count_success(self, rows: int, response: InferResponse) -> None:
        self.succeeded += 1
        self.rows += rows
        self.queue_seconds += response.queue_seconds
        self.compute_seconds += response.compute_seconds
