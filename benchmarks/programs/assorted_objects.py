"""Programs with hardly an array in them, which show what the scheduler itself costs."""

import itertools
import math
from dataclasses import dataclass


@dataclass
class Body:
    x: float
    y: float
    vx: float
    vy: float
    mass: float

    def fall_towards(self, other, dt):
        dx, dy = other.x - self.x, other.y - self.y
        pull = dt * other.mass / (math.hypot(dx, dy) + 0.1) ** 3
        self.vx += pull * dx
        self.vy += pull * dy


def bodies(rows, steps):
    system = [Body(*row) for row in rows]
    for _ in range(steps):
        for body, other in itertools.permutations(system, 2):
            body.fall_towards(other, 0.01)
        for body in system:
            body.x += 0.01 * body.vx
            body.y += 0.01 * body.vy
    return [body.x for body in system]


def merge_sort(items):
    if len(items) < 2:
        return items
    left, right = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :])
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]


def topological_order(needs):
    order, seen = [], set()

    def visit(node):
        seen.add(node)
        for other in needs[node]:
            if other not in seen:
                visit(other)
        order.append(node)

    for node in needs:
        if node not in seen:
            visit(node)
    return order


def _needs(rng, scale):
    nodes = range(int(20_000 * scale), -1, -1)
    return ({node: rng.integers(0, node + 1, 3).tolist() for node in nodes},)


OBJECTS = {
    "bodies": (bodies, lambda rng, s: (rng.random((12, 5)).tolist(), int(400 * s))),
    "merge_sort": (merge_sort, lambda rng, s: (rng.integers(0, 9999, int(12_000 * s)).tolist(),)),
    "topological_order": (topological_order, _needs),
}
