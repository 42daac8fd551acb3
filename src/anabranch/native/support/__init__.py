"""The routines, written as IR, that all generated code shares."""
