#!/usr/bin/env bash
# Every verb and flag for the server at $1, which test_release.py starts.
set -eux -o pipefail
server=(--connect "$1" --token-file token --tls-ca cert.pem --timeout 60)

shardex get 'x[1:]' --as y --to R "${server[@]}"
shardex set 'y[ids[1]] = -1' ids=ids.npy -o remote.npy "${server[@]}"
shardex explain y --json "${server[@]}" | grep -Ec '"layout": ?"R"'
echo '{"describe": {"name": "y"}}' | shardex run - "${server[@]}" | grep -c '"shards"'
shardex checkpoint split model.safetensors two --ranks 2 --rules '[]' --no-sync "${server[@]}"
shardex checkpoint merge two one.safetensors --no-sync "${server[@]}"
shardex info one.safetensors --json "${server[@]}" | grep -c '"step"'
shardex list --json "${server[@]}" | grep -Ec '"name": ?"[xy]"' | grep -x 2
shardex statistics --json "${server[@]}" | grep -c '"uptime_seconds"'
