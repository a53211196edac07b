from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from helpers import COMM, RANK, SIZE
from hypothesis import HealthCheck, Phase, settings

# Every rank must draw the same examples, so nothing may depend on chance or on a clock.
settings.register_profile(
    "ranks",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
    max_examples=50,
)
# For `pytest --hypothesis-profile=thorough`.
settings.register_profile("thorough", settings.get_profile("ranks"), max_examples=1000)
settings.load_profile("ranks")


@pytest.fixture
def folder() -> Iterator[Path]:
    """An empty folder that is the same on every rank."""
    with TemporaryDirectory() as own:
        yield Path(COMM.bcast(own if RANK == 0 else None))
        COMM.Barrier()


@pytest.fixture(scope="session")
def torch_group(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """PyTorch's default process group, with the ranks of MPI."""
    dist = pytest.importorskip("torch.distributed")
    store = COMM.bcast(tmp_path_factory.mktemp("torch") / "store" if RANK == 0 else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", f"file://{store}", rank=RANK, world_size=SIZE)
        yield
        dist.destroy_process_group()
