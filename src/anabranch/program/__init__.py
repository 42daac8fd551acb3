"""Stream programs as data: task records, their checks, their listing and their file."""
