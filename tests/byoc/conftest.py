import pytest

from relay_explorer.examples import accelerator


@pytest.fixture(autouse=True)
def sound_accelerator():
    yield
    accelerator.mend()
    accelerator.register()
