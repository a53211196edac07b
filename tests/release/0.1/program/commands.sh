#!/usr/bin/env bash
# Every verb and flag that needs no server. test_release.py makes the inputs and checks the outputs.
set -eux -o pipefail
shardex --help | grep -c checkpoint
shardex --version | grep -Ec '^shardex [0-9]+\.[0-9]+'

shardex get 'x[ids, 1:]' x=model.safetensors:S0 ids=ids.npy --tensor x=w --mesh 2 --processes 2 \
  --to S1 --to-mesh 1@1 --device cpu --output get.npy --json | grep -Ec '"mesh": ?"1@1"'
shardex set 'x[ids] += h[0]' x=model.safetensors:S0 ids=ids.npy h=half.npy --tensor x=w \
  --dtype h=bfloat16 --mesh 1 -n 1 --device cpu -o set.npy --json | grep -c '"int32"'
shardex explain 'x[1:]' 'x=int8[S,10]:S0' --mesh 4 --to S0 --to-mesh 1@3 --facts 'S == 8' \
  --ranks-per-node 2 --svg explain.svg --json | grep -Ec '"bytes_moved": ?"50"'
grep -q '<svg' explain.svg

shardex doctor -n 1 --device cpu
shardex info half.npy --dtype bfloat16 --json | grep -c '"bfloat16"'
shardex checkpoint rules gpt2 | grep -c c_attn
shardex checkpoint rules llama | grep -c q_proj
shardex checkpoint split model.safetensors two --ranks 2 --rules rules.json --config settings.json \
  --memory 64MiB --no-sync --no-verify --no-progress --processes 1 --json | grep -c '"SPLIT"'
shardex info two --verify --progress -n 1
shardex checkpoint merge two unwritten --file-size 1KB --dry-run
test ! -e unwritten

status=0
printf '%s\n' '{"drop": {"name": "none"}}' '{"info": {"path": "x.npy"}}' |
  shardex run - --keep-going --device cpu -n 1 > replies.txt || status=$?
test $status = 1
grep -q '"int32"' replies.txt
shardex get --no-such-flag || status=$?
test $status = 2
