"""What generated programs are made of. In a template, `<v>` stands for any expression of kind v.

Two properties hold for all that is built from these templates, and a new one has to keep them.

Every value is determined to the bit, except under ROUNDED. So sums and products take small whole
numbers (kinds e and E), floats are brought into range before a cast to integers, and `+ False`
clears the sign of a zero where NumPy's own choice of sign depends on the CPU.

No Python integer is multiplied by another without a bound, which in a loop would never finish.
"""

INTEGER_DTYPES = "int8 int16 int32 int64 int64 int64 uint8 uint16 uint32 uint64".split()
FLOAT_DTYPES = ["float64"] * 6 + ["float32"] * 5 + ["float16"]
COMPLEX_DTYPES = ["complex128", "complex128", "complex64"]
DTYPES = FLOAT_DTYPES * 2 + INTEGER_DTYPES + ["bool"]


def _each(text):
    """Templates are separated by new lines and by two or more spaces."""
    return [part.strip() for part in text.replace("\n", "  ").split("  ") if part.strip()]


#: The variables, which are all parameters of the program, by kind.
VARIABLES = {
    "n": ["n0", "n1"],  # Python integers
    "k": ["k0", "k1"],  # NumPy integers
    "x": ["x0", "x1", "x2"],  # any real scalar
    "v": ["v0", "v1", "v2"],  # vectors of length N
    "w": ["w0"],  # integer vectors of length N
    "m": ["m0", "m1"],  # N by N matrices
    "r": ["r0"],  # vectors of any length
    "y": ["y0", "y1"],  # complex scalars
    "z": ["z0", "z1"],  # complex vectors of length N
}
# Besides these, f0 and f1 are a vector and a matrix that stay floats, so that any value may be
# stored in them; items, kept, pair, table and maybe are containers and an optional vector.

#: Where an expression stops. `<V>` is a variable of kind v, and so on; `<i>` is a loop's counter.
LEAVES = {
    "n": _each("<N>  <N>  <N>  <i>  <i>  <d>  N  -3  <big>"),
    "k": _each("<K>  <K>  <W>[<s>]"),
    "x": _each("<X>  <X>  <X>  <X>  <f>  <d>  <i>  <K>  <N>  <V>[<s>]  <M>[<s>, <s>]  GAIN"),
    "c": _each("(<X> < <f>)  (<i> % 2 == 0)  (<i> % 3 != 1)  (<N> > <d>)  (<V>[<s>] > <X>)"),
    "v": _each("<V>  <V>  <V>  <V>  <V>  <W>  <M>[<s>]  <M>[:, <s>]  <V>[::-1]"),
    "w": _each("<W>  <W>  <W>[::-1]  np.arange(N)"),
    "b": _each("(<V> > <f>)  (<V> <= <V>)  (<W> % 2 == 0)"),
    "m": _each("<M>  <M>  <M>  <M>.T  <M>[::-1]"),
    "r": _each("<R>  <R>  <V>[:<s>]  <V>[<s>:]"),
    "y": _each("<Y>  <Y>  <Y>  <Z>[<s>]  1j  (0.6 - 0.8j)"),
    "z": _each("<Z>  <Z>  <Z>  <Z>[::-1]"),
    "e": ["(<v> // 1 % 3)"],
    "E": ["(<m> // 1 % 3)"],
    "s": _each("0  1  -1  -2  <i> % N  <i> % N  (<i> + 1) % N  <N> % N  <K> % 3"),
    "d": _each("1  1  2  2  3  5  7  100"),
    "f": _each("0.5  0.5  0.25  0.1  1.5  -0.75  2.0  0.0  -0.0  1e-3  3.0"),
    "big": _each("255  2147483647  4294967296  9007199254740993  9223372036854775807")
    + _each("-9223372036854775808  18446744073709551615  1180591620717411303424"),
    "modulus": _each("97  1000003  2305843009213693951  1180591620717411303449"),
    "+": _each("+  +  -  -"),
    "*": _each("+  +  -  -  *  *  /  //  %"),
    # Integers stay integers, or their sums would round in a result that has to be exact.
    "op": _each("+  +  -  -  *  *  //  //  %"),
    "&": _each("&  |  ^"),
    "cmp": _each("<  <=  >  >=  ==  !="),
    "axis": _each("0  1  -1"),
    "float": [f"np.{name}" for name in FLOAT_DTYPES],
    "integer": [f"np.{name}" for name in INTEGER_DTYPES],
    "dtype": [f"np.{name}" for name in DTYPES],
}

BRANCHES = {
    "n": _each("""
        (<n> <+> <n>)  (<n> <+> <n>)  (<n> * <d>)  (<n> * <n> % <modulus>)  (<n> // <d>)
        (<n> % <d>)  (<n> // <n>)  (<n> % <n>)  (<n> <&> <n>)  (<n> << <i> % 9)  (<n> >> <d>)
        (-<n>)  (~<n>)  abs(<n>)  min(<n>, <n>)  max(<n>, <n>)  int(<k>)  int(<c>)  len(<r>)
        int(<x> % 50)  round(<x> % 9)  math.floor(<x> % 9)  (<n> if <c> else <n>)  len(items)
        ((<n> % 50) ** 2)  <r>.shape[0]  collatz_step(<n>)  int(np.argmax(<v>))  <m>.size
        sum(j * <d> for j in range(<i> % 4))"""),
    "k": _each("""
        (<k> <+> <k>)  (<k> * <k>)  (<k> <op> <d>)  (<k> <&> <k>)  (<k> // <k>)  (<k> % <k>)
        (<k> >> <d>)  (<k> << <d>)  (-<k>)  (~<k>)  abs(<k>)  <integer>(<n> % 100)  <w>[<s>]
        <w>.sum()  <w>.max()  <b>.sum()  <v>.argmin()  np.count_nonzero(<v>)  (<k> + <n>)"""),
    "x": _each("""
        (<x> <+> <x>)  (<x> <+> <x>)  (<x> * <f>)  (<x> * <k>)  (float(<x>) * <x>)  (<x> / <x>)
        (<x> <*> <f>)  (<x> <*> <d>)  (<x> % <x>)  (<x> // <x>)  (-<x>)  abs(<x>)  <n>  <k>  <c>
        min(<x>, <x>)  max(<x>, <x>)  float(<x>)  <float>(<x>)  math.sqrt(abs(<x>))  math.sin(<x>)
        np.sqrt(abs(<x>))  np.floor(<x>)  (<x> if <c> else <x>)  (<x> or <x>)  (<x> and <x>)
        <v>[<s>]  <m>[<s>, <s>]  <m>[<s>][<s>]  <v>[<s>].item()  (<v>.max() + False)
        (np.min(<m>) + False)  (np.abs(<v>).max())  (<e>.sum() + False)  (np.sum(<E>) + False)
        (<e>.prod() + False)  (<e> @ <e> + False)  items[-1]  items[<i> % len(items)]  pair[0]
        pair[1]  table['a']  first_above(<v>, <x>)  blend(<x>, <x>)  (<r>[0] if len(<R>) else <f>)
        opaque(<x>)  <y>.real  <y>.imag  abs(<y>)  np.median(<v>)
        np.linalg.det(<E> + np.eye(N))"""),
    "y": _each("""
        (<y> <+> <y>)  (<y> * <y>)  (<y> / <y>)  (<y> <+> <x>)  (<x> * <y>)  (<y> * <x>)
        (<y> ** 2)  (-<y>)  <y>.conjugate()  complex(<x>, <f>)  complex(<y>)  <z>[<s>]  opaque(<y>)
        (<y> / <d>)  (<y> if <c> else <y>)  np.conj(<y>)"""),
    "z": _each("""
        (<z> <+> <z>)  (<z> * <z>)  (<z> / <z>)  (<z> * <y>)  (<y> * <v>)  (<v> <+> <z>)  (<z> ** 2)
        (<z> ** 3)  <z>.conj()  np.sqrt(<z>)  np.where(<b>, <z>, <y>)  <z>[<w> % 3]  <z>.copy()
        np.roll(<z>, <s>)  <v>.astype(complex)  (<z> if <c> else <z>)"""),
    "c": _each("""
        (<x> <cmp> <x>)  (<x> <cmp> <x>)  (<n> <cmp> <n>)  (<k> <cmp> <n>)
        (<n> <cmp> <x>)  (not <c>)
        (<c> and <c>)  (<c> or <c>)  (<f> < <x> <= <x>)  <b>.any()  np.all(<b>)  <b>[<s>]
        bool(<x>)  np.isnan(<x>)  math.isfinite(<x>)  isinstance(<x>, float)  (maybe is None)
        (<n> in (1, 2, 5))  (<V> is <V>)"""),
    "v": _each("""
        (<v> <*> <v>)  (<v> <*> <v>)  (<v> <+> <v>)  (<v> <*> <x>)  (<x> <*> <v>)  (<v> * <f>)
        (<v> <*> <d>)  (-<v>)  np.abs(<v>)  np.sqrt(np.abs(<v>))  (<v> ** 2)  np.sign(<v>)
        np.floor(<v>)  (np.maximum(<v>, <v>) + False)  (np.minimum(<v>, <f>) + False)  <w>
        (np.clip(<v>, -2, 5) + False)  np.where(<b>, <v>, <v>)  np.where(<b>, <v>, <f>)
        (<v> * <b>)  <v>.copy()  <v>[::-1]  <v>[:]  np.roll(<v>, <s>)  <v>.astype(<float>)
        np.asarray(<v>)  <v>[<w> % 3]  <m>[<s>]  <m>[:, <s>]  <m>.ravel()[:N]  <m>.diagonal()
        (<m>.max(axis=<axis>) + False)  (<E>.sum(axis=<axis>) + False)  (<E> @ <e> + False)
        (np.dot(<e>, <E>) + False)  (np.cumsum(<e>) + False)  np.zeros(N, <dtype>)
        np.ones_like(<v>)  np.full(N, <f>)  np.concatenate((<v>[1:], <v>[:1]))  blend(<v>, <v>)
        (<v> if <c> else <v>)  np.sort(<v> + False)  opaque(<v>)  smooth(<v>)
        (<v> + <v>[:1])  (<v> if maybe is None else maybe)  <z>.real  <z>.imag
        np.abs(<z>)  np.angle(<z>)  np.median(<m>, axis=<axis>)  np.r_[<f>, <v>[1:]]  np.diag(<m>)
        np.linalg.solve(<E> + 99 * np.eye(N), <e> * 1.0)
        (np.convolve(<e>, <e>[:2])[1:] + False)"""),
    "w": _each("""
        (<w> <+> <w>)  (<w> * <w>)  (<w> <+> <k>)  (<w> <&> <w>)  (<w> // <w>)  (<w> % <d>)
        (<w> >> <d>)  (<w> << <w>)  (~<w>)  (<w> + <b>)  <b>.astype(<integer>)  np.cumsum(<w>)
        <m>.argmax(axis=<axis>)  np.where(<b>, <w>, <d>)  whole(<v>).astype(<integer>)
        np.argsort(<v>)"""),
    "b": _each("""
        (<v> <cmp> <v>)  (<v> <cmp> <x>)  (<w> <cmp> <n>)  (<b> <&> <b>)  (~<b>)  np.isfinite(<v>)
        (<m> > <x>).any(axis=<axis>)  np.logical_and(<v>, <b>)  <v>.astype(bool)"""),
    "m": _each("""
        (<m> <*> <m>)  (<m> <+> <m>)  (<m> <*> <v>)  (<m> <*> <x>)  (<v>[:, None] <*> <v>)
        (<m> - <v>[:, None])  <m>.T  <m>.copy()  <m>[:, ::-1]  np.abs(<m>)  np.outer(<v>, <v>)
        (<E> @ <E> + False)  np.where(<b>, <m>, <m>)  np.roll(<m>, <s>, axis=<axis>)  <m>[<w> % 3]
        <m>.reshape(-1).reshape(N, N)  <m>.astype(<float>)  np.zeros_like(<m>)  np.eye(N)
        (<m> - (<m>.max(axis=<axis>, keepdims=True) + False))  blend(<m>, <v>)
        ((<E>[:, None, :] * <E>[None, :, :]).sum(axis=2) + False)  np.diag(<v>)  np.tril(<m>)
        np.sort(<m> + False, axis=<axis>)  <m>[:, <w> % 3]  np.tile(<v>, (N, 1))  (<m>.T * <f>)"""),
    "r": _each("""
        <v>[<b>]  <R>[<R> > <x>]  <r>[1:]  <r>[::2]  <v>[<s>:<s>]  (<r> <*> <x>)  np.diff(<r>)
        np.concatenate([<r>, <v>])[-40:]  np.append(<r>, <f>)[-40:]  np.arange(<i> % 5)
        np.array([<f>, <k>, <V>[0]])  np.zeros(<n> % 4)  np.repeat(<r>, 2)[-40:]"""),
}

#: Lines of one statement are separated by "; ".
STATEMENTS = _each("""
    <N> = <n>  <N> = <n>  <N> <+>= <n>  <N> = <n> % <modulus>  <K> = <k>  <K> <+>= <k>
    <X> = <x>  <X> = <x>  <X> = <x> % 7  <X> <+>= <x>  <X> *= <f>  <X> = 0.5 * <X> + <x>
    <V> = <v>  <V> = <v>  <V> = <v> % 5  <V> = 0.5 * <V> + <v>  <W> = <w>  <M> = <m>
    <M> = <m> % 3  <R> = <r>  <X>, <X> = <x>, <x>  <V>, <V> = <V>, <v>  <N>, <X> = divmod(<n>, <d>)
    <V> <*>= <v>  <V> <+>= <x>  <V> *= <f>  <W> <+>= <w>  <W> <&>= <d>  <M> <+>= <v>  <M> <+>= <m>
    <V>[<s>] = <k>  <V>[<s>] <+>= <d>  <W>[<s>] = <n>  <M>[<s>, <s>] = <d>  <W>[<b>] += 1
    f0[<s>] = <x>  f0[<s>] <+>= <x>  f0[:] = <v>  f0[<b>] = <x>  f0[<w> % 3] = <v>  <V> = f0
    f0[1:] = f0[:-1] <*> <x>  f0[:-1] = <v>[1:]  f0[::-1] = f0  f0.fill(<f>)  <V> = f1[<s>]
    f1[<s>] = <v>  f1[:, <s>] = <v>  f1[<s>, <s>] = <x>  f1[...] = f1.T <+> <m>  <M> = f1
    f1[1:-1, 1:-1] = 0.25 * (f1[:-2, 1:-1] + <M>[2:, 1:-1] + f1[1:-1, 2:])  f1[f1 > <x>] = <f>
    <V>[1:] <+>= <V>[:-1]  v0[1:] = v0[:-1] + 1  v1[::-1] = v1  m0[<s>] = m0[:, <s>]  m1 += m1.T
    v2[0], v2[-1] = v2[-1], v2[0]  np.add(<v>, <v>, out=<V>)  np.multiply(<v>, <f>, out=f0)
    before = <V> + 1; <V>[<s>] = <d>; <V> = before * <V>  view = <V>[1:]; view <+>= <d>
    copy = <V>.copy(); copy[1:] = <d>; <V> = copy  bump(<V>, <s>)  np.add.at(f0, <w> % 3, <f>)
    items.append(<x>)  items.append(<x>)  items[-1] = <x>  items.append(<x>); <X> = items.pop(0)
    kept.append(<v>)  kept[:] = kept[-3:]  pair = (<x>, <x>)  <X>, <X> = pair  table['a'] = <x>
    <Y> = <y>  <Y> <+>= <y>  <Y> *= <y>  <Z> = <z>  <Z> *= <z>  <Z> <+>= <y>  <Z>[<s>] = <y>
    <Z>[<b>] *= <y>  <Z>.imag[1:] = <f>  np.fill_diagonal(f1, <x>)  f1[:, [0, 1]] = <m>[:, [1, 0]]
    maybe = <v> if <c> else None  <V>, <X> = split(<v>)  <X> = [<x> + j for j in range(3)][<i> % 3]
""")

#: These often raise, and are not tried out beforehand.
HAZARDS = _each("""
    <X> = <v>[<i>]  <X> = <d> / (<i> - 3)  <N> = <n> // (<i> % 5 - 4)  <X> = items[<i>]
    <V> = <v> + <r>[:2]  <X> = <r>.max() + False  <W>[<s>] = <big>  <K> = <k> + <big>
    <X> = math.sqrt(<x>)  <N> = int(<x>)  <W> += <v>  <N> = <n> >> (3 - <i>)  f0[<i>] = <x>
    <X> = 1 if <v> else 0  assert <c>  <X> = table['b']  <V> = <v>[<w>]  <X> = checked(<x>)
""")

#: Values that may differ in their last bits. Nothing reads them again.
ROUNDED = _each("""
    np.exp(-np.abs(<v> * 1.0))  np.tanh(<v>)  np.log(np.abs(<v> * 1.0) + 1)  np.tanh(<x> * 1.0)
    (<v> % 1.5).sum()  (<m> % 1.5).mean(axis=<axis>)  (<m> % 1.5) @ (<v> % 1.5)  <e>.std()
    np.linalg.norm(<v> % 1.5)  np.abs(np.exp(1j * (<v> % 1.5)) + 2)  np.fft.fft(<v> % 1.5).real[0]
""")

LOOPS = _each("""
    for {i} in range({trips}):  for {i} in range({trips}):  for {i} in range({trips}, 0, -1):
    for {i} in range(1, 2 * {trips}, 2):  for {i} in range(N):  for {i} in range(<n> % 6):
    for {i}, <X> in enumerate(<v>):  for {i}, <V> in enumerate(<m>):  for {i} in (0, 2, 5):
    for {i}, <X> in zip(range({trips}), <v>):  for {i} in reversed(range({trips})):
""")

CAUGHT = _each("""
    Exception  Exception  (ArithmeticError, LookupError, ValueError, TypeError)  IndexError
    ArithmeticError  ValueError
""")

PRELUDE = """\
import functools
import math

import numpy as np

from tests.differential.values import array

GAIN = 0.75
"""

#: A program gets those that it calls.
HELPERS = {
    "blend": "def blend(a, b, share=0.25):\n    return a * (1 - share) + b * share",
    "bump": "def bump(a, at):\n    a[at] += 1",
    "checked": "def checked(x):\n    if x > 2:\n        raise ValueError(x)\n    return x",
    "collatz_step": "def collatz_step(n):\n    return 3 * n + 1 if n % 2 else n // 2",
    "first_above": (
        "def first_above(a, bar):\n    for item in a:\n        if item > bar:\n"
        "            return item\n    return 0"
    ),
    "opaque": "opaque = functools.partial(lambda value: value)",
    "smooth": (
        "def smooth(a):\n    out = a * 1.0\n    out[1:-1] = (a[:-2] + a[2:]) / 2\n    return out"
    ),
    "split": "def split(a):\n    return a - a[0], a[0]",
    "whole": "def whole(a):\n    return np.where((a >= 0) & (a < 100), a, 1)",
}
