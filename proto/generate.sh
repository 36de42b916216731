#!/bin/sh
# Writes the stubs for federation.proto into the given folder, or beside it.
set -eu
cd "$(dirname "$0")"
out="${1:-.}"
python -m grpc_tools.protoc -I . --python_out="$out" --pyi_out="$out" --grpc_python_out="$out" \
    fedinspect_proto/federation.proto
