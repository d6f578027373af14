import pytest

from tests.tenants.imports.samples import Importer


@pytest.fixture
def importer(cast):
    assert cast.server
    return Importer(cast.api(cast.operator))
