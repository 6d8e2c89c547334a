# shellcheck shell=bash
# For a suite that nobody here wrote: an etcd and three brokers, in a network namespace that has only
# loopback, so that nothing in the suite can reach any other address. It needs root.
# Source it from the workspace root. STRANDLINE names the binary [target/debug/strandline].

# shellcheck disable=SC2034 # The suites read it.
seeds=127.0.0.1:9091,127.0.0.1:9092,127.0.0.1:9093

# Runs this script again in the namespace, with the same arguments. Whatever it starts there ends with it.
enter_namespace() {
    if [[ -z ${STRANDLINE_IN_NAMESPACE-} ]]; then
        STRANDLINE_IN_NAMESPACE=1 exec unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
    fi
    ip link set lo up
}

# Each argument is a setting for the brokers. Their data and logs go to $work, which a success removes.
start_cluster() {
    local node setting settings=()
    for setting in journal.bytes=16777216 "$@"; do
        settings+=(--set "$setting")
    done
    work=$(mktemp -d)
    trap 'finish $?' EXIT
    etcd --data-dir "$work/etcd" --logger zap --listen-peer-urls http://127.0.0.1:2380 \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        &>"$work/etcd.log" &
    until etcdctl --endpoints 127.0.0.1:2379 endpoint health &>/dev/null; do
        kill -0 $!
    done
    for node in 1 2 3; do
        "${STRANDLINE:-target/debug/strandline}" serve --data-dir "$work/node-$node" \
            --node-id "$node" --etcd 127.0.0.1:2379 --listen "127.0.0.1:909$node" \
            --peer-listen "127.0.0.1:919$node" --set "broker.rack=RACK$node" "${settings[@]}" 2>"$work/node-$node.log" &
        until grep -qs '^ready on' "$work/node-$node.log"; do
            kill -0 $!
            sleep 0.05
        done
    done
}

finish() {
    # shellcheck disable=SC2046 # One word for each process.
    { kill -KILL $(jobs -p) && wait; } 2>/dev/null
    if (($1 == 0)); then
        rm -rf "$work"
    else
        echo "the logs are in $work" >&2
    fi
}
