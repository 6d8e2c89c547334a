# shellcheck shell=bash
# Installs what the checks need and this machine lacks, and puts it on PATH.
# Source it from the workspace root. Debian packages need root; the rest goes under target/ci.

tools=$PWD/target/ci

has() {
    command -v "$1" >/dev/null
}

# Debian starts a package's service on installing it, unless this hook exits with 101.
install_without_starting() (
    hook=/usr/sbin/policy-rc.d
    if [[ ! -e $hook ]]; then
        trap 'rm -f "$hook"' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$hook"
        chmod +x "$hook"
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
)

install_debian_packages() {
    local missing=()
    has cc || missing+=(gcc libc6-dev)
    has c++ || missing+=(g++)
    has etcd || missing+=(etcd-server)
    has faketime || missing+=(faketime)
    has etcdctl || missing+=(etcd-client)
    has git || missing+=(git)
    has ip || missing+=(iproute2)
    has javac || missing+=(openjdk-17-jdk-headless)
    has jq || missing+=(jq)
    has kcat || missing+=(kcat)
    has make || missing+=(make)
    [[ -e /usr/include/zlib.h ]] || missing+=(zlib1g-dev)
    [[ -e /usr/include/zstd.h ]] || missing+=(libzstd-dev)
    [[ -d /usr/include/openssl ]] || missing+=(libssl-dev)
    [[ -d /usr/include/rapidjson ]] || missing+=(rapidjson-dev)
    has mount || missing+=(mount)
    has mvn || missing+=(maven)
    has mkfs.ext4 || missing+=(e2fsprogs)
    has mkfs.xfs || missing+=(xfsprogs)
    has mkfs.btrfs || missing+=(btrfs-progs)
    has npm || missing+=(nodejs npm)
    has openssl || missing+=(openssl)
    has curl || missing+=(curl)
    has promtool || missing+=(prometheus)
    has systemd-analyze || missing+=(systemd)
    has script || missing+=(bsdutils)
    has setpriv && has fsfreeze && has unshare || missing+=(util-linux)
    has shellcheck || missing+=(shellcheck)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    ((${#missing[@]})) || return 0

    install_without_starting "${missing[@]}"
    # The tests start their own servers, so none should start at boot.
    local pair
    for pair in etcd-server:etcd prometheus:prometheus; do
        if [[ " ${missing[*]} " == *" ${pair%:*} "* ]] && has systemctl; then
            systemctl disable "${pair#*:}.service"
        fi
    done
}

# Clippy works only with the compiler it was built with, so this takes a whole toolchain.
install_rust() {
    if cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null; then
        return
    fi
    if [[ ! -x $tools/rust/bin/cargo-clippy ]]; then
        if ! has micromamba; then
            echo "error: install Rust with clippy and rustfmt, or micromamba to fetch it" >&2
            return 1
        fi
        local version
        version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
        micromamba create --yes --quiet --prefix "$tools/rust" \
            --override-channels --channel conda-forge "rust=$version"
    fi
    export PATH=$tools/rust/bin:$PATH
}

# It only starts other programs, so it need not be optimised.
install_cargo_fuzz() {
    export PATH=$PATH:$tools/cargo-fuzz/bin
    cargo fuzz --version &>/dev/null ||
        cargo install --quiet --locked --debug --root "$tools/cargo-fuzz" cargo-fuzz@0.13.2
}

install_python_packages() {
    local venv=$tools/venv
    if ! cmp -s .ci/requirements.txt "$venv/requirements.txt"; then
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
        cp .ci/requirements.txt "$venv/"
    fi
    export PATH=$venv/bin:$PATH
}

# kafkajs is a client under test, and Biome checks the script that drives it.
install_node_packages() {
    local prefix=$tools/node packages=(kafkajs@2.2.4 @biomejs/biome@2.6.12)
    if [[ ! -e $prefix/installed || $(<"$prefix/installed") != "${packages[*]}" ]]; then
        npm install --silent --prefix "$prefix" --no-save --no-audit --ignore-scripts "${packages[@]}"
        echo "${packages[*]}" >"$prefix/installed"
    fi
    export NODE_PATH=$prefix/node_modules PATH=$prefix/node_modules/.bin:$PATH
}

# franz-go and kafka-go need a newer Go than Debian 12 has.
install_go_client() {
    export PATH=$tools/go/bin:$PATH
    if ! go version 2>/dev/null | grep -qE 'go1\.(2[6-9]|[3-9][0-9])'; then
        if ! has micromamba; then
            echo "error: install Go 1.26 or later, or micromamba to fetch it" >&2
            return 1
        fi
        micromamba create --yes --quiet --prefix "$tools/go" \
            --override-channels --channel conda-forge go-nocgo=1.26
        hash -r
    fi
    # Go makes its module cache read-only unless told, and then `cargo clean` fails.
    export GOMODCACHE=$tools/go-modules GOCACHE=$tools/go-cache GOFLAGS='-modcacherw -buildvcs=false'
    export CGO_ENABLED=0 PATH=$tools/bin:$PATH
    go build -C broker/tests/serve/stock/with_kafka_go -o "$tools/bin/with_kafka_go"
    go build -C broker/tests/serve/stock/with_franz_go -o "$tools/bin/with_franz_go"
}

# A peer of one benchmark.
install_nats() {
    local version=v2.15.3
    [[ $("$tools/bin/nats-server" --version 2>/dev/null) == *"$version" ]] ||
        GOBIN=$tools/bin go install "github.com/nats-io/nats-server/v2@$version"
}

install_debian_packages
# Maven mostly waits for the network, so it runs beside the rest.
.ci/kafka/kafka install &
kafka_install=$!
install_rust
install_cargo_fuzz
install_python_packages
install_node_packages
install_go_client
install_nats
wait "$kafka_install"
