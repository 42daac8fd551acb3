import pytest


@pytest.fixture(params=[["native", "numpy"], ["numpy"]], ids=["native", "numpy"])
def processors(request):
    return request.param
