# Leaves python.wasm in $1, with its library under home/. No registry has a build by its makers.
# The source is Debian 12's copy of their release. These lists leave the system's alone.
mkdir -p apt/lists/partial apt/sources
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' \
    'Origin: Debian' 'Codename: bookworm' | sort -u >apt/sources/debian.list
apt="apt-get -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=$PWD/apt/sources"
apt="$apt -o Dir::State::Lists=$PWD/apt/lists -o Dir::Cache=$PWD/apt"
$apt update
$apt source --tar-only python3.11
echo '2411c74bda5bbcfcddaf4531f66d1adc73f247f529aee981b029513aefdbf849  python3.11_3.11.2.orig.tar.gz' |
    sha256sum --check
tar -xf python3.11_3.11.2.orig.tar.gz
cd Python-3.11.2

CONFIG_SITE=Tools/wasm/config.site-wasm32-wasi ./configure --prefix=/python \
    --host=wasm32-unknown-wasi --build="$(./config.guess)" --with-build-python=python3.11 \
    --with-pkg-config=no --disable-test-modules --disable-ipv6 \
    CC='clang --target=wasm32-wasi' AR="$(clang -print-prog-name=llvm-ar)" \
    OPT='-DNDEBUG -O2 -fwrapv -mbulk-memory -ftls-model=local-exec' LDFLAGS=-Wl,--strip-debug
make -j"$(nproc)" python.wasm
mv python.wasm "$1"

library=$1/home/lib/python3.11
mkdir -p "$1/home/lib"
mv Lib "$library"
# Its own tests, and what needs a screen or a network.
find "$library" -type d \( -name test -o -name tests -o -name __pycache__ \) -prune -exec rm -r {} +
(cd "$library" && rm -r ensurepip idlelib tkinter turtledemo)
# Packing need not keep a file's time, so the bytecode must not depend on it.
python3.11 -m compileall -q --invalidation-mode unchecked-hash -d /python/lib/python3.11 "$library"
