"""More programs in assorted styles, several of which suit a compiler badly.

They have recursion, strings, complex numbers, lists of lists and SciPy. As in ``workloads.py``,
``ASSORTED[name]`` is ``(function, make_inputs)``.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from .assorted_objects import OBJECTS


def _qs(a, lo, hi):
    if lo >= hi:
        return
    pivot = a[(lo + hi) // 2]
    i, j = lo, hi
    while i <= j:
        while a[i] < pivot:
            i += 1
        while a[j] > pivot:
            j -= 1
        if i <= j:
            a[i], a[j] = a[j], a[i]
            i += 1
            j -= 1
    _qs(a, lo, j)
    _qs(a, i, hi)


def quicksort(values):
    a = values.copy()
    _qs(a, 0, len(a) - 1)
    return a


def _wiggle(x):
    return math.sin(1 / (x + 0.01)) * math.exp(-x)


def _simpson(f, a, b, fa, fm, fb, whole, eps):
    m = (a + b) / 2
    fl, fr = f((a + m) / 2), f((m + b) / 2)
    left, right = (m - a) / 6 * (fa + 4 * fl + fm), (b - m) / 6 * (fm + 4 * fr + fb)
    if abs(left + right - whole) <= 15 * eps:
        return left + right + (left + right - whole) / 15
    return _simpson(f, a, m, fa, fl, fm, left, eps / 2) + _simpson(
        f, m, b, fm, fr, fb, right, eps / 2
    )


def quadrature(a, b, eps):
    fa, fm, fb = _wiggle(a), _wiggle((a + b) / 2), _wiggle(b)
    return _simpson(_wiggle, a, b, fa, fm, fb, (b - a) / 6 * (fa + 4 * fm + fb), eps)


def recursive_fft(x):
    N = len(x)
    if N == 1:
        return x.astype(complex)
    even, odd = recursive_fft(x[::2]), recursive_fft(x[1::2])
    T = np.exp(-2j * np.pi * np.arange(N // 2) / N) * odd
    return np.concatenate([even + T, even - T])


def n_queens(n):
    cols, d1, d2 = set(), set(), set()

    def place(r):
        if r == n:
            return 1
        total = 0
        for c in range(n):
            if c in cols or r - c in d1 or r + c in d2:
                continue
            cols.add(c)
            d1.add(r - c)
            d2.add(r + c)
            total += place(r + 1)
            cols.remove(c)
            d1.remove(r - c)
            d2.remove(r + c)
        return total

    return place(0)


def lcs_lists(s, t):
    dp = [[0] * (len(t) + 1) for _ in range(len(s) + 1)]
    for i, a in enumerate(s, 1):
        for j, b in enumerate(t, 1):
            dp[i][j] = dp[i - 1][j - 1] + 1 if a == b else max(dp[i - 1][j], dp[i][j - 1])
    out, i, j = [], len(s), len(t)
    while i and j:
        if s[i - 1] == t[j - 1]:
            out.append(s[i - 1])
            i -= 1
            j -= 1
        elif dp[i - 1][j] >= dp[i][j - 1]:
            i -= 1
        else:
            j -= 1
    return "".join(reversed(out))


def bigram_entropy(text):
    follows = defaultdict(Counter)
    prev = "<s>"
    for word in text.split():
        word = word.strip(".,").lower()
        follows[prev][word] += 1
        prev = word
    h = 0.0
    for nexts in follows.values():
        n = sum(nexts.values())
        for c in nexts.values():
            h -= c * math.log2(c / n)
    return h


def julia_scalar(n, c, limit):
    img = np.zeros((n, n), dtype=np.int32)
    for row in range(n):
        for col in range(n):
            z = complex(3 * col / n - 1.5, 3 * row / n - 1.5)
            k = 0
            while abs(z) < 2 and k < limit:
                z = z * z + c
                k += 1
            img[row, col] = k
    return img


def split_step(psi, V, dt, steps):
    k = 2 * np.pi * np.fft.fftfreq(psi.size, d=0.1)
    kinetic = np.exp(-0.5j * dt * k**2)
    norms = []
    for n in range(steps):
        psi = psi * np.exp(-1j * dt * (V + np.abs(psi) ** 2))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
        if n % 20 == 0:
            norms.append(np.sum(psi.real**2 + psi.imag**2))
    return psi, np.array(norms)


def gauss_seidel(f, omega, sweeps):
    ny, nx = f.shape
    u = np.zeros((ny, nx))
    for it in range(sweeps):
        err = 0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                new = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - f[i][j])
                err = max(err, abs(new - u[i, j]))
                u[i, j] += omega * (new - u[i, j])
        if err < 1e-8:
            break
    return u, it


def _thomas(a, b, c, d):
    n = len(d)
    b, d = b.copy(), d.copy()
    for i in range(1, n):
        w = a[i - 1] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


def crank_nicolson(u, r, steps):
    off, diag = np.full(len(u) - 1, -r / 2), np.full(len(u), 1 + r)
    for _ in range(steps):
        p = np.pad(u, 1)
        u = _thomas(off, diag, off, (1 - r) * u + r / 2 * (p[2:] + p[:-2]))
    return u


def gauss_pivot(A, b):
    n = len(b)
    M = np.hstack([A, b.reshape(-1, 1)])
    for k in range(n):
        p = k + np.argmax(np.abs(M[k:, k]))
        if M[p, k] == 0:
            raise ValueError("singular matrix")
        if p != k:
            M[[k, p]] = M[[p, k]]
        for i in range(k + 1, n):
            M[i, k:] -= M[i, k] / M[k, k] * M[k, k:]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (M[i, -1] - np.dot(M[i, i + 1 : n], x[i + 1 :])) / M[i, i]
    return x


def power_deflate(A, count, iters):
    values, vectors = [], []
    for _ in range(count):
        v = np.ones(A.shape[0])
        for _ in range(iters):
            w = A.dot(v)
            v = w / np.linalg.norm(w)
        lam = v @ A @ v
        values.append(lam)
        vectors.append(v)
        A = A - lam * np.outer(v, v)
    return np.array(values), np.column_stack(vectors)


def anneal_tour(xy, steps):
    np.random.seed(3)
    n = len(xy)
    D = np.sqrt(((xy[:, None] - xy[None]) ** 2).sum(-1))
    tour = np.random.permutation(n)
    T = 1.0
    for step in range(steps):
        i = np.random.randint(1, n - 2)
        j = np.random.randint(i + 1, n - 1)
        delta = (
            D[tour[i - 1], tour[j]]
            + D[tour[i], tour[j + 1]]
            - D[tour[i - 1], tour[i]]
            - D[tour[j], tour[j + 1]]
        )
        if delta < 0 or np.random.rand() < np.exp(-delta / T):
            tour[i : j + 1] = tour[i : j + 1][::-1]
        T *= 0.9995
    return tour


def _log_post(theta, x, y):
    a, b, log_s = theta
    r = y - (a * x + b)
    return -0.5 * np.sum(r**2) * np.exp(-2 * log_s) - len(x) * log_s - 0.01 * theta @ theta


def metropolis(x, y, n):
    rng = np.random.default_rng(1)
    theta = np.zeros(3)
    lp = _log_post(theta, x, y)
    chain = np.empty((n, 3))
    accepted = 0
    for i in range(n):
        prop = theta + rng.normal(scale=0.05, size=3)
        lq = _log_post(prop, x, y)
        if np.log(rng.uniform()) < lq - lp:
            theta, lp = prop, lq
            accepted += 1
        chain[i] = theta
    return chain[n // 2 :].mean(axis=0), accepted / n


def american_put(S0, strikes, r, sigma, T, N):
    dt = T / N
    u = np.exp(sigma * np.sqrt(dt))
    d = 1 / u
    p = (np.exp(r * dt) - d) / (u - d)
    prices = {}
    for K in strikes:
        S = S0 * u ** np.arange(N, -1, -1) * d ** np.arange(N + 1)
        V = np.maximum(K - S, 0)
        for _ in range(N):
            S = S[:-1] * d
            V = np.maximum(np.exp(-r * dt) * (p * V[:-1] + (1 - p) * V[1:]), K - S)
        prices[K] = float(V[0])
    return prices


def knn(train, labels, test, k):
    pred = []
    for q in test:
        dist = np.sqrt(np.sum((train - q) ** 2, axis=1))
        pred.append(np.bincount(labels[np.argsort(dist)[:k]]).argmax())
    return np.array(pred)


def histogram_2d(xs, ys, ws, bins):
    H = np.zeros((bins, bins))
    outside = 0
    for x, y, w in zip(xs, ys, ws):
        i, j = math.floor((x + 3) / 6 * bins), int((y + 3) / 6 * bins // 1)
        if 0 <= i < bins and 0 <= j < bins:
            H[i, j] += w
        else:
            outside += 1
    return H / H.sum(), outside


def sobel_median(img):
    kx = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    h, w = img.shape
    out = np.zeros((h - 2, w - 2), np.uint8)
    for y in range(h - 2):
        for x in range(w - 2):
            win = img[y : y + 3, x : x + 3]
            g = np.hypot((win * kx).sum(), np.sum(win * kx.T))
            out[y, x] = min(255, int(g)) if g > 200 else np.median(win)
    return out


def beam_search(trans, emit, width):
    beams = [(0.0, [0])]
    for scores in emit:
        cand = []
        for total, seq in beams:
            logp = trans[seq[-1]] + scores
            logp = logp - np.log(np.exp(logp).sum())
            for tok in np.argsort(-logp)[:width]:
                cand.append((total + logp[tok], seq + [int(tok)]))
        beams = sorted(cand, key=lambda c: c[0], reverse=True)[:width]
    return beams[0]


def value_iteration(P, R, gamma, tol):
    nS, nA = R.shape
    V = np.zeros(nS)
    while True:
        delta = 0.0
        for s in range(nS):
            best = max(R[s, a] + gamma * P[s, a] @ V for a in range(nA))
            delta = max(delta, abs(best - V[s]))
            V[s] = best
        if delta < tol:
            return V, np.argmax(R + gamma * P @ V, axis=1)


def _lj(pos, L):
    F = np.zeros_like(pos)
    U = 0.0
    for i in range(len(pos) - 1):
        d = pos[i] - pos[i + 1 :]
        d -= L * np.round(d / L)
        r2 = np.einsum("ij,ij->i", d, d)
        inv6 = np.where(r2 < 6.25, r2**-3, 0.0)
        f = (24 * (2 * inv6**2 - inv6) / r2)[:, np.newaxis] * d
        F[i] += f.sum(0)
        F[i + 1 :] -= f
        U += 4 * np.sum(inv6 * (inv6 - 1))
    return F, U


def lennard_jones(pos, vel, L, steps, dt=0.002):
    pos, vel = pos.copy(), vel.copy()
    F, U = _lj(pos, L)
    for _ in range(steps):
        vel += 0.5 * dt * F
        pos = (pos + dt * vel) % L
        F, U = _lj(pos, L)
        vel += 0.5 * dt * F
    return pos, U + 0.5 * (vel**2).sum()


def irls_scipy(X, Y):
    out = []
    for y in Y:
        w = np.zeros(X.shape[1])
        for _ in range(25):
            p = special.expit(X @ w)
            H = X.T @ (X * (p * (1 - p))[:, None]) + np.eye(len(w))
            step = linalg.cho_solve(linalg.cho_factor(H), X.T @ (y - p) - w)
            w += step
            if np.linalg.norm(step) < 1e-7:
                break
        out.append(w)
    return np.stack(out)


@dataclass
class PID:
    kp: float
    ki: float
    kd: float
    integral: float = 0.0
    last: float = 0.0

    def update(self, error, dt):
        self.integral += error * dt
        slope = (error - self.last) / dt
        self.last = error
        return max(-10.0, min(10.0, self.kp * error + self.ki * self.integral + self.kd * slope))


class Pendulum:
    def __init__(self):
        self.angle, self.speed = 0.3, 0.0

    @property
    def energy(self):
        return 0.5 * self.speed**2 + 9.81 * (1 - math.cos(self.angle))

    def push(self, torque, dt):
        self.speed += dt * (torque - 9.81 * math.sin(self.angle) - 0.1 * self.speed)
        self.angle += dt * self.speed


def control_loop(targets, dt):
    pid, plant, log = PID(20, 5, 3), Pendulum(), []
    for n, target in enumerate(targets):
        plant.push(pid.update(target - plant.angle, dt), dt)
        if n % 100 == 0:
            log.append((n, plant.energy))
    return log


def q_learning(size, episodes):
    rnd = random.Random(0)
    Q = np.zeros((size, size, 4))
    moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    for ep in range(episodes):
        state = (0, 0)
        for t in range(200):
            a = rnd.randrange(4) if rnd.random() < 0.2 else int(Q[state].argmax())
            dr, dc = moves[a]
            nxt = (min(max(state[0] + dr, 0), size - 1), min(max(state[1] + dc, 0), size - 1))
            done = nxt == (size - 1, size - 1)
            Q[state][a] += 0.5 * ((10 if done else -1) + 0.95 * Q[nxt].max() - Q[state][a])
            state = nxt
            if done:
                break
    return Q


def sieve_and_hash(n):
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(n**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    h, gaps, last = 14695981039346656037, {}, 2
    for p in np.flatnonzero(is_prime).tolist():
        h = ((h ^ p) * 1099511628211) & 0xFFFFFFFFFFFFFFFF
        gaps[p - last] = gaps.get(p - last, 0) + pow(2, p - 1, p)
        last = p
    return h, sorted(gaps.items())[:5]


def _letters(rng, n):
    return "".join(rng.choice(list("ACGT"), int(n)))


def _spd(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T / n


def _mdp(rng, s):
    P = rng.random((int(40 * s), 4, int(40 * s)))
    return P / P.sum(-1, keepdims=True), rng.random(P.shape[:2]), 0.9, 1e-6


def _gas(rng, s):
    g = np.stack(np.meshgrid(*[np.arange(4.0)] * 3), -1).reshape(-1, 3) * 1.2
    return g + 0.01 * rng.random(g.shape), 0.3 * rng.standard_normal(g.shape), 4.8, int(15 * s) + 1


def _line(rng, s):
    x = rng.random(100)
    return x, 2 * x + 1 + 0.3 * rng.standard_normal(100), int(3000 * s)


_x = np.linspace(-12.8, 12.8, 256, endpoint=False)
ASSORTED = {
    "quicksort": (quicksort, lambda r, s: (r.random(int(8000 * s)),)),
    "quadrature": (quadrature, lambda r, s: (0.0, 2.0, 1e-13 / s**4)),
    "recursive_fft": (recursive_fft, lambda r, s: (r.random(2 ** int(12 + math.log2(s))),)),
    "n_queens": (n_queens, lambda r, s: (9 if s >= 1 else 6,)),
    "lcs_lists": (lcs_lists, lambda r, s: (_letters(r, 400 * s), _letters(r, 400))),
    "bigram_entropy": (
        bigram_entropy,
        lambda r, s: (" ".join(f"W{k}," for k in r.zipf(1.5, int(50000 * s)) % 500),),
    ),
    "julia_scalar": (julia_scalar, lambda r, s: (int(120 * s**0.5), -0.8 + 0.156j, 80)),
    "split_step": (
        split_step,
        lambda r, s: (np.exp(-(_x**2)) + 0j, 0.1 * _x**2, 0.005, int(1000 * s)),
    ),
    "gauss_seidel": (gauss_seidel, lambda r, s: (r.random((40, 40)), 1.5, int(25 * s) + 1)),
    "crank_nicolson": (crank_nicolson, lambda r, s: (r.random(200), 0.8, int(150 * s))),
    "gauss_pivot": (
        gauss_pivot,
        lambda r, s: (r.standard_normal((int(150 * s**0.5),) * 2), r.random(int(150 * s**0.5))),
    ),
    "power_deflate": (power_deflate, lambda r, s: (_spd(r, 50), 10, int(600 * s))),
    "anneal_tour": (anneal_tour, lambda r, s: (r.random((60, 2)), int(8000 * s))),
    "metropolis": (metropolis, _line),
    "american_put": (
        american_put,
        lambda r, s: (100.0, [80, 90, 100, 110, 120], 0.05, 0.2, 1.0, int(800 * s)),
    ),
    "knn": (
        knn,
        lambda r, s: (
            r.random((1000, 16)),
            r.integers(5, size=1000),
            r.random((int(400 * s), 16)),
            7,
        ),
    ),
    "histogram_2d": (
        histogram_2d,
        lambda r, s: (*r.standard_normal((2, int(40000 * s))), r.random(int(40000 * s)), 32),
    ),
    "sobel_median": (
        sobel_median,
        lambda r, s: (r.integers(256, size=(int(60 * s) + 3, 64), dtype=np.uint8),),
    ),
    "beam_search": (
        beam_search,
        lambda r, s: (r.standard_normal((50, 50)), r.standard_normal((int(200 * s), 50)), 8),
    ),
    "value_iteration": (value_iteration, _mdp),
    "lennard_jones": (lennard_jones, _gas),
    "irls_scipy": (
        irls_scipy,
        lambda r, s: (r.standard_normal((300, 8)), (r.random((int(80 * s), 300)) < 0.4) * 1.0),
    ),
    "control_loop": (
        control_loop,
        lambda r, s: (np.sin(np.arange(int(25000 * s)) / 900) / 2, 0.002),
    ),
    "q_learning": (q_learning, lambda r, s: (10, int(200 * s))),
    "sieve_and_hash": (sieve_and_hash, lambda r, s: (int(300000 * s),)),
    **OBJECTS,
}
