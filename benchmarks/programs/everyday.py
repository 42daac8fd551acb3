"""Thirty programs of the kinds that people write in NumPy every day.

They were written without regard to what compiles well; keep them that way. As in
``workloads.py``, ``EVERYDAY[name]`` is ``(function, make_inputs)`` and
``make_inputs(rng, scale)`` returns the arguments.
"""

from .everyday_graphs import GRAPHS
from .everyday_optimisers import OPTIMISERS
from .everyday_sequences import DYNAMIC_PROGRAMS, FILTERS
from .everyday_signals import SIGNALS
from .everyday_simulations import SIMULATIONS

EVERYDAY = FILTERS | SIGNALS | DYNAMIC_PROGRAMS | GRAPHS | OPTIMISERS | SIMULATIONS
