"""Library calls that lean on the frame of their caller."""

import collections
import ctypes
import enum
import logging
import warnings

import numpy as np
import pytest

import anabranch as ab

log = logging.getLogger(__name__)


def test_logs_and_warnings_name_the_users_line(agree):
    def noisy(level):
        records, handler, logger = [], logging.Handler(), logging.Logger("noisy")
        handler.emit = records.append
        logger.addHandler(handler)
        logger.log(level, "one")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.warn("two", stacklevel=1)
        return records[0].funcName, records[0].lineno, caught[0].filename, caught[0].lineno

    agree(noisy, (logging.INFO,))


def test_a_class_made_by_a_call_belongs_to_the_users_module(agree):
    def make():
        made = collections.namedtuple("Point", "x y"), enum.Enum("Side", "a b"), type("T", (), {})
        return [kind.__module__ for kind in made]

    assert agree(make) == ("returned", [__name__] * 3)


def test_an_array_outlives_its_last_use_once_its_address_is_taken(agree):
    def peek(n):
        total = 0.0
        for _ in range(n):
            values = np.arange(1000.0) + 1
            address = values.ctypes.data
            other = np.zeros(1000) + 7
            total += ctypes.c_double.from_address(address).value + other[0]
        return total

    assert agree(peek, (300,)) == ("returned", 2400.0)


def test_a_function_that_logs_can_be_saved(tmp_path):
    def double(x):
        log.info("doubling")
        return 2 * x

    with pytest.warns(UserWarning, match="Bind by name"):
        (name,) = ab.jit(double).compile(1).save(tmp_path / "double.abp")
    said = []
    assert ab.load(tmp_path / "double.abp", kernels={name: said.append}).run_sync(2) == 4
    assert said == ["doubling"]
