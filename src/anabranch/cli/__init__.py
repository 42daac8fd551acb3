"""The `anabranch` command."""

from anabranch.cli.driver import main

__all__ = ["main"]
