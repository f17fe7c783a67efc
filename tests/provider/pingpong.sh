#!/bin/bash
# pingpong.sh FI_PINGPONG [OPTION...]: libfabric's own ping-pong on the provider, with every byte checked.
set -euo pipefail
if [ -z "${IN_OWN_NETWORK:-}" ] && unshare --net true 2>/dev/null; then
  IN_OWN_NETWORK=1 exec unshare --net "$0" "$@"
fi
[ -z "${IN_OWN_NETWORK:-}" ] || ip link set lo up
export WEFT_INTERFACES=lo

# Outside a network of its own, the port for the exchange of addresses must differ from that of other runs.
port=$((10000 + $$ % 20000))
command=("$@" -p weft -c -I 10)
"${command[@]}" -B "$port" >/dev/null &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until [ -n "$(ss -Hltn "sport = $port")" ]; do
  kill -0 "$server"
  sleep 0.02
done
"${command[@]}" -P "$port" 127.0.0.1 | grep -E '^1m +10 +=10 '
wait "$server"
