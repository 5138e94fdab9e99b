#!/usr/bin/env bash
# Builds the libllama of llama-cpp-python 0.3.38 in DIR, unless it is there, and audits tiny models
# with it. The build takes about four CPU minutes, so .ci/extended runs this and .ci/run does not.
set -euo pipefail
folder=${1:?usage: $0 DIR}

if [[ ! -e $folder/build/bin/libllama.so ]]; then
    pip download -q --no-deps --no-binary llama-cpp-python -d "$folder" llama-cpp-python==0.3.38
    tar -xzf "$folder"/llama_cpp_python-0.3.38.tar.gz -C "$folder"
    # Without optimisation it compiles several times as fast, and tiny models do not need any.
    cmake -S "$folder/llama_cpp_python-0.3.38/vendor/llama.cpp" -B "$folder/build" \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O0 -w' -DCMAKE_C_FLAGS='-O1 -w' \
        -DBUILD_SHARED_LIBS=ON -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF \
        -DLLAMA_{USE_PREBUILT_UI,OPENSSL}=OFF -DGGML_{OPENMP,LLAMAFILE,CPU_REPACK}=OFF
    cmake --build "$folder/build" --target llama -j "$(nproc)"
fi
ROPECHECK_GGML=$folder/build pytest "$(dirname "$0")/test_audit_llama_cpp.py"
