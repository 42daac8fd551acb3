"""The public objects, which join the compiler to the runtime: `jit`, `Program` and the rest."""
