# Sourced by the two_node scripts: a Ray cluster at 127.0.0.2:6390 with one CPU on each of two nodes. `worker` is the
# session id of the second. Linux only; it needs `unshare` and `ip`.
# The cluster lives in its own network and process namespaces, so it reaches nothing and leaves nothing running.
set -euo pipefail
if [ "${1:-}" != --inside ]; then
  source "$(dirname "$0")/setup.sh"
  exec unshare --map-root-user --net --pid --mount-proc --kill-child bash "$0" --inside
fi

ip link set lo up
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{driver/tmp,worker,home}
echo '{}' > "$work/home/ray_bootstrap_config.yaml"
export HOME=$work/home RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
node=(--object-store-memory=200000000 --disable-usage-stats --num-cpus=1)

cd "$work/driver"
TMPDIR=$work/driver/tmp ray start --head --node-ip-address=127.0.0.2 --port=6390 --include-dashboard=false --temp-dir="$work/ray" "${node[@]}" > "$work/head.log" 2>&1
# The worker sees an empty folder where the driver has its data, its results and its temporary files.
setsid unshare --mount bash -c 'cd "$0/worker" && mount -t tmpfs none "$0/driver" && exec ray start --block "$@"' \
  "$work" --node-ip-address=127.0.0.3 --address=127.0.0.2:6390 "${node[@]}" > "$work/worker.log" 2>&1 &
worker=$!
until grep -qs 'Ray runtime started' "$work/worker.log"; do
  kill -0 "$worker" || { cat "$work/worker.log"; exit 1; }
  sleep 0.5
done
