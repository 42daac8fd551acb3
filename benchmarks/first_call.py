"""The time and memory of a program's first call, in a new process with nothing cached."""

import compileall
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

import anabranch
from benchmarks.contenders import CONTENDERS


def measure(contender, function, arguments):
    """Seconds taken, and bytes by which the peak resident size rose (None if unknown)."""
    # As pip leaves every package, though not an editable one.
    compileall.compile_dir(Path(anabranch.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        # The inputs come ready made, or the temporaries of making them would set the peak.
        job = Path(folder, "job.pickle")
        with job.open("wb") as file:
            pickle.dump((contender, function, arguments), file, protocol=5)
        cold = {"ANABRANCH_CACHE": f"{folder}/cache", "JAX_ENABLE_COMPILATION_CACHE": "false"}
        output = subprocess.check_output(
            [sys.executable, "-m", __name__, job],
            env=os.environ | cold,
            cwd=Path(__file__).parents[1],
        )
    return json.loads(output)


def _peak_resident_bytes():
    if sys.platform == "linux":
        # Here `getrusage` would start from the parent's peak.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        try:
            import psutil
        except ImportError:
            return None
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def _run(job):
    with open(job, "rb") as file:
        contender, function, arguments = pickle.load(file)
    call = CONTENDERS[contender](function)
    before, start = _peak_resident_bytes(), time.perf_counter()
    await call(*arguments)
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, before and _peak_resident_bytes() - before]))


if __name__ == "__main__":
    trio.run(_run, sys.argv[1])
