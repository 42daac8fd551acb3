"""A table of small cases for each native rule that is not elementwise or a reduction."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest

from anabranch.ops import OPS
from tests.differential.cases import check_cases, function_of
from tests.differential.compare import REORDERED, Raised, outcome
from tests.differential.values import array, extremes


def operands():
    """Two calls, the second with other extents and scalars."""
    return [
        {
            "v": array(0, size, "float64"),
            "m": array(1, (4, size), "float64"),
            "t": array(2, (2, 3, size), "float32"),
            "f": array(3, (4, size), "float64", "fortran"),
            "k": array(4, size, "int32"),
            "frozen": array(5, size, "float64", "readonly"),
            "z": array(6, size, "complex128"),
            "w": array(7, (4, size), "complex64"),
            "at": np.array([2, 0, -1, 2]),
            "mask": np.arange(size) % 3 == n,
            "n": n,
            "x": x,
            "none": None,
        }
        for size, n, x in ((6, 2, 2.5), (10, 1, -0.5))
    ]


#: For each group of rules, cases that work and cases that raise. Two spaces separate cases.
TABLE = {
    "getitem": (
        """v[n]  v[-n]  m[n]  m[n, -1]  m[n][n]  v[k[0] % 3]  v[n:]  v[:-n]  v[::n]  v[::-n]  v[4:1]
        v[-99:99]  v[99:-99:-2]  v[none:n]  m[:, n]  m[1:, ::2]  m[None]  m[:, None, n]  t[..., n]
        t[1, ..., None]  m[...]  m[()]  v[n, ...]  f[1:]  f[:, 1:]  frozen[1:]  v[True]  m[n:n]
        v[at]  m[at]  m[:, at]  m[at, at]  m[at, n]  f[at]  f[:, at]  m[at[:, None], at]  v[at[:0]]
        t[0, :, at]  v[[0, n]]  v[mask]  m[:, mask]  m[m > 0]  f[f > 0]  v[v > 99]  (n, x)[n - 1]
        m.shape[-n]  t.shape[1:]  [n, 3, 4][-n]  range(9)[n]  v[at.astype(np.uint8) % 3]""",
        """v[len(v)]  v[-len(v) - 1]  m[n, 99]  v[n, n]  v[x]  v[::n - n]  v[at + 9]  v[mask[1:]]
        v[v]  (n, x)[n + 1]  [n][n]  v[n << 70]  v[np.uint64(2**64 - n)]  n[0]""",
    ),
    "nonzero at searchsorted einsum": (
        """np.nonzero(mask)  np.flatnonzero(m > 0)  np.where(v > 0)  k.nonzero()[0]  np.nonzero(m)
        np.flatnonzero(np.arange(200) % (n + 1))  np.add.at(v, at, x); v.copy()
        np.add.at(m, at, v); m.copy()  np.maximum.at(k, at, k[:4]); k.copy()
        np.subtract.at(m, (at, at), v[:4]); m.copy()  np.searchsorted(np.sort(v), x)
        np.searchsorted(np.arange(9), n, side="right")  np.sort(k).searchsorted(x)
        np.searchsorted(np.sort(v), x * np.nan)  np.einsum("ij,j->i", m // 1, v // 1)
        np.einsum("ij,ij->", m // 1, m // 1)  np.einsum("ij,ijk->ik", t[:, :, 0] // 1, t // 1)
        np.einsum("i,j->ij", v, v)  np.einsum("ij,kj->ik", m // 1, m // 1)
        np.einsum("ij,kj->ki", m // 1, m[:2] // 1)""",
        """np.add.at(v, at + 9 * n, x); v  np.einsum("ij,i->j", m, v)  np.einsum("ij,j->k", m, v)
        np.searchsorted(m, x)  np.add.at(k, at, t); k""",
    ),
    "complex part conjugate angle": (
        """z.real  z.imag  np.real(w[:, ::2])  w.T.imag  v.real  v.imag  x.real  n.imag  z[n].imag
        z.conj()  w.T.conjugate()  v.conj()  z[n].conj()  complex(x, n).conjugate()  np.angle(w)
        np.angle(z[n])  np.angle(v)  np.angle(z, deg=True)  z.imag[n:] = x; z.copy()  complex(z[n])
        a = v * 1j; a.real += x; a  a = w * 2; b = a.imag; b[n] = 0; a, b  np.complex64(x)  z[at]
        z[mask] = 1j; z.copy()  z[at] = z[:4] * x; z.copy()  w[:, n] = z[:4]; w.copy()  z[::-1] + v
        np.where(mask, z, 0)  z.astype(np.complex64)  z.astype(bool)  z.astype(float)  bool(z[n])
        np.zeros(n, complex)  np.full((2, n), 1j)  np.array([x, 1j, z[0]])  np.append(v, z)
        np.roll(w, n, 1)  np.diff(z)  z.cumsum()  z[n].item()  np.add.at(z, at, 1j); z.copy()
        z.max()  z.argmin()  z.any()  np.count_nonzero(z)  np.nonzero(z)  np.clip(z, 0, 1)
        np.round(z, 1)  np.isclose(z, v)  np.searchsorted(z, x)  np.arange(n, dtype=complex)
        items = [1j]; items.append(z[n]); items.append(items[0] * x); items  [a for a in z]
        float(z[n])  v[n] = z[n]; v.copy()  np.eye(n, dtype=complex)  np.outer(z, z)  np.pad(z, n)
        w[:, :3] * z[:3]  w[:, :2] - z[:4, None]  complex(x, n)
        complex(x, n) * (x + 2j) - 1j  abs(complex(x, n) ** 2 + x)  -complex(0, x)
        (complex(n, x) * n).imag  complex(x, 0) * -1  complex(x, 1e200) * complex(1e200, x)
        complex(x, n) / (1 + 1j)  complex(x, n) * v[0]  (complex(x, n) * v).real""",
        """complex(x, n) < 1  complex(x, none)  abs(complex(1.7e308 + n, 1.7e308))
        complex(x, n) // 2  int(1j * x)  round(1j * x)  math.sqrt(1j * x)  v += z; v
        v[n] = 1j * x; v  z // 2  x.conj()  1j / (n - n)  mask[0].imag[0]""",
    ),
    "isclose array_equal cross flip round divmod": (
        """np.isclose(v, v + 1e-9 * x)  np.isclose(m, v, atol=x)  np.allclose(v, v * 1.1, 0.2)
        np.isclose(x, n)  np.allclose(v / 0, v / 0)  np.isclose(v * np.nan, v)  np.allclose(t, 0)
        np.allclose(v[:0], x)  np.array_equal(k, k + n - 1)  np.array_equal(v, v[1:])
        np.array_equal(m, v)  np.cross(v[:3], v[3:6])  np.cross(m[:, :3], m[:, 1:4])
        np.cross(k[:3], k[1:4])  np.flip(v)  np.flip(m, 1)  np.flip(t, (0, 2))  np.flip(v[:0])
        np.round(v * 9)  (t * 9).round(2)  np.around(x)  np.round(k)  np.round(v, -1)
        divmod(n, -3)  divmod(x, n)  divmod(k[0], n)  m[[0, n]]  m[[n, 0]] = m[[0, n]]; m.copy()""",
        """np.isclose(v, v[1:])  np.cross(v, v)  np.flip(v, n)  divmod(n, n - n)  m[[n, 9]]""",
    ),
    "diagonal fill_diagonal triangle split repeat tile unravel_index linspace": (
        """np.diag(v)  np.diag(k[::-2] + n)  np.diag(m)  np.diag(v, 1)  np.diag(v[:0])  f.diagonal()
        np.diagonal(t)  np.trace(m // 1)  (m > 0).trace()  np.diag(mask).trace()  np.identity(n)
        np.fill_diagonal(m, x); m.copy()  np.fill_diagonal(f.T, n); f.copy()  np.tril(m)  np.triu(f)
        a = np.diag(k); np.fill_diagonal(a, x); a  np.triu(m, n)  np.tril(m > 0, k=-n)  np.tril(v)
        a, b = np.split(v, 2); a, b  a, b, c = np.split(m, [1, 1 + n], axis=1); a, b, c
        a, b = np.split(f, (n,)); a, b  a, b, c = np.split(v, [4, n]); a, b, c  np.split(v, 2)
        a, b = np.split(v, [-n]); a, b  a, b = np.split(v, [99]); a, b  np.repeat(v, n)  f.repeat(2)
        m.repeat(n, axis=0)  np.repeat(t, 3, 1)  v.repeat(0)  np.repeat(at, at + 1)  np.repeat(x, n)
        np.tile(v, n)  np.tile(v, (n, 2))  np.tile(m, 2)  np.tile(t, [2, 1])  np.tile(f, (1, 1))
        np.tile(v, 0)  np.unravel_index(m.argmax(), m.shape)  np.unravel_index(n, (2, 1, 3))
        np.unravel_index(at + 1, m.shape)  np.linspace(0, x)  np.linspace(-x, v[0], 7 * n)
        np.linspace(n, 9, 11, endpoint=False)  np.linspace(x, x, 3)  np.linspace(0, 1, n)
        np.linspace(t[0, 0, 0], 1, 3)  np.linspace(0, 1j, 3)  np.linspace(0, np.inf, 3)
        np.column_stack([v, k])  np.column_stack((m.T, v))  np.column_stack([m, at])  np.r_[x, v]
        np.r_[k, n]  np.r_[t[0, 0], x]  np.r_[n, 2]  np.r_[v]  np.r_[:n]  np.r_[m, m]
        np.r_[mask, n]""",
        """np.diag(t)  np.diag(m)[0] = x; m  np.fill_diagonal(v, x); v  a, b = np.split(v[1:], 2); a
        a, b = np.split(v, 1); a  v.repeat(-n)  np.tile(v, -n)  np.unravel_index(9 * n, (2, 2))
        np.unravel_index(-n, (2, 2))  np.unravel_index(x, (3,))  np.linspace(0, 1, -n)  np.trace(v)
        np.column_stack([v, v[1:]])  np.r_[k, n << 40]  np.fill_diagonal(np.diag(k), n << 70); k""",
    ),
    "operands in Fortran's order, and columns that are picked": (
        """f * x  f + f  -m.T  f * v  f - at[:, None]  f + m  np.tan(f)  m.T[::2] > 0  f[:n] * 2
        f[::-1] * 2  np.broadcast_to(v, (3, len(v))).T + 1  (f * 2).flags.owndata  t.T * 2  w.T * 1j
        a = f * 2; a, a[1:], a.T  a = f[:, :4] * 2; a += 1; a  (f * 2).ravel()  f.max(0)
        f.argmin(1)  f.argmax()  m.T.min()  (f > 0).sum(1, keepdims=True)  m[:, [0, n]]
        f[1:, at]  m[::-1, mask]  m[[0, n], :]  m[:, at] = x; m.copy()  f[at, 1:]
        m[:, [0, n]] = m[:, [n, 0]]; m.copy()
        m[:, at] = v[:4]; m.copy()  f[:, mask] *= 2; f.copy()  m[:, at[:0]]  m[:, [n]]
        (np.ones((70, 70)).T * x).flags.owndata  (np.ones((70, 90)).T * x)[1:]""",
        "f + f.T  m[:, at + 9]  m[:, at] = m; m  m[:, mask[1:]]",
    ),
    "setitem fill_in_place": (
        """v[n] = x; v.copy()  m[n, -1] = n; m.copy()  m[n] = v; m.copy()  m[:, n] = x; m.copy()
        k[n] = x; k.copy()  m[1:] = v; m.copy()  v[1:] = v[:-1]; v.copy()
        v[:-1] = v[1:] * 2; v.copy()  v[::-1] = v; v.copy()  k[:] = v; k.copy()
        m[:, :4] = m[:, :4].T + 1; m.copy()  m[...] = m[n] - m; m.copy()  f[1:] = m[:1]; f.copy()
        v[:] = m[:1]; v.copy()  v[at] = m[:, 0]; v.copy()  v[at] += 1; v.copy()  m[at] = v; m.copy()
        v[mask] = x; v.copy()  v[mask] = k[mask]; v.copy()  m[m < 0] *= 2; m.copy()
        v[n:n] = x; v.copy()  mask[n] = x; mask.copy()  t[0] = 1e300; t.copy()
        t[1].fill(n); t.copy()  k[::2].fill(x); k.copy()  items = [n, n]; items[-1] = x; items
        v[n], v[0] = v[0], v[n]; v.copy()""",
        """v[99] = x; v  v[1:] = v; v  frozen[n] = x; v  frozen[:] = v; v  frozen.fill(x); v
        k[n] = n << 40; k  k[n] = x * np.nan; k  v[n] = v; v  v[at + 4 * n + 4] = x; v
        v[mask] = v; v  k[:] = n << 40; k  k.fill(n << 40); k  k += v; k  frozen += 1; v
        v += m; v""",
    ),
    "fill fill_like arange eye": (
        """np.zeros(n)  np.ones((n, 3), np.int8)  np.zeros(m.shape, dtype=t.dtype)  np.zeros(())
        np.ones(n, bool)  np.zeros((0, n), int)  np.empty((n, 2)).shape  np.full(n, x)
        np.full(3, n)  np.full((n, n), x, "int32")  np.full(m.shape, v)  np.full(n, t[0, 0, 0])
        np.zeros([n, 2])  np.zeros((n + 1, 3), order="F")  np.zeros_like(f)  np.ones_like(k)
        np.zeros_like(m.T)  np.full_like(k, x)  np.ones_like(v, dtype=bool)
        np.zeros_like(t.transpose(1, 0, 2))  np.zeros_like(x)  np.zeros_like(frozen)
        np.empty_like(f).strides  np.arange(n)  np.arange(-n)  np.arange(n, 9)  np.arange(9, n, -2)
        np.arange(x, 3, 0.1)  np.arange(k[0], 12)  np.arange(n, dtype=np.float32)  np.eye(n)
        np.eye(n, 4)  np.eye(4, k=n)  np.eye(3, dtype=int)""",
        """np.zeros(-n)  np.ones(x)  np.empty((n << 40, n << 40))  np.full(3, 300 * n, np.int8)
        np.full(3, v)  np.arange(0, 5, n - n)  np.eye(-n)""",
    ),
    "array copy astype cast item": (
        """np.array([n, 2])  np.array([n, x])  np.array([[n, 1], [2, 3]])  np.array((v, v))
        np.array(x)  np.array([t[0, 0, 0], x])  np.array([k[0], k[1]])  np.array([True, n > 1])
        np.array([])  np.array([x], np.float32)  np.array(f)  np.asarray(v)  np.asarray(k, float)
        np.asarray(v, dtype=np.float64)  np.ascontiguousarray(f)  np.ascontiguousarray(m)
        np.ascontiguousarray(x)  np.array([n << 62, 1])  f.copy()  np.copy(f)  frozen.copy()
        m[::-1, ::2].copy()  f.copy(order="K")  [n].copy()  v.astype(int)  f.astype(np.float32)
        k.astype(np.uint8)  v.astype(bool)  v.astype(float)  v.astype(float, copy=False)
        v[0].astype(np.float32)  np.float32(x)  np.int8(n)  np.int64(x)  np.uint8(k[0])  np.bool(x)
        np.float64(k)  np.float64(v)  v[0].item()  k[:1].item()  m.item(n)  m.item(1, n)""",
        """np.array([v, v[1:]])  np.array([n * 200], np.int8)  np.int8(n * 200)  np.uint8(-n)
        np.int32(x * np.inf)  v.item()  v.astype(int, casting="safe")  n.copy()""",
    ),
    "where clip": (
        """np.where(mask, v, k)  np.where(mask, x, n)  np.where(mask, t, x)  np.where(mask, k, 0)
        np.where(k, m, v)  np.where(n > 1, v, x)  np.where(n > 1, n, x)  np.where(f > 0, f, 0)
        np.where(mask)  np.where(mask, True, mask)  np.clip(v, -0.5, 0.5)  v.clip(x, none)
        k.clip(none, n)  np.clip(k, -x, x)  np.clip(m, v, 1)  np.clip(x, 0, 1)  np.clip(v, 1, -1)
        np.clip(v, np.nan, 1)  np.clip(v * np.nan, 0, 1)  np.clip(k, -(n << 40), n << 40)
        t.clip(max=x)""",
        "np.where(mask, v[1:], 0)  np.where(mask, v)  np.clip(v, at, 1)",
    ),
    "join roll diff take pad": (
        """np.concatenate([v, k])  np.concatenate((m, m), axis=1)  np.concatenate([m, v[None]])
        np.concatenate([f, f])  np.concatenate([v[:0], v])  np.concatenate([m, f], axis=None)
        np.concatenate([v])  np.concatenate(m)  np.concatenate([[x], v])  np.stack([v, v])
        np.stack([m, m], axis=-1)  np.stack([f, f])  np.stack([x, n])  np.vstack([m, v])
        np.hstack([v, x])  np.hstack([m, m])  np.append(k, x)  np.append(t, x)  np.append(m, m, 0)
        np.roll(v, n)  np.roll(v, -99 * n)  np.roll(m, n)  np.roll(m, -n, axis=1)  np.roll(f, 1, 0)
        np.roll(m, (1, n), (0, 1))  np.roll(m, n, (0, 1))  np.roll(m, (1, n), (1, 1))
        np.roll(v[:0], n)  np.roll(v, 0)  np.diff(v)  np.diff(m, axis=0)
        np.diff(k, n)  np.diff(mask)  np.diff(v[:1])  np.diff(v, 0)  np.diff(f)  v.take(at)
        np.take(m, at)  np.take(m, at, axis=1)  np.take(m, n, 0)  v.take(n)  f.take(at, axis=0)
        v.take(at * 9, mode="wrap")  np.pad(v, n)  np.pad(m, ((0, n), (1, 0)))  np.pad(f, (1, n))
        np.pad(k, 1, constant_values=n)  np.pad(v, n, mode="edge")  np.pad(m, 1, "reflect")""",
        """np.concatenate([m, v])  np.concatenate([m, m[:, 1:]])  np.concatenate([v, v], axis=1)
        np.concatenate([x, x])  np.stack([v, v[1:]])  np.roll(v, 1, axis=n)  np.diff(x)
        v.take(at + 9)  np.pad(v, -n)""",
    ),
    "reshape ravel transpose squeeze expand_dims windows describe": (
        """m.reshape(-1)  m.reshape(n, -1)  m.reshape((2, 2, -1))  np.reshape(v, (-1, 1))
        f.reshape(-1)  m[:, ::2].reshape(2, 2, -1)  m[:, 1:].reshape(-1)  v[:0].reshape(0, n)
        v[:1].reshape(())  m.reshape(-1, 2, order="F")  frozen.reshape(2, -1)  m.ravel()  f.ravel()
        v[::2].ravel()  np.ravel(m.T)  m.flatten()  f.ravel("K")  m.T  v.T  t.T
        t.transpose(1, 0, 2)  np.transpose(t, (2, 0, -2))  m.transpose()  t.swapaxes(0, n)
        np.swapaxes(m, -1, 0)  m[:1].squeeze()  np.squeeze(m[:, :1], axis=1)  v[:1].squeeze()
        m[:n].squeeze()  m.squeeze()  np.expand_dims(v, 0)  np.expand_dims(m, -1)
        np.expand_dims(m, (0, 3))  np.expand_dims(x, 0)
        np.lib.stride_tricks.sliding_window_view(v, n)  t.shape  t.ndim  t.size  t.dtype  v[0].shape
        np.lib.stride_tricks.sliding_window_view(m, (2, 3))  np.shape(x)  np.ndim(m)  np.size(m, 1)
        np.lib.stride_tricks.sliding_window_view(m, 3, axis=1) * 2  k.dtype == np.int32""",
        """v.reshape(7, -1)  v.reshape(-1, -1)  v.reshape(n)  v[:0].reshape(0, -1)
        m.transpose(0, 0)  m.swapaxes(0, 2)  m.squeeze(0)  np.expand_dims(v, 2)  x.shape
        np.lib.stride_tricks.sliding_window_view(v, 99)
        np.lib.stride_tricks.sliding_window_view(v, 2)[0] = x; v""",
    ),
    "identity tuple list append slice range len iter advance": (
        """(n, (x, v))  [n, x]  [v, v]  ()  a, b = v[:2]; b, a  a, (b, c) = n, m.shape; a + b * c
        a, *rest = m; rest  items = []; items.append(n); items.append(x); items.append(v); items
        items = [n]; same = items; same.append(3); len(items)  slice(n, none)  v[slice(n)]
        a, b = [[n], [x]]; c = a; a.append(1); b, c  a, b = [v, n]; b, a  [[n], [x]][0]
        range(n, 9, 2)  range(k[0])  len(m)  len(t.shape)  len(range(9, n, -2))  [a for a in k]
        [row for row in f]  [a for a in range(9, n, -3)]  [a for a in (n, x, v)]  [a for a in v[:0]]
        [a for a in range(2**63 - 3, 2**63 - 1, n + 4)]  [a * b for a, b in zip(v, k)]""",
        """a, b = v; a  a, b = (n,); a  range(x)  range(0, 5, n - n)  len(x)  len(v[0, ...])
        [a for a in x]  [a for a in v[0, ...]]  v.append(x)""",
    ),
    "truth is isinstance to_integer float": (
        """bool(x)  not n  bool(v[:1])  not v[0]  bool(x * np.nan)  not none  bool(())  not [n]
        bool(range(n, 2))  none is None  v is not None  v is v  v is v[:]  (n > 1) is True
        isinstance(x, float)  isinstance(v[0], float)  isinstance(k[0], int)  isinstance(n > 1, int)
        isinstance(v, (list, np.ndarray))  int(x)  int(v[0])  int(x * 1e30)  int(mask[0])  round(x)
        round(x, 1)  round(v[0])  round(n)  int(np.uint64(2**64 - n))  math.floor(x)
        math.ceil(k[0])  float(n)  float(t[0, 0, 0])  float(n << 70)  float("inf")  min(n, x)
        max(np.nan, x)""",
        """bool(v)  int(x * np.inf)  round(x * np.nan)  int(v)  float(none)  float(n << 2000)
        isinstance(n, x)""",
    ),
    "global getattr": (
        "WEIGHTS * v  WEIGHTS  SETTINGS.gain * x  SETTINGS.table['a'] + n",
        "SETTINGS.missing  SETTINGS.table['b']",
    ),
    "matmul vdot outer": (
        """np.vdot(k, k)  np.vdot(at, at[:, None])
        k @ k  mask @ mask  np.dot(k, n)  np.outer(v, k)  np.outer(m, at)  np.outer(x, v)
        v[:0] @ v[:0]  m[:, :0] @ m[:0]  m[:0] @ v  np.dot(x, v)  at @ np.outer(at, k)""",
        "v @ m  m @ m  v @ v[1:]  v @ x  np.dot(m, at)  t @ t  m[:, :1] @ m",
    ),
}
#: Rules that other files check, or that no source names.
ELSEWHERE = """ufunc operator in_place math classify reduce spread norm cumsum check_bound expect
    worth_forking type_of shadows cell linalg fft fft2 convolve sort median"""
GLOBALS = {"WEIGHTS": np.array([0.5]), "SETTINGS": SimpleNamespace(gain=3, table={"a": 1.5})}


def split(text):
    return re.split(r"\s{2,}", text)


def test_the_table_has_every_rule():
    rules = {op.rule for op in OPS.values() if op.rule}
    assert rules <= set(" ".join([*TABLE, ELSEWHERE]).split())


@pytest.mark.parametrize("rules", TABLE)
def test_results_are_numpys_with_its_layouts_and_views(rules):
    cases = split(TABLE[rules][0])
    for call in operands():
        assert not isinstance(outcome(function_of(cases, call, **GLOBALS), call.values()), Raised)
    # A few at a time: a case that is left to NumPy should not take many others with it.
    for start in range(0, len(cases), 12):
        check_cases(cases[start : start + 12], operands, **GLOBALS)


@pytest.mark.parametrize("rules", TABLE)
def test_errors_are_numpys_and_leave_operands_as_it_does(rules):
    cases = split(TABLE[rules][1])
    for case in cases:
        call = operands()[0]
        assert isinstance(outcome(function_of([case], call, **GLOBALS), call.values()), Raised), (
            case
        )
    check_cases(cases, operands, **GLOBALS)


@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "uint64", "float64"])
def test_casts_of_extremes(source):
    # What a float outside an integer's range becomes is up to the CPU.
    targets = "?fd" if source == "float64" else "?bBhHiIqQfd"
    cases = [f"x.astype(np.{np.dtype(target).name})" for target in targets]
    check_cases(cases, lambda: [{"x": extremes(source)}])


PRODUCTS = ["a @ b", "a @ b[:, 0]", "a[0] @ b", "a[0] @ b[:, 0]"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "complex64", "complex128"])
def test_products_of_every_shape(dtype):
    def calls():
        shapes = itertools.product((5, 1, 2, 13), (7, 1, 16, 67), (9, 1, 3, 32, 75))
        return [{"a": array(0, (i, j), dtype), "b": array(1, (j, k), dtype)} for i, j, k in shapes]

    check_cases(dict.fromkeys(PRODUCTS, REORDERED), calls)


@pytest.mark.parametrize(
    ("left", "right"),
    [("fortran", "c"), ("c", "fortran"), ("fortran", "fortran"), ("strided", "reversed")],
)
def test_products_of_every_layout(left, right):
    def calls():
        return [{"a": array(0, (6, 19), "d", left), "b": array(1, (19, 11), "d", right)}]

    check_cases(dict.fromkeys(PRODUCTS, REORDERED), calls)


def test_products_that_are_stacked_mixed_skinny_or_not_finite():
    cases = split(
        """t @ v  t @ m.T  t @ t.transpose(0, 2, 1)  v @ t.swapaxes(1, 2)  np.dot(t, v)  m.dot(k)
        np.dot(t, t.swapaxes(1, 2))  np.matmul(m, f.T)  m.T @ m  t[0] @ k  (v * 0) @ (m.T * np.inf)
        np.vdot(z, v)  np.vdot(z, z[::-1])  m @ z  w @ w.conj().T  np.einsum("ij,j->i", w, z)
        np.tanh(m @ v + x) @ m  a = m.copy(); a[:, :4] = a[:, :4] @ a[:, :4]; a
        a = v.copy(); a[:] = np.outer(v, v) @ a; a  np.ones((40_000, len(v))) @ v
        np.ones(40_000) @ np.ones((40_000, len(v)))"""
    )
    check_cases(dict.fromkeys(cases, REORDERED), operands)
