"""Optimisers and model fitting."""

import numpy as np


def _barrier(a, b, x):
    slack = b - a @ x
    if np.any(slack <= 0):
        return np.inf
    return -np.sum(np.log(slack))


def newton_centres(polytopes, bounds):
    """The analytic centre of each polytope, by Newton's method with backtracking."""
    centres = []
    for a, b in zip(polytopes, bounds):
        x = np.zeros(a.shape[1])
        for _ in range(50):
            d = 1.0 / (b - a @ x)
            gradient = a.T @ d
            hessian = a.T @ np.diag(d**2) @ a
            try:
                step = -np.linalg.solve(hessian, gradient)
            except np.linalg.LinAlgError:
                break
            slope = gradient @ step
            if -slope / 2 < 1e-9:
                break
            t = 1.0
            while _barrier(a, b, x + t * step) > _barrier(a, b, x) + 0.25 * t * slope:
                t *= 0.5
            x = x + t * step
        centres.append(x)
    return np.stack(centres)


def adam_network(initial, x, y, epochs, batch=32, rate=1e-2):
    """Train a two-layer regression network on minibatches."""
    params = {name: value.copy() for name, value in initial.items()}
    m = {name: np.zeros_like(value) for name, value in params.items()}
    v = {name: np.zeros_like(value) for name, value in params.items()}
    beta1, beta2, t = 0.9, 0.999, 0
    losses = []
    for _ in range(epochs):
        for start in range(0, len(x), batch):
            xb, yb = x[start : start + batch], y[start : start + batch]
            hidden = np.tanh(xb @ params["w1"] + params["b1"])
            error = hidden @ params["w2"] + params["b2"] - yb
            d_out = 2 * error / len(xb)
            d_hidden = d_out @ params["w2"].T * (1 - hidden**2)
            grads = {
                "w1": xb.T @ d_hidden,
                "b1": d_hidden.sum(axis=0),
                "w2": hidden.T @ d_out,
                "b2": d_out.sum(axis=0),
            }
            t += 1
            for name, g in grads.items():
                m[name] = beta1 * m[name] + (1 - beta1) * g
                v[name] = beta2 * v[name] + (1 - beta2) * g**2
                m_hat, v_hat = m[name] / (1 - beta1**t), v[name] / (1 - beta2**t)
                params[name] -= rate * m_hat / (np.sqrt(v_hat) + 1e-8)
        losses.append(float(np.mean(error**2)))
    return params, losses


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _nelder_mead(f, x0, tol):
    simplex = np.vstack([x0, x0 + 0.1 * np.eye(len(x0))])
    values = np.array([f(point) for point in simplex])
    for _ in range(5000):
        order = np.argsort(values)
        simplex, values = simplex[order], values[order]
        if np.max(np.abs(simplex[1:] - simplex[0])) < tol:
            break
        centroid = simplex[:-1].mean(axis=0)
        reflected = centroid + (centroid - simplex[-1])
        f_reflected = f(reflected)
        if values[0] <= f_reflected < values[-2]:
            simplex[-1], values[-1] = reflected, f_reflected
        elif f_reflected < values[0]:
            expanded = centroid + 2 * (reflected - centroid)
            if (f_expanded := f(expanded)) < f_reflected:
                simplex[-1], values[-1] = expanded, f_expanded
            else:
                simplex[-1], values[-1] = reflected, f_reflected
        else:
            contracted = centroid + 0.5 * (simplex[-1] - centroid)
            if (f_contracted := f(contracted)) < values[-1]:
                simplex[-1], values[-1] = contracted, f_contracted
            else:
                simplex[1:] = simplex[0] + 0.5 * (simplex[1:] - simplex[0])
                values[1:] = [f(point) for point in simplex[1:]]
    return simplex[0]


def nelder_mead(f, starts, tol=1e-9):
    """The simplex method from several starting points."""
    return np.array([_nelder_mead(f, x0, tol) for x0 in starts])


def gaussian_mixture(x, k, max_steps):
    """Expectation maximisation with diagonal covariances."""
    n = len(x)
    means, variances, mix = x[:k].copy(), np.ones((k, x.shape[1])), np.full(k, 1 / k)
    previous = None
    for _ in range(max_steps):
        log_p = np.empty((n, k))
        for j in range(k):
            z = (x - means[j]) ** 2 / variances[j] + np.log(2 * np.pi * variances[j])
            log_p[:, j] = np.log(mix[j]) - 0.5 * z.sum(axis=1)
        peak = log_p.max(axis=1, keepdims=True)
        log_total = peak + np.log(np.exp(log_p - peak).sum(axis=1, keepdims=True))
        share = np.exp(log_p - log_total)
        counts = share.sum(axis=0)
        mix = counts / n
        means = share.T @ x / counts[:, None]
        variances = share.T @ x**2 / counts[:, None] - means**2 + 1e-3
        likelihood = log_total.mean()
        if previous is not None and abs(likelihood - previous) < 1e-9:
            break
        previous = likelihood
    return mix, means, variances


def ista(a, b, penalty, steps):
    """The lasso by iterative soft thresholding."""

    def shrink(x, threshold):
        return np.sign(x) * np.maximum(np.abs(x) - threshold, 0.0)

    lipschitz = np.linalg.norm(a, ord=2) ** 2
    x = np.zeros(a.shape[1])
    history = []
    for _ in range(steps):
        residual = a.dot(x) - b
        x = shrink(x - a.T.dot(residual) / lipschitz, penalty / lipschitz)
        history.append(0.5 * np.linalg.norm(residual) ** 2 + penalty * np.linalg.norm(x, 1))
    return x, np.asarray(history)


def _polytopes(rng, scale):
    count = int(100 * scale) + 1
    return rng.standard_normal((count, 60, 8)), rng.uniform(0.05, 2, (count, 60))


def _regression(rng, scale):
    x = rng.standard_normal((512, 8))
    initial = {
        "w1": rng.normal(0, 0.3, (8, 24)),
        "b1": np.zeros(24),
        "w2": rng.normal(0, 0.2, (24, 1)),
        "b2": np.zeros(1),
    }
    return initial, x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3], int(30 * scale) + 1


def _starts(rng, scale):
    return rosenbrock, rng.uniform(0, 2, (int(5 * scale) + 1, 3))


def _blobs(rng, scale):
    n = int(4000 * scale) + 100
    return rng.normal(size=(n, 3)) + rng.normal(0, 2, (4, 3))[np.arange(n) % 4], 4, 30


def _sparse_signal(rng, scale):
    a = rng.standard_normal((60, 150)) / np.sqrt(60)
    truth = rng.standard_normal(150) * (rng.random(150) < 0.08)
    return a, a @ truth + rng.normal(0, 0.01, 60), 0.02, int(2000 * scale) + 1


OPTIMISERS = {
    "newton_centres": (newton_centres, _polytopes),
    "adam_network": (adam_network, _regression),
    "nelder_mead": (nelder_mead, _starts),
    "gaussian_mixture": (gaussian_mixture, _blobs),
    "ista": (ista, _sparse_signal),
}
