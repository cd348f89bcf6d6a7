import pytest

from tests.support.attestation import Site
from tests.support.device_service import public_socket_path


@pytest.fixture
def idle_site(tmp_path):
    with public_socket_path() as path:
        yield Site(path, tmp_path)


@pytest.fixture
def site(idle_site):
    with idle_site.serving():
        yield idle_site
