import pytest


@pytest.fixture(params=[False, True], ids=["full", "light"])
def light(request):
    """Runs a test with both values of `Setting.light`."""
    return request.param
