import contextlib
import itertools
import logging
import sys
import traceback

import numpy as np
import pytest

from tests.frontend.support import described, nodes_of


def test_a_singular_matrix_breaks_the_loop(agree):
    def invert(matrices):
        done = 0
        for matrix in matrices:
            try:
                np.linalg.inv(matrix)
            except np.linalg.LinAlgError:
                break
            else:
                done += 1
        return done

    assert agree(invert, ([np.eye(2), np.zeros((2, 2)), np.eye(2)],)) == ("returned", 1)


def test_every_way_out_passes_through_finally(agree):
    def leave(log, inner, outer):
        for i in range(2):
            try:
                try:
                    if inner == "break":
                        break
                    if inner == "continue":
                        continue
                    if inner == "return":
                        return i
                    if inner == "raise":
                        raise KeyError(i)
                finally:
                    log.append(("inner", i, type(sys.exception())))
                    i += 10
                    if outer == "raise":
                        raise OSError
                    if outer == "continue":
                        continue  # noqa: B012
                log.append("after")
            finally:
                log.append("outer")
        return "end"

    ways = itertools.product(
        ["break", "continue", "return", "raise", ""], ["raise", "continue", ""]
    )
    agree(leave, *(([], *way) for way in ways))
    agree(lambda *arguments: [leave(*arguments)], ([], "return", ""), ([], "break", ""))


def test_finally_bodies_are_not_duplicated(module):
    lines = ["def f(x):"]
    for depth in range(1, 10):
        pad = "    " * depth
        lines += [f"{pad}try:", f"{pad}    if x: return 1", f"{pad}finally:"]
    made = module("\n".join([*lines, "    " * 10 + "x.append(1)"]))
    assert len(nodes_of(made.f, [])) < 400


def test_clauses_are_tried_in_order_and_their_name_is_unbound_after(agree):
    def catch(error, kinds):
        caught = "before"
        try:
            raise error
        except (KeyError, IndexError) as caught:
            result = type(caught)
        except kinds:
            return caught
        except Exception as caught:
            return caught.args
        return result, caught

    agree(catch, (KeyError, ()), (OSError(), OSError), (OSError(1), ()), (OSError, 5), (5, ()))


def test_context_cause_and_bare_raise(agree):
    def again():
        raise

    def handle(how):
        try:
            {}["key"]
        except KeyError as error:
            if how == "op":
                return 1 // len("")
            if how == "call":
                int.from_bytes(None)
            if how == "from":
                raise ValueError from error
            if how == "hide":
                raise ValueError from None
            if how == "nested":
                try:
                    [][0]
                except IndexError as inner:
                    if inner.__context__ is not error:
                        return "lost"
                    raise OSError  # noqa: B904
            if how == "earlier":
                try:
                    [][0]
                except IndexError:
                    raise error  # noqa: B904
            if how == "helper":
                again()
            if how == "bare":
                raise
        again()

    ways = ["op", "call", "from", "hide", "nested", "earlier", "helper", "bare", ""]
    agree(handle, *((how,) for how in ways))


def test_a_handler_can_log_its_exception(jit, caplog):
    def careful(x):
        try:
            return 1 / x
        except ZeroDivisionError:
            logging.getLogger("user").exception("failed")
            text = traceback.format_exc()
        return text, sys.exc_info()

    text, after = jit(careful).run_sync(0)
    assert "return 1 / x" in text and after == (None, None, None)
    assert caplog.records[0].exc_info[0] is ZeroDivisionError


def test_an_error_in_an_inlined_helper_has_the_users_traceback(jit):
    def inner(x):
        return x[5]

    def outer(x):
        try:
            return inner(x)
        finally:
            x.append(1)

    with pytest.raises(IndexError) as caught:
        jit(outer).run_sync([])
    frames = traceback.extract_tb(caught.value.__traceback__)
    ours = [(frame.name, frame.line) for frame in frames if frame.name in ("outer", "inner")]
    assert ours == [("outer", "return inner(x)"), ("inner", "return x[5]")]


def test_assert_evaluates_its_message_only_on_failure(jit, module):
    made = module("def f(x, log):\n    assert 0 < x < 5, log.append(x) or f'bad {x}'")
    log = []
    jit(made.f).run_sync(1, log)
    with pytest.raises(AssertionError, match="bad 7"):
        jit(made.f).run_sync(7, log)
    assert log == [7]


class Manager:
    def __init__(self, log, on_exit):
        self.log, self.on_exit = log, on_exit

    def __enter__(self):
        self.log.append("enter")
        return 1, 2

    def __exit__(self, kind, error, trace):
        self.log.append((kind, described(error), trace is None, type(sys.exception())))
        if self.on_exit == "raise":
            raise OSError
        return self.on_exit == "suppress"


def test_with_leaves_its_managers_however_the_block_ends(agree):
    def managed(log, how, on_exit):
        for _ in range(2):
            with Manager(log, ""), Manager(log, on_exit) as (a, b):
                if how == "raise":
                    raise KeyError
                if how == "return":
                    return a + b
                if how == "break":
                    break
                late = a
        return late

    ways = itertools.product(["raise", "return", "break", ""], ["raise", "suppress", ""])
    agree(managed, *(([], *way) for way in ways))


def test_errstate_and_generator_managers(agree):
    @contextlib.contextmanager
    def ignoring(kind):
        try:
            yield
        except kind:
            pass

    def divide(x, manager):
        result = None
        with ignoring(FloatingPointError), np.errstate(divide="raise"):
            for _ in range(2):
                result = 1.0 / x
        with manager or contextlib.nullcontext():
            return result

    agree(divide, (np.ones(2), None), (np.zeros(2), None), (np.ones(2), "no manager"))


def test_except_star_splits_and_merges_groups(agree):
    def split(log, error, how):
        try:
            raise error
        except* KeyError as keys:
            log.append(len(keys.exceptions))
            if how == "again":
                raise
            if how == "new":
                raise OSError  # noqa: B904
        except* IndexError:
            log.append("index")
        return "handled"

    mixed = ExceptionGroup("", [KeyError(), ExceptionGroup("", [KeyError(), ValueError()])])
    errors = [mixed, ExceptionGroup("", [KeyError(), IndexError()]), ValueError()]

    def run(log, at, how):
        return split(log, errors[at], how)

    agree(run, *(([], at, how) for at in range(3) for how in ("again", "new", "")))
    agree(split, ([], KeyError, ""), ([], KeyError, "again"))
