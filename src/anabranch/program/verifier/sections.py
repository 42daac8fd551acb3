"""Plays one fork-join section through with vector clocks, to find deadlocks and races."""

from collections import defaultdict, deque

from anabranch.errors import ProgramError, ProvedDeadlockError
from anabranch.program import tasks
from anabranch.program.verifier.memory import Aliases, Clock, Memory
from anabranch.program.verifier.subject import Place, Subject, always_raises, clears, jump_targets

SYNCHRONISING = (tasks.StreamActive, tasks.StreamSwitch, tasks.EventRecord, tasks.EventWait)
ENDS_A_RUN = (tasks.LabelGoto, tasks.LabelSwitch, tasks.Return)
_ENDS_A_SECTION = (tasks.LabelSet, *ENDS_A_RUN)

#: An event's name, or the number of a stream for its activations. Both count, so both are queues.
Signal = str | int


class Section:
    """Starts with every side stream asleep and no event recorded, and has to end that way.

    Counting signals with one taker each make every schedule end in the same state, so trying one
    schedule is enough.
    """

    def __init__(self, subject: Subject, aliases: Aliases, start: int) -> None:
        self.subject = subject
        self.places: list[Place] = []
        self.successors: list[int] = []
        self.deadlock: ProgramError | None = None
        self.memory = Memory(subject, aliases)
        self._clocks: dict[int, Clock] = {0: {0: 0}}
        #: The next task of each stream that is awake.
        self._positions = {0: start}
        self._signals: dict[Signal, deque[Clock]] = {}
        self._last_sent: dict[Signal, tuple[int, int]] = {}
        self._blocked: dict[str, int] = {}
        self._ready: list[int] = []
        #: For each side stream, the tasks that stream 0 has not waited for, with their ticks.
        self._unjoined: dict[int, deque[tuple[int, Place]]] = defaultdict(deque)
        self._ambiguous: Place | None = None

    def run(self, with_heads: bool) -> None:
        main = self.subject.main
        if with_heads:
            for number, stream in enumerate(self.subject.function.streams):
                if number and stream.head:
                    self._send(number, 0, (0, 0))
        raises, first = False, not with_heads
        while True:
            self._run_side_streams()
            position = self._positions[0]
            if not (first or self._unjoined or self._signals or self._blocked):
                break
            if position == len(main) or isinstance(main[position], _ENDS_A_SECTION):
                if not raises:
                    self._end_early(position)
                break
            first = False
            raises |= always_raises(main[position])
            if not self._step(0):
                self.deadlock = self._describe_deadlock()
                break
        if self._ambiguous:
            why = "signals in no fixed order with another stream that does the same"
            raise self.subject.unproved(self._ambiguous, why)
        if not (raises or self.deadlock):
            self.successors = [position]

    def _run_side_streams(self) -> None:
        while self._ready:
            number = self._ready.pop()
            length = len(self.subject.function.streams[number].tasks)
            while number in self._positions or self._take(number, number):
                if self._positions.setdefault(number, 0) == length:
                    del self._positions[number]
                elif not self._step(number):
                    break

    def _step(self, number: int) -> bool:
        """Run a stream's next task, unless it has to wait."""
        subject, place = self.subject, (number, self._positions[number])
        task = subject.task(place)
        # A side stream's task is played again for each activation, with all of its operands.
        subject.spend(4 + len(task.reads) + len(task.writes) + len(clears(task)))
        if isinstance(task, tasks.StreamSwitch):
            raise subject.unproved(place, "activates a stream on a condition")
        if number and (isinstance(task, _ENDS_A_SECTION) or task.on_error):
            raise subject.unproved(place, "is a label or a jump on a side stream")
        if isinstance(task, tasks.EventWait) and not self._take(task.event, number):
            self._blocked[task.event] = number
            return False
        clock = self._clocks[number]
        clock[number] = clock.get(number, 0) + 1
        if number:
            self._unjoined[number].append((clock[number], place))
        if isinstance(task, tasks.EventRecord):
            self._send(task.event, number, place)
        elif isinstance(task, tasks.StreamActive):
            self._send(task.stream, number, place)
        else:
            self.memory.access(place, clock)
        self.places.append(place)
        self._positions[number] += 1
        return True

    def _send(self, signal: Signal, sender: int, place: Place) -> None:
        clock = self._clocks[sender]
        self.subject.spend(len(clock) // 8)
        earlier, tick = self._last_sent.get(signal, (0, 0))
        if clock.get(earlier, 0) < tick:
            self._ambiguous = place
        self._last_sent[signal] = sender, clock[sender]
        self._signals.setdefault(signal, deque()).append(dict(clock))
        if isinstance(signal, int):
            if signal not in self._positions:
                self._ready.append(signal)
        elif taker := self._blocked.pop(signal, 0):
            self._ready.append(taker)

    def _take(self, signal: Signal, taker: int) -> bool:
        if signal not in self._signals:
            return False
        sent = self._signals[signal].popleft()
        if not self._signals[signal]:
            del self._signals[signal]
        self.subject.spend(len(sent) // 8)
        clock = self._clocks.setdefault(taker, {})
        for number, tick in sent.items():
            if tick > clock.get(number, 0):
                clock[number] = tick
                if taker == 0 and number:
                    self._join(number, tick)
        return True

    def _join(self, number: int, tick: int) -> None:
        unjoined = self._unjoined[number]
        while unjoined and unjoined[0][0] <= tick:
            unjoined.popleft()
        if not unjoined:
            del self._unjoined[number]

    def _end_early(self, position: int) -> None:
        """Stream 0 has come to a label, a jump or its end with something still outstanding."""
        main = self.subject.main
        if position == len(main) or isinstance(main[position], tasks.Return):
            # Returning waits for the side streams, and so joins them.
            if self._blocked:
                self.deadlock = self._describe_deadlock()
            return
        self._look_ahead_for_races(position)
        if self._unjoined or self._blocked:
            outstanding = f"stream {min((*self._unjoined, *self._blocked.values()))} is joined"
        else:
            outstanding = f"event {next(iter(self._signals))!r} is waited for"
        raise self.subject.unproved((0, position), f"comes before {outstanding}")

    def _look_ahead_for_races(self, start: int) -> None:
        """Whatever stream 0 can reach without a wait runs beside what it has not joined."""
        subject, waiting, seen = self.subject, [start], {len(self.subject.main)}
        while waiting:
            if (position := waiting.pop()) in seen:
                continue
            seen.add(position)
            task = subject.main[position]
            if isinstance(task, tasks.EventWait | tasks.Return) or always_raises(task):
                continue
            self.memory.access((0, position), self._clocks[0])
            if isinstance(task, ENDS_A_RUN):
                waiting += (subject.labels[label] for label in jump_targets(task))
            else:
                waiting.append(position + 1)

    def _describe_deadlock(self) -> ProgramError:
        waits = [
            f"{self.subject.name((number, self._positions[number]))} waits for event {event!r}"
            for event, number in sorted(self._blocked.items(), key=lambda item: item[1])
        ]
        return self.subject.error(
            f"deadlock: {'; '.join(waits)}",
            "Record each of these events, in a stream that is active, before it is waited for",
            ProvedDeadlockError,
        )
