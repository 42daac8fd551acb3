"""Graph algorithms."""

import heapq
from collections import deque

import numpy as np


def dijkstra(indptr, indices, lengths, source):
    """Shortest paths in a compressed sparse row graph."""
    distance = np.full(len(indptr) - 1, np.inf)
    distance[source] = 0.0
    heap = [(0.0, source)]
    while heap:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for edge in range(indptr[u], indptr[u + 1]):
            v = indices[edge]
            candidate = d + lengths[edge]
            if candidate < distance[v]:
                distance[v] = candidate
                heapq.heappush(heap, (candidate, v))
    return distance


def maze_search(walls, start):
    """Breadth-first steps from one cell to every cell that it can reach."""
    rows, cols = walls.shape
    steps = -np.ones((rows, cols), dtype=int)
    steps[start] = 0
    queue = deque([start])
    while queue:
        r, c = queue.popleft()
        for dr, dc in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            nr, nc = r + dr, c + dc
            if 0 <= nr < rows and 0 <= nc < cols and not walls[nr, nc] and steps[nr, nc] < 0:
                steps[nr, nc] = steps[r, c] + 1
                queue.append((nr, nc))
    return steps


def pagerank(sources, targets, n, damping=0.85, tol=1e-12):
    """Power iteration over an edge list."""
    degree = np.bincount(sources, minlength=n)
    dangling = degree == 0
    rank = np.full(n, 1 / n)
    for _ in range(200):
        incoming = np.zeros(n)
        np.add.at(incoming, targets, rank[sources] / degree[sources])
        updated = (1 - damping) / n + damping * (incoming + rank[dangling].sum() / n)
        if np.abs(updated - rank).sum() < tol:
            return updated
        rank = updated
    raise RuntimeError(f"no convergence to {tol:g}")


def floyd_warshall(lengths):
    """All shortest paths, with the next hop of each."""
    n = lengths.shape[0]
    distance = lengths.copy()
    hop = np.tile(np.arange(n), (n, 1))
    for k in range(n):
        through = distance[:, k, None] + distance[None, k, :]
        shorter = through < distance
        hop = np.where(shorter, hop[:, k : k + 1], hop)
        distance[shorter] = through[shorter]
    assert (np.diag(distance) >= 0).all(), "negative cycle"
    return distance, hop


class DisjointSets:
    def __init__(self, n):
        self.parent = np.arange(n)
        self.size = np.ones(n, dtype=int)

    def find(self, x):
        while self.parent[x] != x:
            self.parent[x] = self.parent[self.parent[x]]
            x = self.parent[x]
        return x

    def union(self, a, b):
        a, b = self.find(a), self.find(b)
        if a == b:
            return False
        if self.size[a] < self.size[b]:
            a, b = b, a
        self.parent[b] = a
        self.size[a] += self.size[b]
        return True


def kruskal(edges, lengths, n):
    """A minimum spanning forest by union-find."""
    sets = DisjointSets(n)
    tree, total = [], 0.0
    for e in np.argsort(lengths):
        u, v = edges[e]
        if sets.union(u, v):
            tree.append(e)
            total += lengths[e]
            if len(tree) == n - 1:
                break
    return {"length": total, "edges": np.array(tree)}


def _roads(rng, scale):
    n = int(8000 * scale) + 2
    indptr = np.concatenate([[0], np.cumsum(rng.integers(4, 12, n))])
    return indptr, rng.integers(n, size=indptr[-1]), rng.uniform(1, 10, indptr[-1]), 0


def _maze(rng, scale):
    side = int(200 * scale**0.5) + 2
    walls = rng.random((side, side)) < 0.25
    walls[side // 2] = False
    return walls, (side // 2, side // 2)


def _links(rng, scale):
    n = int(20_000 * scale) + 2
    return rng.integers(n, size=6 * n), (n * rng.random(6 * n) ** 2).astype(int), n


def _dense_graph(rng, scale):
    n = int(220 * scale ** (1 / 3))
    lengths = np.where(rng.random((n, n)) < 0.1, rng.uniform(1, 10, (n, n)), np.inf)
    np.fill_diagonal(lengths, 0)
    return (lengths,)


def _cables(rng, scale):
    n = int(3000 * scale) + 2
    return rng.integers(n, size=(5 * n, 2)), rng.random(5 * n), n


GRAPHS = {
    "dijkstra": (dijkstra, _roads),
    "maze_search": (maze_search, _maze),
    "pagerank": (pagerank, _links),
    "floyd_warshall": (floyd_warshall, _dense_graph),
    "kruskal": (kruskal, _cables),
}
