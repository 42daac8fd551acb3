"""Receivers, spectra and robust filters: complex numbers and short library calls."""

import numpy as np


def phase_lock(x, alpha, beta):
    phase = frequency = 0.0
    out = np.empty(len(x), dtype=complex)
    for n in range(len(x)):
        out[n] = x[n] * np.exp(-1j * phase)
        error = np.angle(out[n])
        frequency += beta * error
        phase += frequency + alpha * error
    return out, frequency


def blind_equaliser(x, taps, rate):
    w = np.zeros(taps, dtype=complex)
    w[taps // 2] = 1
    y = np.zeros(len(x) - taps, dtype=complex)
    for n in range(len(y)):
        window = x[n : n + taps][::-1]
        y[n] = np.vdot(w, window)
        w += rate * window * np.conj(y[n] * (1 - abs(y[n]) ** 2))
    return y, w


def spectral_gate(x, size, hop):
    window, out, noise = np.hanning(size), np.zeros(len(x)), None
    for start in range(0, len(x) - size, hop):
        spectrum = np.fft.rfft(x[start : start + size] * window)
        power = np.abs(spectrum) ** 2
        noise = power if noise is None else 0.95 * noise + 0.05 * power
        gain = np.clip(1 - noise / (power + 1e-12), 0.1, 1)
        out[start : start + size] += np.fft.irfft(spectrum * gain) * window
    return out


def hampel(x, reach):
    y = x.copy()
    for i in range(reach, len(x) - reach):
        window = x[i - reach : i + reach + 1]
        middle = np.median(window)
        if abs(x[i] - middle) > 3 * np.median(np.abs(window - middle)):
            y[i] = middle
    return y


def linear_prediction(x, order):
    frames = []
    for start in range(0, len(x) - 256, 64):
        frame = x[start : start + 256] * np.hamming(256)
        r = np.correlate(frame, frame, "full")[255 : 256 + order]
        a, error = np.array([1.0]), r[0]
        for k in range(1, order + 1):
            reflection = -np.dot(a, r[k:0:-1]) / error
            a = np.append(a, 0)
            a = a + reflection * a[::-1]
            error *= 1 - reflection**2
        frames.append(a)
    return np.vstack(frames)


def _carrier(rng, count):
    return np.exp(1j * (0.02 * np.arange(int(count)) + rng.normal(0, 0.1, int(count))))


SIGNALS = {
    "phase_lock": (phase_lock, lambda rng, s: (_carrier(rng, 15_000 * s), 0.05, 0.001)),
    "blind_equaliser": (blind_equaliser, lambda rng, s: (2 * _carrier(rng, 8000 * s), 11, 1e-3)),
    "spectral_gate": (spectral_gate, lambda rng, s: (rng.normal(size=int(80_000 * s)), 256, 64)),
    "hampel": (hampel, lambda rng, s: (rng.normal(size=int(1500 * s)), 15)),
    "linear_prediction": (linear_prediction, lambda rng, s: (rng.normal(size=int(20_000 * s)), 16)),
}
