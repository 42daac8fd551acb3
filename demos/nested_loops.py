"""A `while` inside a `for`: a million trips, counted exactly, in a trace that stays small."""

import rich
import trio

import anabranch as ab


@ab.jit
def longest_collatz(limit):
    best, longest = 1, 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > longest:
            best, longest = start, steps
    return best, longest


async def main():
    with ab.trace() as trace:
        assert await longest_collatz(12_000) == longest_collatz.__wrapped__(12_000)
    outer, inner = trace.loops()
    assert outer.trips == inner.entries == 11_999
    rich.print(trace)


if __name__ == "__main__":
    trio.run(main)
