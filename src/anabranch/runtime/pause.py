"""Why a burst ended."""

import enum


class Pause(enum.Enum):
    DONE = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()
    #: Its time slice is over.
    YIELDED = enum.auto()
    #: It needs other streams to act first.
    BLOCKED = enum.auto()
    #: It is at a Host or Emit task.
    CALLER = enum.auto()
