"""The future of a save in the background."""

import concurrent.futures
import contextlib
import os
import threading

from . import _core
from ._progress import Report


class SaveFuture(concurrent.futures.Future[None]):
    """The library writes the file, and a thread waits for that. The library also prints a failure, once the
    save's handle is dropped or the process exits, unless it has been told that someone has heard of it."""

    def __init__(self, save: object, report: Report | None, reporting: contextlib.ExitStack) -> None:
        super().__init__()
        self._save = save
        self.set_running_or_notify_cancel()
        earlier = [other for other in list(_unsettled) if other._watcher.is_alive()]
        self._watcher: threading.Thread = threading.Thread(
            target=self._settle, args=(earlier, report, reporting), name="xmem.save", daemon=False
        )
        _unsettled.add(self)
        try:
            self._watcher.start()
        except RuntimeError:  # the interpreter is shutting down, or the system has no more threads
            self._settle([], report, reporting)

    def _settle(
        self, earlier: list["SaveFuture"], report: Report | None, reporting: contextlib.ExitStack
    ) -> None:
        """Futures are done in the order of their calls."""
        failure: BaseException | None = None
        try:
            with reporting:
                _core.await_save(self._save, report)
        except _core.Error as error:
            failure = error.with_traceback(None)  # through which the future would keep itself alive
        except BaseException as error:
            failure = error
        concurrent.futures.wait(earlier)
        earlier.clear()
        if failure is None:
            self.set_result(None)
        else:
            self.set_exception(failure)
        _unsettled.discard(self)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        failure = super().exception(timeout)
        _core.end_save(self._save)
        return failure

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()


_unsettled: set[SaveFuture] = set()


def _leave_to_parent() -> None:
    """Each begins afresh, without the parent's callbacks, and without a lock that a thread may have had."""
    while _unsettled:
        future = _unsettled.pop()
        concurrent.futures.Future.__init__(future)
        future.set_exception(_core.InUseError("the save has stayed with the parent of this forked process"))


os.register_at_fork(after_in_child=_leave_to_parent)
