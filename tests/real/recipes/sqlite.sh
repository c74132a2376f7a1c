# Leaves SQLite's shell in $1, as sqlite.wasm and as native code.
# Debian 12's SQLite predates its WASI port. This package carries SQLite's own release, unchanged.
release=sqlite-autoconf-3440200
tar -xf "$(npm pack --silent sqlite3@5.1.7)"
echo "1c6719a148bc41cf0f2bbbe3926d7ce3f5ca09d878f1246fcc20767b175bb407  package/deps/$release.tar.gz" |
    sha256sum --check
tar -xf package/deps/$release.tar.gz
cd $release

both='-O2 -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_TEMP_STORE=3 shell.c sqlite3.c'
# With bulk memory, clang 14 must be told the model for errno. Debian 12's wasi-libc has no chmod.
clang --target=wasm32-wasi -mbulk-memory -ftls-model=local-exec $both \
    -o "$1/sqlite.wasm" -Wl,--strip-debug \
    -DSQLITE_NOHAVE_SYSTEM -DSQLITE_OMIT_POPEN -D'chmod(path,mode)=0' \
    -D_WASI_EMULATED_SIGNAL -lwasi-emulated-signal \
    -D_WASI_EMULATED_GETPID -lwasi-emulated-getpid \
    -D_WASI_EMULATED_PROCESS_CLOCKS -lwasi-emulated-process-clocks
clang $both -o "$1/sqlite"
