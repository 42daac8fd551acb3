import asyncio
import io
import itertools
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console
from rich.progress import Progress

import anabranch as ab
from tests.runtime.loops import HANG, on_both_loops, opaque


@ab.jit
def halvings(n, scale=1):
    """Endless for 0, and a ZeroDivisionError for 1."""
    steps = 0
    while n != 1:
        n, steps = n // 2, steps + 1
    return scale * steps + 0 // steps


@ab.jit
def call(function):
    return function()


@pytest.fixture(params=["workers", "threads"])
def executor(request):
    with ThreadPoolExecutor(4) as pool:
        yield pool if request.param == "threads" else None


@on_both_loops
async def test_results_come_in_the_order_of_the_items(loop, executor):
    items = ((2**n, 10) for n in range(40, 0, -1))
    assert await halvings.map(items, executor=executor) == list(range(400, 0, -10))
    assert await halvings.map([], executor=executor) == []


@on_both_loops
async def test_a_failure_names_its_item_and_stops_the_rest(loop, executor):
    items = itertools.chain([(0,), (4,), (1,)], itertools.repeat((0,)))
    with ab.Runtime(2) as runtime:
        with pytest.raises(ZeroDivisionError) as raised:
            await halvings.options(runtime=runtime).map(items, executor=executor, concurrency=4)
        assert runtime.statistics().running == 0
    assert raised.value.__notes__[-1] == "in item 2 of halvings.map"


@on_both_loops
async def test_failures_are_returned_in_place_on_request(loop, executor):
    results = await halvings.map([(2,), (1,), (), (4,)], executor=executor, return_exceptions=True)
    assert [type(result) for result in results] == [int, ZeroDivisionError, TypeError, int]


@on_both_loops
async def test_a_cancel_stops_every_item(loop, executor):
    with ab.Runtime(2) as runtime:
        async with loop.scope(0.05) as scope:
            await halvings.options(runtime=runtime).map(itertools.repeat((0,)), executor=executor)
        assert scope.caught
        assert runtime.statistics().running == 0


async def test_items_are_taken_only_as_there_is_room(executor):
    finished, leads, trio_of_calls = [], [], threading.Barrier(3)

    def items():
        for index in range(12):
            leads.append(index + 1 - len(finished))
            yield (opaque(lambda: finished.append(trio_of_calls.wait(HANG))),)

    with ab.Runtime(8) as runtime:
        await call.options(runtime=runtime).map(items(), executor=executor, concurrency=3)
    assert max(leads) == 3


async def test_an_item_that_is_not_a_tuple_is_refused(executor):
    with pytest.raises(TypeError, match=r"item 1 of halvings.map .*ndarray.*\n.*zip\(xs\)"):
        await halvings.map([(2,), np.ones(2)], executor=executor)


async def test_a_progress_bar_counts_the_items(capsys):
    await halvings.map([(2,)] * 7, progress=True)
    assert "7/7" in capsys.readouterr().err
    with Progress(console=Console(file=io.StringIO())) as shared:
        await halvings.map([(2,)] * 3, progress=shared)
    assert [(task.description, task.completed) for task in shared.tasks] == [("halvings", 3)]


async def test_it_runs_on_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        first, second = await halvings.map([(8,), (1,)], executor=pool, return_exceptions=True)
    assert (first, type(second)) == (3, ZeroDivisionError)


async def test_a_result_is_kept_if_its_dask_worker_dies_just_after_giving_it():
    cascade = pytest.importorskip("distributed.cfexecutor")._cascade_future

    class LosesItsWorker(Executor):
        def submit(self, function):
            async def result(raiseit):
                return function()

            async def deliver():
                await cascade(SimpleNamespace(status="lost", _result=result), future)

            future = Future()
            asyncio.run(deliver())
            return future

    assert await halvings.map([(8,), (4,)], executor=LosesItsWorker()) == [3, 2]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
async def test_it_runs_on_a_dask_cluster_and_survives_the_death_of_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")

    def die_once():
        try:
            os.close(os.open(tmp_path / "killed", os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    @ab.jit
    def norm(x, before):
        before()
        time.sleep(0.01)
        return np.sqrt((x * x).sum()), os.getpid()

    items = [(np.full(4, float(n // 2)), die_once if n == 9 else int) for n in range(24)]
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = await norm.map(items, executor=client.get_executor())
        with pytest.raises(ValueError, match="broadcast") as raised:
            await norm.map([(np.ones(2), lambda: np.ones(2) + np.ones(3))], client.get_executor())
    assert [value for value, _ in results] == [2.0 * (n // 2) for n in range(24)]
    assert os.getpid() not in {process for _, process in results}
    assert (tmp_path / "killed").exists()
    assert raised.value.__notes__[-1] == "in item 0 of norm.map"
