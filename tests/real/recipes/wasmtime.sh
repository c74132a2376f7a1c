# Leaves `wasmtime` in $1: wasmtime.c, over the library that the Bytecode Alliance builds.
echo 'wasmtime==48.0.0 --hash=sha256:58544d539053dff7bd4cf30c40d7a540862d683013c0dfa6ba46a063f5b682f7' >pin
pip install --no-deps --require-hashes --requirement pin --target wheel
mv wheel/wasmtime/linux-x86_64/_libwasmtime.so "$1/libwasmtime.so"
clang -O2 -Wall -Werror "${0%/*}/wasmtime.c" -L"$1" -lwasmtime -Wl,-rpath,'$ORIGIN' -o "$1/wasmtime"
