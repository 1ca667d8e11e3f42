import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
# For emulated processors: pytest --hypothesis-profile=brief.
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=15)
settings.load_profile("seeded")


@pytest.fixture(params=range(2))
def seed(request):
    return request.param


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def headless_backend():
    # The kernel tests also run where matplotlib is not installed.
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    yield
    plt.close("all")
