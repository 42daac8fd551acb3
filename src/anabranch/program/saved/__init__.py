"""The program file. It is data: see `policy` for all that it may name, and docs/formats.md."""

from anabranch.program.saved.description import Contents
from anabranch.program.saved.reading import binding_advice, read_program
from anabranch.program.saved.writing import write_program

__all__ = ["Contents", "binding_advice", "read_program", "write_program"]
