"""Uses all of the client, and stops the server: client.py ADDRESS TOKEN CERTIFICATE."""

import sys

import numpy as np

import shardex as sx

address, token, certificate = sys.argv[1:]
a = np.arange(30, dtype=np.int32).reshape(5, 6)

with sx.connect(address=address, token=token, tls_ca=certificate, timeout=60) as client:
    assert isinstance(client, sx.Client)
    r = client.upload(name="r", array=a, layout="S1", mesh="2")
    assert isinstance(r, sx.RemoteTensor)
    assert (r.shape, r.dtype, r.layout, len(r)) == ((5, 6), np.int32, "S1", 5)
    assert np.array_equal(client["r"][1:, [5, 0]], a[1:, [5, 0]])
    assert np.array_equal(client.fetch("r.T[m]", m=a[0] > 2), a.T[3:])
    masks = [(v > 3) & ~(v >= 20) | (v == 0) ^ (v != 1) & (v < 9) & (v <= 7) for v in (r, a)]
    assert np.array_equal(r[masks[0]], a[masks[1]])
    r[0] = a[0] = -1
    r.accumulate(index=[1, 1], value=2)
    a[1] += 4
    assert np.array_equal(r.numpy(), a)
    assert np.array_equal(np.asarray(r), a)
    assert client.run(request={"describe": {"name": "r"}})["shards"][1]["offset"] == [0, 3]
    assert client.statistics()["bytes_uploaded"] >= a.nbytes
    assert "r" in list(client)
    del client["r"]
    try:
        r[0]
    except KeyError:
        pass
    else:
        raise AssertionError("a dropped tensor was read")

client = sx.connect(address, token=token, tls_ca=certificate)
client.stop()
client.close()
