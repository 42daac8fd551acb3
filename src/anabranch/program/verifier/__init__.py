"""Checks a program in three tiers. It shares no code with the compiler or its flow analysis.

`structure` holds for every program. `sections` and `unset` prove a fork-join program free of
deadlocks, races and reads of unset slots. Any other program is valid but unproved. What only a run
can know, whether two inputs are one array, is left to `premises`.
"""

from dataclasses import dataclass

from anabranch.program.code import Code
from anabranch.program.verifier.blocks import ENTRY, reachable_blocks
from anabranch.program.verifier.premises import Premises
from anabranch.program.verifier.structure import check_structure
from anabranch.program.verifier.subject import Subject, Unproved
from anabranch.program.verifier.unset import check_reads

__all__ = ["ENTRY", "Premises", "Verdict", "verify_code"]


@dataclass(frozen=True)
class Verdict:
    """What is known of a valid program. It is true if the program is proved."""

    proved: bool
    #: Why it is not proved.
    reason: str = ""

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        if self.proved:
            return "proved: no deadlock, no race and no read of an unset slot"
        return f"unproved: {self.reason}"


def verify_code(code: Code) -> Verdict:
    """Raise `ProgramError` for an invalid program, in time linear in its size."""
    check_structure(code)
    reasons = []
    for function in code.functions:
        subject = Subject(code, function)
        try:
            check_reads(subject, reachable_blocks(subject))
        except Unproved as unproved:
            reasons.append(str(unproved))
    return Verdict(not reasons, "; ".join(reasons))
