"""Writing IR and turning it into machine code. Nothing here knows of tasks."""
