import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public photos, which is not part of the project."""
    if "FEDINSPECT_DATA" not in os.environ:
        pytest.skip("set FEDINSPECT_DATA to the folder of public photos")
    return Path(os.environ["FEDINSPECT_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDINSPECT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
