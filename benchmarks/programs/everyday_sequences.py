"""Filters and dynamic programs."""

from dataclasses import dataclass

import numpy as np


@dataclass
class LinearModel:
    transition: np.ndarray
    observation: np.ndarray
    process_noise: np.ndarray
    sensor_noise: np.ndarray

    def predict(self, x, p):
        f = self.transition
        return f @ x, f @ p @ f.T + self.process_noise


def kalman(model, measurements):
    """Track a target through readings with gaps."""
    h = model.observation
    n = model.transition.shape[0]
    x, p = np.zeros(n), 10.0 * np.eye(n)
    track = []
    for z in measurements:
        x, p = model.predict(x, p)
        if not np.isnan(z).any():
            s = h @ p @ h.T + model.sensor_noise
            gain = p @ h.T @ np.linalg.inv(s)
            x = x + gain @ (z - h @ x)
            p = (np.eye(n) - gain @ h) @ p
        track.append(x)
    return np.array(track), p


def iir_cascade(sections, signal):
    """Second-order sections in transposed direct form II."""
    out = np.empty_like(signal)
    delays = np.zeros((len(sections), 2))
    for n, sample in enumerate(signal):
        for s in range(len(sections)):
            b0, b1, b2, _, a1, a2 = sections[s]
            y = b0 * sample + delays[s, 0]
            delays[s, 0] = b1 * sample - a1 * y + delays[s, 1]
            delays[s, 1] = b2 * sample - a2 * y
            sample = y
        out[n] = sample
    return out


def lms(reference, desired, taps=32, mu=0.5):
    """Identify an echo path by normalised least mean squares."""
    w = np.zeros(taps)
    errors = np.zeros(len(desired))
    for n in range(taps, len(reference)):
        window = reference[n - taps + 1 : n + 1][::-1]
        errors[n] = desired[n] - np.dot(w, window)
        w += mu * errors[n] * window / (1e-6 + np.dot(window, window))
    return w, errors


def particle_filter(observations, count, seed):
    """A bootstrap filter with systematic resampling."""
    rng = np.random.default_rng(seed)
    particles = rng.normal(0.0, 1.0, count)
    weights = np.ones(count) / count
    estimates = np.zeros(len(observations))
    for t, y in enumerate(observations):
        particles = 0.8 * particles + np.cos(0.3 * t) + rng.normal(0.0, 0.5, count)
        weights *= np.exp(-0.5 * (y - particles) ** 2) + 1e-300
        weights /= weights.sum()
        estimates[t] = np.sum(weights * particles)
        if 1.0 / np.sum(weights**2) < count / 2:
            positions = (rng.random() + np.arange(count)) / count
            chosen = np.searchsorted(np.cumsum(weights), positions)
            particles = particles[np.minimum(chosen, count - 1)]
            weights.fill(1.0 / count)
    return estimates


def edit_distance(a, b):
    """Levenshtein distance between two encoded sequences."""
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return int(table[-1, -1])


def viterbi(start, transition, emission, observed):
    """The most likely path through a hidden Markov model."""
    log_a, log_b = np.log(transition), np.log(emission)
    score = np.log(start) + log_b[:, observed[0]]
    back = np.zeros((len(observed), len(start)), dtype=np.int32)
    for t in range(1, len(observed)):
        candidates = score[:, np.newaxis] + log_a
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_b[:, observed[t]]
    path = [int(score.argmax())]
    for t in reversed(range(1, len(observed))):
        path.append(int(back[t, path[-1]]))
    path.reverse()
    # Paths can tie to the last bit, so the path is reported by its length and likelihood.
    return len(path), score.max(), log_b[path, observed].sum() + log_a[path[:-1], path[1:]].sum()


def time_warp(x, y, band):
    """Dynamic time warping of two multichannel series within a band."""
    n, m = len(x), len(y)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - band), min(m, i + band) + 1):
            distance = np.linalg.norm(x[i - 1] - y[j - 1])
            cost[i, j] = distance + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[n, m]


def knapsack(weights, values, capacity):
    """The best load, and the items in it."""
    best = np.zeros((len(weights) + 1, capacity + 1), dtype=np.int64)
    for i, (weight, value) in enumerate(zip(weights, values), start=1):
        for room in range(capacity + 1):
            best[i][room] = best[i - 1][room]
            if weight <= room:
                best[i][room] = max(best[i][room], best[i - 1][room - weight] + value)
    chosen, room = [], capacity
    for i in range(len(weights), 0, -1):
        if best[i, room] != best[i - 1, room]:
            chosen.append(i - 1)
            room -= weights[i - 1]
    return best[-1, -1], sorted(chosen)


def _target(rng, scale):
    steps = int(1500 * scale) + 2
    transition = np.eye(4) + 0.1 * np.eye(4, k=2)
    model = LinearModel(transition, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2))
    readings = np.cumsum(rng.normal(0.1, 0.1, (steps, 2)), axis=0) + rng.normal(size=(steps, 2))
    readings[rng.random(steps) < 0.05] = np.nan
    return model, readings


def _biquads(rng, scale):
    poles = zip(rng.uniform(0.5, 0.9, 4), rng.uniform(0.2, 1.0, 4))
    sections = np.array([[0.1, 0.2, 0.1, 1, -2 * r * np.cos(w), r * r] for r, w in poles])
    return sections, rng.standard_normal(int(5000 * scale))


def _echo(rng, scale):
    reference = rng.standard_normal(int(10_000 * scale) + 32)
    echo = np.convolve(reference, rng.standard_normal(32) * 0.8 ** np.arange(32))
    return reference, echo[: len(reference)] + rng.normal(0, 0.01, len(reference))


def _noisy_wave(rng, scale):
    t = np.arange(int(600 * scale) + 1)
    return 2 * np.sin(0.3 * t + 0.6) + rng.standard_normal(len(t)), 1000, int(rng.integers(1000))


def _strands(rng, scale):
    n = int(220 * scale**0.5)
    return rng.integers(4, size=n, dtype=np.uint8), rng.integers(4, size=n + 9, dtype=np.uint8)


def _markov_model(rng, scale):
    return (
        rng.dirichlet(np.ones(12)),
        rng.dirichlet(np.ones(12), 12),
        rng.dirichlet(np.ones(20), 12),
        rng.integers(20, size=int(5000 * scale) + 2),
    )


def _gestures(rng, scale):
    n = int(400 * scale) + 1
    return rng.normal(size=(n, 3)).cumsum(axis=0), rng.normal(size=(n + 5, 3)).cumsum(axis=0), 20


def _items(rng, scale):
    n = int(60 * scale) + 1
    return rng.integers(5, 60, n), rng.integers(1, 100, n), 600


FILTERS = {
    "kalman": (kalman, _target),
    "iir_cascade": (iir_cascade, _biquads),
    "lms": (lms, _echo),
    "particle_filter": (particle_filter, _noisy_wave),
}
DYNAMIC_PROGRAMS = {
    "edit_distance": (edit_distance, _strands),
    "viterbi": (viterbi, _markov_model),
    "time_warp": (time_warp, _gestures),
    "knapsack": (knapsack, _items),
}
