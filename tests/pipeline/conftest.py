import pytest

from tests.support.emulator import create_table
from tests.support.jobs import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=["sqlite", "bigtable"])
def on_either_table(request, tmp_path):
    """The project on each kind of table, which has the families f and g."""
    if request.param == "sqlite":
        return Project(tmp_path)
    url = request.getfixturevalue("bigtable_url")
    create_table(url, ["f", "g"])
    return Project(tmp_path, table=url)
