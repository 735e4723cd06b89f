import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fracdask.workflows.simulation import simulate_city, write_city

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data; tests that use it are skipped without it."""
    folder = os.environ.get("FRACDASK_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FRACDASK_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def city(tmp_path_factory):
    """A folder with a small simulated city: image.tif, reference.tif and truth.tif."""
    folder = tmp_path_factory.mktemp("city")
    write_city(simulate_city(side=100), folder, patches=4)
    return folder
