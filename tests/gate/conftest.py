import pytest
from gate.scenes import switch_advice_off


@pytest.fixture(params=["advice", pytest.param("no advice", marks=pytest.mark.more)])
def with_or_without_advice(request, monkeypatch):
    """For the tests of a promise, which has to hold either way."""
    if request.param == "no advice":
        switch_advice_off(monkeypatch)
