import os
import tempfile

import pytest


def pytest_configure(config):
    # Workers of pytest-xdist inherit the folder, and share what they compile.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="anabranch-", ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["ANABRANCH_CACHE"] = cache.name


@pytest.fixture(params=[["native", "numpy"], ["numpy"]], ids=["native", "numpy"])
def processors(request):
    return request.param
