"""The public Runtime: workers, a buffer pool and the runs under way."""

import atexit
import os
import threading
import time
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from anabranch.cpus import usable_cpus
from anabranch.errors import Error, check_integer
from anabranch.native.team import Team
from anabranch.runtime.admission import Admission
from anabranch.runtime.buffers import BufferPool
from anabranch.runtime.callers import current_caller, in_thread
from anabranch.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

#: How long the interpreter's exit waits for bursts to stop.
_EXIT_WAIT = 0.1


@dataclass(frozen=True)
class Statistics:
    """A runtime at one moment. The counts of ended runs and of bursts are since it was made."""

    workers: int
    busy_workers: int
    #: Worker threads alive: more than `workers` while some compile or keep a paused run's stack.
    threads: int
    #: Streams that are ready and wait for a worker.
    queued: int
    running: int
    #: Runs that `max_runs` holds back.
    waiting: int
    completed: int
    failed: int
    cancelled: int
    bursts: int
    pooled_bytes: int
    buffers_reused: int


class Runtime:
    """Worker threads for runs, chosen with `fn.options(runtime=...)`. Threads start on demand.

    Args:
        workers: how many bursts run at once; by default the CPUs that the process may use.
        time_slice: seconds after which a burst makes way, if another is waiting.
        max_runs: further runs wait, cancellably, until one of these has ended.
        pool_bytes: the most memory that is kept in idle buffers.
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        time_slice: float = 0.002,
        max_runs: int | None = None,
        pool_bytes: int = 256 << 20,
    ) -> None:
        self.workers = usable_cpus() if workers is None else workers
        check_integer("workers", self.workers, 1)
        check_integer("max_runs", 1 if max_runs is None else max_runs, 1)
        check_integer("pool_bytes", pool_bytes, 0)
        if not isinstance(time_slice, int | float):
            raise TypeError(f"time_slice must be a number of seconds, not {time_slice!r}")
        if not time_slice > 0:
            raise ValueError(f"time_slice must be more than 0 seconds, not {time_slice!r}")
        self.time_slice = time_slice
        self.max_runs = max_runs
        self.pool_bytes = pool_bytes
        self.closed = False
        self._name = os.urandom(16)
        self._set_up()
        _runtimes[self._name] = self

    def _set_up(self) -> None:
        self.pool = BufferPool(self.pool_bytes)
        self.team = Team(self.workers - 1)
        self.scheduler = Scheduler(self.workers, self.time_slice, self.team)
        self.admission = Admission(self.max_runs) if self.max_runs else None
        #: The main cursor of each run under way.
        self.active: set[Cursor] = set()
        self._ended = {"completed": 0, "failed": 0, "cancelled": 0}
        self._lock = threading.Lock()
        self._when_dropped = weakref.finalize(self, _end_threads, self.scheduler, self.team)
        self._when_dropped.atexit = False

    def record_end(self, cursor: "Cursor", outcome: str) -> None:
        with self._lock:
            self.active.discard(cursor)
            self._ended[outcome] += 1

    def statistics(self) -> Statistics:
        """What the runtime is doing and has done. Any thread may ask."""
        return Statistics(
            workers=self.workers,
            busy_workers=len(self.scheduler.running),
            threads=sum(thread.is_alive() for thread in self.scheduler.threads),
            queued=self.scheduler.queued,
            running=len(self.active),
            waiting=len(self.admission.queue) if self.admission else 0,
            bursts=self.scheduler.bursts,
            pooled_bytes=self.pool.size,
            buffers_reused=self.pool.reused,
            **self._ended,
        )

    def close(self) -> None:
        """Refuse new runs, fail those under way with `Error`, and wait for the threads to end.

        Their `finally` blocks run, and a kernel under way finishes. Closing twice is harmless.
        """
        self.closed = True
        if self.admission:
            self.admission.close()
        self._halt_runs(Closed)
        self.scheduler.join()
        self._when_dropped()
        self.pool.capacity = 0
        self.pool.clear()

    async def aclose(self) -> None:
        """`close` without blocking the event loop. A cancel is raised once it has closed."""
        await in_thread(current_caller(), self.close)

    def _halt_runs(self, reason: type[BaseException]) -> None:
        for cursor in self.active.copy():
            cursor.run.halt(cursor, reason())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _settings(self) -> dict[str, Any]:
        names = ("workers", "time_slice", "max_runs", "pool_bytes")
        return {name: getattr(self, name) for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        return _runtime_named, (self._name, self._settings())

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._settings().items())
        return f"Runtime({settings})"


class Closed(BaseException):
    """Unwinds a run whose runtime was closed, past any `except Exception`."""


def closed_error() -> Error:
    return Error(
        "the Runtime was closed before this run could finish.\n"
        "  Close it after its last run, or choose another with .options(runtime=...)."
    )


def _end_threads(scheduler: Scheduler, team: Team) -> None:
    scheduler.close()
    team.close()


_runtimes: weakref.WeakValueDictionary[bytes, Runtime] = weakref.WeakValueDictionary()
#: The default runtime, and those that arrived in pickles.
_kept: dict[bytes | None, Runtime] = {}


def default_runtime() -> Runtime:
    """The runtime of every function that was given no other."""
    runtime = _kept.get(None)
    if runtime is not None and runtime.closed:
        _kept.pop(None, None)
        runtime = None
    return runtime or _kept.setdefault(None, Runtime())


def _runtime_named(name: bytes, settings: dict[str, Any]) -> Runtime:
    """Every copy of a runtime that reaches another process is one runtime there."""
    return _runtimes.get(name) or _kept.get(name) or _kept.setdefault(name, Runtime(**settings))


def _after_fork() -> None:
    # The threads are gone, and may have held any of the locks.
    for runtime in list(_runtimes.values()):
        runtime._when_dropped.detach()
        runtime._set_up()


@atexit.register
def _before_exit() -> None:
    # A daemon thread in native code would go on using memory that the interpreter is freeing.
    runtimes = list(_runtimes.values())
    for runtime in runtimes:
        runtime._halt_runs(SystemExit)
    deadline = time.monotonic() + _EXIT_WAIT
    while any(runtime.scheduler.running for runtime in runtimes) and time.monotonic() < deadline:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
