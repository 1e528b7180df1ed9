"""Servers that start once and then take turns. Those that wait are paused, and take no CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from deployments import Deployment, serving
from options import Options
from servers import Started


class Turns(ExitStack):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._started: dict[Deployment, Started] = {}

    @contextmanager
    def take(self, deployment: Deployment) -> Iterator[Started]:
        if deployment not in self._started:
            self._started[deployment] = self.enter_context(serving(deployment, self._options))
        running = self._started[deployment]
        running.resume()
        try:
            yield running
        finally:
            running.pause()

    def forget(self, deployment: Deployment) -> None:
        """Its next turn starts it again."""
        del self._started[deployment]
