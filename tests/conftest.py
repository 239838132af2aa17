import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

os.environ["ONNXDIFF_TRACEBACK"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--windows-files", action="store_true", help="Fail on replacing or deleting an open or mapped file."
    )


@pytest.fixture
def windows_files():
    from tests import windows_files

    if not windows_files.IS_AVAILABLE:
        yield
        return
    with windows_files.enforced() as refusals:
        yield
    assert not refusals


@pytest.fixture(autouse=True)
def _windows_files_on_request(request):
    if request.config.getoption("--windows-files"):
        request.getfixturevalue("windows_files")
