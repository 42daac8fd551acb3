"""The region compiler: tasks, labels and jumps to one function."""
