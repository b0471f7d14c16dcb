import pytest


@pytest.fixture(scope="session")
def shared_database(postgres):
    """One for all these tests, since making and deleting a database takes longer than they do."""
    return postgres.new_database()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("shared_database") if request.param == "postgres" else None
