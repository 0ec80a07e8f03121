import pytest


@pytest.fixture(params=["sqlite", "bigtable"])
def url(request, tmp_path):
    """Each kind of table, not yet created."""
    is_local = request.param == "sqlite"
    return f"sqlite:{tmp_path / 'a b?.sqlite'}" if is_local else request.getfixturevalue("bigtable_url")
