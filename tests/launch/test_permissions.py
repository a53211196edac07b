"""Who may read output."""

import errno
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from models import merge, snapshot, split
from program import assert_names, assign, get, load, mpirun, run, run_well, save
from safetensors.numpy import save_file
from test_checkpoints import output_of

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
ROWS = [{"match": "*", "axis": 0}]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def usual_umask() -> Iterator[None]:
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(path: str, mode: int) -> None:
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".npy"):
        np.save(path, np.arange(4))
    else:
        save_file({"w": np.arange(4)}, path)
    os.chmod(path, mode)


def files_of(path: str) -> list[Path]:
    return list(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]


def modes(path: str) -> set[int]:
    return {file.stat().st_mode & 0o777 for file in files_of(path)}


def acl(group: int, user_1234: int, others: int = 0) -> bytes:
    rights = [(1, 6, -1), (2, user_1234, 1234), (4, group, -1), (16, 4, -1), (32, others, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in rights)


def set_acl(path: str | Path, value: bytes, kind: str = ACCESS) -> None:
    try:
        os.setxattr(path, kind, value)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL):
            raise
        pytest.skip("the file system takes no ACL")


def test_a_split_or_a_merge_is_as_private_as_its_source() -> None:
    expected = {0o644: 0o644, 0o444: 0o644, 0o640: 0o640, 0o600: 0o600, 0o604: 0o600}
    requests = []
    for mode in expected:
        write(f"{mode}.safetensors", mode)
        requests += [split(f"{mode}.safetensors", f"{mode}-tp", 2, ROWS)]
        requests += [
            merge(f"{mode}-tp", f"{mode}-hub"),
            merge(f"{mode}-hub", f"{mode}-.safetensors"),
        ]
    write("home/w.safetensors", 0o644)
    os.chmod("home", 0o700)
    write("old.safetensors", 0o664)
    requests += [merge("home", "outside.safetensors"), merge("home", "home/inside.safetensors")]
    run_well([*requests, merge(f"{0o600}-tp", "old.safetensors")], before=mpirun(2))
    for mode, result in expected.items():
        for kind in ("tp", "hub", ".safetensors"):
            assert modes(f"{mode}-{kind}") == {result}
    assert modes("outside.safetensors") == modes("old.safetensors") == {0o600}
    assert modes("home/inside.safetensors") == {0o644}
    os.umask(0o077)
    run_well([merge(f"{0o640}-tp", "masked.safetensors")])
    assert modes("masked.safetensors") == {0o600}


def test_what_the_program_saves_is_as_private_as_what_went_into_it() -> None:
    for name in ("secret", "p1"):
        write(f"{name}.npy", 0o600)
    for name in ("x", "p0"):
        write(f"{name}.npy", 0o644)
    output_of("get x[ids] x=x.npy ids=secret.npy -o picked.npy")
    requests = [load("secret"), load("x"), get("x[1:]"), save("y", "open.npy")]
    requests += [get("secret > 1", "z", layout="S0"), save("z", "z{rank}.npy")]
    requests += [load("p", "S0", "2", "p{rank}.npy"), save("p", "joined.npy")]
    run_well([*requests, assign("y[0]", "secret[0]"), save("x", "written.npy")])
    assert modes("open.npy") == {0o644}
    for name in ("picked", "z0", "z1", "joined", "written"):
        assert modes(f"{name}.npy") == {0o600}, name


def test_new_pieces_are_as_private_as_the_old() -> None:
    write("w.safetensors", 0o644)
    run_well([split("w.safetensors", "tp", 1, ROWS)])
    write("hub/model.safetensors", 0o640)
    for file in files_of("tp"):
        file.chmod(0o600)
    run_well([split("w.safetensors", "tp", 3, ROWS), merge("w.safetensors", "hub")])
    assert (modes("tp"), modes("hub")) == ({0o600}, {0o640})


def test_acls_are_kept_and_heeded() -> None:
    write("w.safetensors", 0o644)
    run_well([split("w.safetensors", "tp", 2, ROWS)])
    shared = acl(group=0, user_1234=4)
    for name in ("own.safetensors", "denied.safetensors", "team/plain.safetensors"):
        write(name, 0o640)
    for file in ["own.safetensors", *files_of("tp")]:
        set_acl(file, shared)
    set_acl("denied.safetensors", acl(group=4, user_1234=0, others=4))
    set_acl("team", shared, DEFAULT)
    requests = [load("x", path="own.safetensors"), save("x", "own.safetensors")]
    requests += [split("tp", "tp", 3), merge("w.safetensors", "team/plain.safetensors")]
    requests += [merge("own.safetensors", "team/new.safetensors")]
    run_well([*requests, merge("denied.safetensors", "copy.safetensors")])
    for file in ["own.safetensors", *files_of("tp")]:
        assert os.getxattr(file, ACCESS) == shared
    assert ACCESS not in os.listxattr("team/plain.safetensors")
    assert modes("team/new.safetensors") == modes("copy.safetensors") == {0o600}


@needs_root
def test_the_owner_and_the_group_are_kept_or_the_save_is_refused() -> None:
    write("x.npy", 0o644)
    write("theirs.npy", 0o660)
    write("w.safetensors", 0o640)
    os.chown("w.safetensors", 0, 4321)
    run_well([split("w.safetensors", "tp", 1, ROWS)])
    assert {(f.stat().st_gid, f.stat().st_mode & 0o777) for f in files_of("tp")} == {(4321, 0o640)}
    for file in ["theirs.npy", *files_of("tp")]:
        os.chown(file, 1234, 4321)
    requests = [load("x", "S0", "2"), save("x", "theirs.npy"), split("tp", "tp", 2)]
    run_well(requests)
    for file in [Path("theirs.npy"), *files_of("tp")]:
        assert (file.stat().st_uid, file.stat().st_gid) == (1234, 4321)
    assert modes("theirs.npy") == {0o660}

    before = snapshot()
    as_a_user = ["setpriv", "--bounding-set=-chown"]
    for reply in run([load("x"), *requests[1:]], before=as_a_user)[1:]:
        assert_names(reply, "user 1234", "remove it first")
    assert snapshot() == before
    run_well([merge("w.safetensors", "copy.safetensors")], before=as_a_user)
    assert modes("copy.safetensors") == {0o600}
