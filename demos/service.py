"""A solver behind an endpoint: deadlines, streamed progress, and no work for a client that left.

python demos/service.py
curl '127.0.0.1:8000/solve?size=400&deadline=0.2'
curl -N '127.0.0.1:8000/progress?size=200'
curl 127.0.0.1:8000/statistics
"""

import argparse
import asyncio
import json
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

import anabranch as ab

SWEEPS_PER_REPORT = 100


@ab.jit
def heat(size, tolerance):
    """The steady temperature of a plate with one hot edge, by Jacobi sweeps."""
    plate = np.zeros((size, size))
    plate[0] = 100.0
    sweeps, change = 0, np.inf
    while change >= tolerance:
        before = plate.copy()
        for _ in range(SWEEPS_PER_REPORT):
            plate[1:-1, 1:-1] = 0.25 * (
                plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
            )
        sweeps, change = sweeps + SWEEPS_PER_REPORT, np.abs(plate - before).max()
        yield sweeps, change, plate[:, size // 2]


class Problem(BaseModel):
    size: int = Field(100, ge=3, le=1000)
    tolerance: float = Field(1e-6, ge=0, le=100)
    deadline: float = Field(5.0, gt=0, le=60, description="in seconds")


def report(iterate, problem):
    sweeps, change, middle = iterate
    converged = bool(change < problem.tolerance)
    return {"sweeps": sweeps, "change": change, "converged": converged, "middle": middle.tolist()}


@asynccontextmanager
async def lifespan(app):
    async with ab.Runtime(max_runs=32) as app.state.runtime:
        app.state.heat = heat.options(runtime=app.state.runtime)
        await app.state.heat.prepare(100, 1e-6)
        yield


app = FastAPI(title="anabranch demo", lifespan=lifespan)


@asynccontextmanager
async def until_deadline_or_disconnect(request, seconds):
    async def watch():
        while (await request.receive())["type"] != "http.disconnect":
            pass
        if not timeout.expired():
            timeout.reschedule(0)

    with suppress(TimeoutError):
        async with asyncio.timeout(seconds) as timeout:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()


@app.get("/solve")
async def solve(problem: Annotated[Problem, Query()], request: Request):
    """The solution or, if the deadline comes first, the last iterate."""
    latest, last = app.state.heat.options(read_ahead="latest"), None
    async with (
        until_deadline_or_disconnect(request, problem.deadline),
        latest.iterate(problem.size, problem.tolerance) as iterates,
    ):
        async for iterate in iterates:
            last = iterate
    if last is None:
        raise HTTPException(504, "the deadline passed before the first iterate")
    return report(last, problem)


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"

    async def __call__(self, scope, receive, send):
        # Starlette would leave the generator of a client that has gone to the garbage collector.
        async with aclosing(self.body_iterator):
            await super().__call__(scope, receive, send)


@app.get("/progress")
async def progress(problem: Annotated[Problem, Query()]):
    """A line of JSON for each iterate. A slow client slows the solver, and fills no buffer."""
    deadline = asyncio.get_running_loop().time() + problem.deadline

    async def lines():
        async with app.state.heat.iterate(problem.size, problem.tolerance) as iterates:
            with suppress(TimeoutError, StopAsyncIteration):
                while True:
                    async with asyncio.timeout_at(deadline):
                        iterate = await anext(iterates)
                    yield json.dumps(report(iterate, problem)) + "\n"

    return Lines(lines())


@app.get("/statistics")
async def statistics():
    return app.state.runtime.statistics()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000)
    uvicorn.run(app, host="127.0.0.1", port=parser.parse_args().port)
