"""Shares worker threads, and the interpreter, between bursts."""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from anabranch import gil
from anabranch.native.team import Team
from anabranch.runtime.pause import Pause
from anabranch.runtime.queues import FairQueue
from anabranch.runtime.threads import defer_to_wakers, start_daemon

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

#: A job that has used this many time slices stops going ahead of other long ones.
_SHORT_SLICES = 3
_QUICK_BURST = 0.00004
_WATCH_EVERY = 0.004
#: After this long with every worker stuck, they may be waiting for a lock that a queued run holds.
_LONGEST_STANDSTILL = 0.5
_MOST_COMPILES = 16
_MOST_KEPT_THREADS = 64


class Job:
    """A stream's time on the workers, from `submit` until it needs its own task again."""

    __slots__ = (
        "began", "cursor", "overdrawn", "scheduler", "slices", "small_kernels", "wake", "worker"
    )  # fmt: skip

    def __init__(self, scheduler: "Scheduler", cursor: "Cursor", wake: Callable[[], None]) -> None:
        self.scheduler = scheduler
        self.cursor = cursor
        self.wake = wake
        self.began = 0.0
        self.slices = 0
        #: In this slice it was seen to hold the GIL nearly all the time.
        self.small_kernels = False
        #: It came back from a compile to find its place taken.
        self.overdrawn = False
        #: The thread that it is on, or that it keeps while it waits.
        self.worker: _Worker | None = None


class _Worker:
    def __init__(self, work: Callable[["_Worker"], None]) -> None:
        self.job: Job | None = None
        self.aside = False
        self.signal = threading.Lock()
        self.signal.acquire()
        self.thread = start_daemon("anabranch worker", partial(work, self))


class Scheduler:
    """At most `workers` bursts run at once, and one more if it only has to stop.

    Two threads of small NumPy calls get half as much done as one, and starve an event loop. So
    such bursts need the *turn*, and wait for it in a line of their own, without a worker.
    """

    def __init__(self, workers: int, time_slice: float, team: Team) -> None:
        self.workers = workers
        self.time_slice = time_slice
        self.bursts = 0
        self.last_was_quick = False
        self._team = team
        self._lock = threading.Lock()
        self._closed = False
        self.running: set[Job] = set()
        self.threads: set[threading.Thread] = set()
        self._idle: list[_Worker] = []
        self._ready: FairQueue[Job] = FairQueue()
        self._stopping: deque[Job] = deque()
        self._line: FairQueue[Job] = FairQueue()
        self._turn: Job | None = None
        self._turn_used = False
        #: Workers that stepped aside, by what they compile, and first calls that wait for them.
        self._compiles: Counter[object] = Counter()
        self._held: FairQueue[Job] = FairQueue()
        self._watcher: threading.Thread | None = None
        self._watching = False
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()

    @property
    def queued(self) -> int:
        return len(self._ready) + len(self._line) + len(self._stopping) + len(self._held)

    @property
    def is_crowded(self) -> bool:
        return len(self.running) > 1 or bool(self._ready.waiting or self._line.waiting)

    def submit(self, cursor: "Cursor", wake: Callable[[], None]) -> None:
        """Run bursts on a worker, leave their outcome in `cursor.pause`, and call `wake`."""
        job = cursor.job = Job(self, cursor, wake)
        with self._lock:
            if len(self.running) < self.workers and not self._compiles:
                self._start(job)
                self._count_busy()
            else:
                self._enqueue(job)
                self._fill()
                self._nudge_overdue()

    def hurry(self, job: Job) -> None:
        """A job that was told to stop should not have to queue in order to do so."""
        with self._lock:
            if self._ready.remove(job) or self._line.remove(job) or self._held.remove(job):
                self._stopping.append(job)
                self._fill()

    def is_due(self, job: Job) -> bool:
        """Whether a running job should make way."""
        if job.overdrawn:
            return True
        wanted = self._ready.waiting or self._stopping or (self._turn is job and self._line.waiting)
        return bool(wanted) and perf_counter() - job.began > self.time_slice

    def claim_turn(self, job: Job) -> bool:
        """A job has just run small kernels: whether it may go on."""
        job.small_kernels = True
        if self._turn is not job:
            if not job.slices and perf_counter() - job.began < self.time_slice:
                return True
            with self._lock:
                if self._turn is not None:
                    return False
                self._turn = job
        self._turn_used = True
        return True

    @property
    def may_keep_thread(self) -> bool:
        return len(self.threads) < self.workers + _MOST_KEPT_THREADS

    def sit_out(self, job: Job) -> None:
        """Make way without leaving this thread, and block it until the job's next slice."""
        assert job.worker is not None
        with self._lock:
            self._vacate(job)
            job.slices += 1
            self._enqueue(job)
            self._fill()
        job.worker.signal.acquire()

    def close(self) -> None:
        """Have each thread end once it is idle. Takes no lock, so a finaliser may call it."""
        self._closed = True
        self._alarm.put(None)
        while True:
            try:
                self._idle.pop().signal.release()
            except IndexError:
                return

    def join(self) -> None:
        with self._lock:
            self.close()
            threads = [*self.threads, *filter(None, [self._watcher])]
        if threading.current_thread() not in threads:
            for thread in threads:
                thread.join()

    def _enqueue(self, job: Job) -> None:
        if job.cursor.stopping:
            self._stopping.append(job)
        else:
            _push(self._line if job.small_kernels else self._ready, job)

    def _fill(self) -> None:
        """Start what can be started."""
        if self._turn is None and self._line.waiting:
            self._turn, self._turn_used = self._line.pop(), True
            _push(self._ready, self._turn)
        while self._stopping and len(self.running) <= self.workers:
            self._start(self._stopping.popleft())
        while self._ready.waiting and len(self.running) < self.workers:
            job = self._ready.pop()
            cursor = job.cursor
            if self._compiles and cursor.frame is None and self._compiles[cursor.run.family] > 1:
                _push(self._held, job)
            elif not self._start(job):
                break
        self._count_busy()
        if (self._ready.waiting or self._line.waiting) and not self._watching:
            with suppress(RuntimeError):
                self._watcher = self._watcher or start_daemon("anabranch watcher", self._watch)
                self._watching = True
                self._alarm.put(None)

    def _start(self, job: Job) -> bool:
        """If no thread is to be had, the job waits for one of those that there are."""
        job.worker = job.worker or (self._idle.pop() if self._idle else self._new_worker())
        if job.worker is None:
            _push(self._ready, job)
            return False
        self.running.add(job)
        self.bursts += 1
        job.began, job.small_kernels, job.overdrawn = perf_counter(), False, False
        job.worker.job = job
        job.worker.signal.release()
        return True

    def _new_worker(self) -> _Worker | None:
        alive = {thread for thread in self.threads if thread.is_alive()}
        try:
            worker = _Worker(self._work)
        except RuntimeError:
            if alive:
                return None
            raise
        self.threads = alive | {worker.thread}
        return worker

    def _vacate(self, job: Job) -> None:
        self.running.discard(job)
        if self._turn is job:
            self._turn = None

    def _count_busy(self) -> None:
        busy = len(self.running)
        self._team.set_spare(max(self.workers - (busy or 1), 0))
        if busy or self._compiles:
            gil.serving.add(self)
        else:
            gil.serving.discard(self)

    def _work(self, worker: _Worker) -> None:
        defer_to_wakers()
        gil.this_thread.step_aside = partial(self._step_aside, worker, compiles=True)
        gil.this_thread.stand_by = partial(self._step_aside, worker, compiles=False)
        while worker.signal.acquire() and (job := worker.job):
            began = perf_counter()
            job.cursor.proceed()
            self.last_was_quick = perf_counter() - began < _QUICK_BURST
            yielded = job.cursor.pause is Pause.YIELDED
            with self._lock:
                self._vacate(job)
                worker.job = job.worker = None
                self._idle.append(worker)
                if yielded:
                    job.slices += 1
                    self._enqueue(job)
                else:
                    job.cursor.job = None
                self._fill()
                # One spare thread is kept for the extra burst that a cancel or a compile lets in.
                while self._idle and (self._closed or len(self._idle) > self.workers + 1):
                    self._idle.pop(0).signal.release()
            if not yielded:
                job.wake()
            del job

    @contextmanager
    def _step_aside(self, worker: _Worker, compiles: bool) -> Iterator[None]:
        job = worker.job
        if job is None or worker.aside or (compiles and self._compiles.total() >= _MOST_COMPILES):
            yield
            return
        mine = Counter([job.cursor.run.family] if compiles else [])
        with self._lock:
            worker.aside = True
            self._compiles += mine
            self._vacate(job)
            self._fill()
        try:
            yield
        finally:
            # This thread may hold a lock that the others want, so it makes way at its next tick.
            with self._lock:
                worker.aside = False
                self._compiles -= mine
                job.began, job.overdrawn = perf_counter(), len(self.running) >= self.workers
                self.running.add(job)
                while self._held.waiting:
                    _push(self._ready, self._held.pop())
                self._fill()
            if job.overdrawn:
                job.cursor.nudge()

    def _watch(self) -> None:
        """While jobs queue, see to it that no running burst keeps them there by being slow."""
        seen, since = self.bursts, perf_counter()
        while True:
            if not self._watching:
                self._alarm.get()
            time.sleep(_WATCH_EVERY)
            with self._lock:
                if not self.queued:
                    self._watching = False
                    if self._closed:
                        self._watcher = None
                        return
                if self.bursts != seen or not self.queued:
                    seen, since = self.bursts, perf_counter()
                self._prod(standstill=perf_counter() - since > _LONGEST_STANDSTILL)

    def _nudge_overdue(self) -> None:
        # Native code, and a loop whose trips have turned slow, would not look up for a long time.
        for job in self.running:
            if self.is_due(job):
                job.cursor.nudge()

    def _prod(self, standstill: bool) -> None:
        self._nudge_overdue()
        if not self._turn_used and self._turn in self.running:
            self._turn = None
        self._turn_used = False
        if standstill:
            if self._stopping:
                self._start(self._stopping.popleft())
            elif begun := next((job for job in self._ready if job.cursor.frame), None):
                self._ready.remove(begun)
                self._start(begun)
        self._fill()


def _push(line: FairQueue[Job], job: Job) -> None:
    line.push(job, job.cursor.run.priority, long=job.slices >= _SHORT_SLICES)
