"""Simulations."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Bodies:
    position: np.ndarray
    velocity: np.ndarray
    mass: np.ndarray

    def acceleration(self, softening):
        offset = self.position[np.newaxis, :, :] - self.position[:, np.newaxis, :]
        inverse_cube = (np.sum(offset**2, axis=-1) + softening**2) ** -1.5
        np.fill_diagonal(inverse_cube, 0.0)
        return np.einsum("ij,ijk->ik", inverse_cube * self.mass, offset)


def n_body(position, velocity, mass, dt, steps):
    """Leapfrog integration of a star cluster."""
    bodies = Bodies(position.copy(), velocity.copy(), mass)
    a = bodies.acceleration(0.3)
    for _ in range(steps):
        bodies.velocity += 0.5 * dt * a
        bodies.position += dt * bodies.velocity
        a = bodies.acceleration(0.3)
        bodies.velocity += 0.5 * dt * a
    return bodies.position, 0.5 * np.sum(mass[:, None] * bodies.velocity**2)


def ising(n, beta, sweeps, seed):
    """Metropolis sampling of a periodic lattice of spins."""
    rng = np.random.default_rng(seed)
    spins = rng.choice([-1, 1], size=(n, n))
    magnetisation = []
    for _ in range(sweeps):
        for i in range(n):
            for j in range(n):
                around = (
                    spins[(i + 1) % n, j]
                    + spins[i - 1, j]
                    + spins[i, (j + 1) % n]
                    + spins[i, j - 1]
                )
                change = 2 * spins[i, j] * around
                if change <= 0 or rng.random() < math.exp(-beta * change):
                    spins[i, j] *= -1
        magnetisation.append(spins.mean())
    return spins, np.array(magnetisation)


def predator_prey(t, state, growth, predation, death):
    prey, predators = state
    meetings = predation * prey * predators
    return np.array([growth * prey - meetings, 0.5 * meetings - death * predators])


def runge_kutta(f, y0, times, args=()):
    """The classical fourth-order method, for any right-hand side."""
    ys = np.zeros((len(times), len(y0)))
    ys[0] = y0
    for i in range(len(times) - 1):
        t, h, y = times[i], times[i + 1] - times[i], ys[i]
        k1 = f(t, y, *args)
        k2 = f(t + h / 2, y + h / 2 * k1, *args)
        k3 = f(t + h / 2, y + h / 2 * k2, *args)
        k4 = f(t + h, y + h * k3, *args)
        ys[i + 1] = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return ys


def wave_equation(speed, steps, dt=0.4):
    """A membrane driven at its centre, recorded along one row."""
    ny, nx = speed.shape
    before, now, after = (np.zeros((ny, nx)) for _ in range(3))
    courant = (speed[1:-1, 1:-1] * dt) ** 2
    recording = np.zeros((steps, nx))
    for step in range(steps):
        centre = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * centre
        after[1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1] + courant * laplacian
        after[ny // 2, nx // 2] += np.sin(0.2 * step) * np.exp(-step / 50)
        after[0, :] = after[1, :]
        before, now, after = now, after, before
        recording[step] = now[ny // 3]
    return recording


def game_of_life(board, generations):
    """Conway's rules on a torus."""
    population = []
    for _ in range(generations):
        neighbours = sum(
            np.roll(np.roll(board, i, axis=0), j, axis=1)
            for i in (-1, 0, 1)
            for j in (-1, 0, 1)
            if (i, j) != (0, 0)
        )
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
        population.append(int(board.sum()))
        if population[-1] == 0:
            break
    return board, population


def gillespie(counts, rates, t_end, seed):
    """Exact stochastic kinetics of a gene, its messenger and its protein."""
    rng = np.random.default_rng(seed)
    changes = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    state, t = counts.copy(), 0.0
    times, states = [t], [state.copy()]
    while t < t_end:
        messenger, protein = state
        propensity = np.array(
            [
                rates["transcribe"],
                rates["decay"] * messenger,
                rates["translate"] * messenger,
                rates["degrade"] * protein,
            ]
        )
        total = propensity.sum()
        t += rng.exponential(1 / total)
        reaction = np.searchsorted(np.cumsum(propensity), rng.random() * total)
        state += changes[reaction]
        times.append(t)
        states.append(state.copy())
    return np.array(times), np.array(states)


def newton_fractal(z, max_steps):
    """Which cube root of one each point of the plane falls to, and how soon."""
    z = z.copy()
    roots = np.exp(2j * np.pi * np.arange(3) / 3)
    steps = np.zeros(z.shape, dtype=int)
    active = np.ones(z.shape, dtype=bool)
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(max_steps):
            w = z[active]
            z[active] = w - (w**3 - 1) / (3 * w**2)
            steps[active] += 1
            active &= np.abs(z**3 - 1) > 1e-6
            if not active.any():
                break
    return np.argmin(np.abs(z[..., None] - roots), axis=-1), steps


def _cluster(rng, scale):
    n = int(80 * scale**0.5) + 2
    return rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3)), rng.random(n) / n, 0.01, 120


def _lattice(rng, scale):
    return 32, 0.42, int(30 * scale) + 1, int(rng.integers(1000))


def _populations(rng, scale):
    steps = int(3000 * scale) + 2
    return predator_prey, rng.uniform(2, 6, 2), np.arange(steps) * 0.01, (1.1, 0.4, 0.4)


def _membrane(rng, scale):
    side = int(200 * scale**0.5) + 4
    return rng.uniform(0.8, 1.2, (side, side)), 200


def _soup(rng, scale):
    side = int(256 * scale**0.5) + 3
    return (rng.random((side, side)) < 0.35).astype(np.uint8), 150


def _gene(rng, scale):
    rates = {"transcribe": 10.0, "decay": 1.0, "translate": 4.0, "degrade": 0.5}
    return np.array([10, 80]), rates, 40.0 * scale, int(rng.integers(1000))


def _complex_plane(rng, scale):
    axis = np.linspace(-1.5, 1.5, int(250 * scale**0.5) + 2)
    return axis + 1j * axis[:, None] + complex(*rng.uniform(0.001, 0.002, 2)), 30


SIMULATIONS = {
    "n_body": (n_body, _cluster),
    "ising": (ising, _lattice),
    "runge_kutta": (runge_kutta, _populations),
    "wave_equation": (wave_equation, _membrane),
    "game_of_life": (game_of_life, _soup),
    "gillespie": (gillespie, _gene),
    "newton_fractal": (newton_fractal, _complex_plane),
}
