"""The demo service, on a real server and client over loopback."""

import json
import socket
import threading

import numpy as np
import pytest

from tests.runtime.loops import HANG, wait_until

httpx = pytest.importorskip("httpx")
uvicorn = pytest.importorskip("uvicorn")
service = pytest.importorskip("demos.service")

ENDLESS = {"size": 40, "tolerance": 0, "deadline": 60}


@pytest.fixture(scope="module")
def client():
    server = uvicorn.Server(uvicorn.Config(service.app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=address, timeout=HANG, trust_env=False) as client:
            yield client
        server.should_exit = True
        thread.join(HANG)
    assert service.app.state.runtime.closed


def running(client):
    return client.get("/statistics").json()["running"]


def test_a_solve_that_has_time_gives_numpys_answer(client):
    answer = client.get("/solve", params={"size": 20, "deadline": HANG}).json()
    *_, (sweeps, _, middle) = service.heat.__wrapped__(20, 1e-6)
    assert (answer["converged"], answer["sweeps"]) == (True, sweeps)
    np.testing.assert_allclose(answer["middle"], middle)


def test_a_deadline_gives_the_last_iterate(client):
    for deadline in 0.1, 0.5, 2, 8:
        response = client.get("/solve", params=ENDLESS | {"deadline": deadline})
        if response.status_code != 504:
            break
    answer = response.json()
    assert answer["sweeps"] > 0 and not answer["converged"]
    assert running(client) == 0


def test_a_deadline_before_the_first_iterate_is_an_error(client):
    assert client.get("/solve", params={"size": 1000, "deadline": 1e-4}).status_code == 504


def test_progress_is_streamed_in_order_to_the_end_or_the_deadline(client):
    lines = [json.loads(line) for line in client.get("/progress?size=20").iter_lines()]
    assert [line["sweeps"] for line in lines] == list(range(100, 100 * len(lines) + 1, 100))
    assert [line["converged"] for line in lines[-2:]] == [False, True]
    assert client.get("/progress", params=ENDLESS | {"deadline": 0.05}).status_code == 200
    assert running(client) == 0


def test_work_stops_when_a_streaming_client_leaves(client):
    with client.stream("GET", "/progress", params=ENDLESS) as response:
        lines = response.iter_lines()
        assert json.loads(next(lines))["sweeps"] == 100
        assert running(client) == 1
    wait_until(lambda: running(client) == 0)


def test_work_stops_when_a_waiting_client_leaves(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"GET /solve?tolerance=0&deadline=60 HTTP/1.1\r\nHost: test\r\n\r\n")
        wait_until(lambda: running(client) == 1)
    wait_until(lambda: running(client) == 0)


@pytest.mark.parametrize("query", ["size=100000", "tolerance=nan", "deadline=0"])
def test_a_problem_out_of_bounds_is_refused(client, query):
    assert client.get(f"/solve?{query}").status_code == 422
