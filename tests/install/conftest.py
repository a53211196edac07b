from pathlib import Path

import pytest
from trial import BUILD, install_and_move


@pytest.fixture(scope="session")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return install_and_move(BUILD, tmp_path_factory.mktemp("installed"))
