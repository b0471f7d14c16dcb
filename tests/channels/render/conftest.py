import pytest


@pytest.fixture(params=["telegram", "slack", "discord"], scope="session")
def name(request):
    return request.param
