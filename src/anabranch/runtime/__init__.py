"""Loading and running programs: stream tasks, workers, events, buffers and cancellation."""
