"""The native processor: tasks, with their labels and jumps, to machine code."""
