"""Helper threads that claim blocks of large kernels."""


class Team:
    def __init__(self, helpers: int) -> None:
        self.helpers = helpers

    def set_spare(self, count: int) -> None:
        """Say how many workers are idle, and so how many helpers a kernel may use."""

    def close(self) -> None:
        """End the helper threads."""
