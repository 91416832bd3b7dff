import pytest

from tests.engines.daemons import Daemons, require_confinement


@pytest.fixture(scope="module", autouse=True)
def _confined():
    require_confinement()


@pytest.fixture(scope="module")
def daemons(_confined, tmp_path_factory):
    with Daemons(tmp_path_factory.mktemp("daemons")) as made:
        yield made
