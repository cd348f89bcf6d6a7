"""A faulty server alone makes stock Paramiko violate these properties, and the monitors see it.

With the defaults the same cases violate none of them: tests/hardening/test_scripted_servers.py.
"""

import pytest

from tests.support.scripted.catalogue import CASES
from tests.support.scripted.runner import Paramiko

AUDIT = {"RVTEE_DEVICE": "none", "RVTEE_HARDEN": "0", "RVTEE_MODE": "warn"}
KEX_SECRETS_ERASED = 17  # stock Paramiko violates it against any server


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with Paramiko(tmp_path_factory.mktemp("stock"), 20, rvtee=True, **AUDIT) as client:
        yield client


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.stock_violates])
def test_the_monitors_expose_stock_paramiko(stock, name):
    case = CASES[name]
    result = stock.play(case)
    assert set(result.violated) - {KEX_SECRETS_ERASED} == {*case.stock_violates, *case.warns}, result


def test_an_ordinary_server_provokes_nothing(stock):
    assert stock.play(CASES["an ordinary session"]).violated == [KEX_SECRETS_ERASED]


def test_each_property_that_a_server_can_provoke_has_a_case():
    provoked = {number for case in CASES.values() for number in case.stock_violates}
    assert provoked == {7, 14, 15, 19, 21, 23, 25, 26, 30, 31, 32, 34}
