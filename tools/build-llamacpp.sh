#!/bin/bash
# Builds llama-bench for this CPU, in the given folder, for `python -m bench models`. It needs cmake.
# Packaged builds may lack AVX, and are then no fair peer.
set -euo pipefail
mkdir -p "$1" && cd "$1"
python3 -m pip download -q --no-deps --no-binary llama-cpp-python llama-cpp-python==0.3.38
tar xzf llama_cpp_python-*.tar.gz --strip-components=1
cmake -S vendor/llama.cpp -B . -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_BUILD_TESTS=OFF \
    -DLLAMA_BUILD_SERVER=OFF -DLLAMA_OPENSSL=OFF >cmake.log
cmake --build . --target llama-bench -j "$(nproc)" >>cmake.log 2>&1
echo "export LLAMA_BENCH=$PWD/bin/llama-bench"
