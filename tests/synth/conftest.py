import pytest

from convchain.synth.stimulus import record_network
from tests.support.small import SMALL


@pytest.fixture(scope="session")
def network_recording():
    return record_network(SMALL)
