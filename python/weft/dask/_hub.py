"""The life of a worker that many comms share."""

import asyncio
import os

from .. import Worker


class Hub:
    """A worker of the running loop. It is closed when its last user has left."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.loop = asyncio.get_running_loop()
        self._users: set[object] = set()
        for other in open_hubs():
            if other.loop.is_closed():
                other.close()
        _open[self] = None

    def join(self, user: object) -> None:
        self._users.add(user)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self.close()

    def close(self) -> None:
        if self not in _open:
            return
        _open.pop(self, None)
        try:
            self.loop.run_in_executor(None, self.worker.close)  # it waits for the peers' goodbyes
        except RuntimeError:  # the loop or the interpreter is ending
            self.worker.close()


_open: dict[Hub, None] = {}  # the oldest first. A loop does not keep its workers alive
os.register_at_fork(after_in_child=_open.clear)


def open_hubs() -> list[Hub]:
    """Those of all threads."""
    return list(_open)
