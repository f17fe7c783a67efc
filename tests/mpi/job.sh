#!/bin/bash
# job.sh WEFT VIA LAUNCHER LAYOUT RANKS PROGRAM [ARGUMENT...]
#
# Runs an MPI job on Weft, in a network of its own and in the present folder, and prints its output. It fails unless
# Weft's log shows that every rank sent through the door that VIA names, over the links that LAYOUT stands for.
#   ucp, ofi                   `weft run` is told to take that door
#   default-ucp, default-ofi   it is told nothing, and must take that door
#
#   shm, tcp, udp   one host and that link
#   split           two hosts, which are network namespaces: shm within each, and tcp between them
#   cut             the same with failover, over two paths of Weft's own, of which the first dies after 200 kB
#   rc              one host and that link, in the present network: for tools/rdma-lab
# START_BY may name a script that starts the launcher. MPICH's own shared memory is off, unless MPIR_CVAR_NOLOCAL is 0.
# The log is left in weft.log. Exit status 77 means that only root can run this layout.
set -euo pipefail

# The launcher's stand-in for ssh: job.sh HOST COMMAND...
if [ -n "${FAR_HOST_PID:-}" ]; then
  shift
  # As with ssh, the far host inherits nothing.
  exec nsenter --target "$FAR_HOST_PID" --net --uts env -i PATH="$PATH" HOME="$HOME" sh -c "$*"
fi

weft=$1 via=$2 launcher=$3 layout=$4 ranks=$5
if [ -n "${IN_OWN_NETWORK:-}" ]; then
  ip link set lo up
elif [ "$layout" = rc ]; then
  export WEFT_INTERFACES=lo
elif unshare --net true 2>/dev/null; then
  IN_OWN_NETWORK=1 exec unshare --net "$0" "$@"
elif [[ $layout = split || $layout = cut ]]; then
  exit 77
else
  export WEFT_INTERFACES=lo
fi
shift 5

options=(-n "$ranks")
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
open_mpi=$("$launcher" --version | grep -c -e 'Open MPI' -e OpenRTE || true)
[ "$open_mpi" = 0 ] || options+=(--oversubscribe --bind-to none)
own_shm='' intel=''
[ ! -e "${launcher%/*}/impi_info" ] || intel=yes
if [[ $open_mpi = 0 && -z $intel ]]; then
  export MPIR_CVAR_NOLOCAL=${MPIR_CVAR_NOLOCAL:-1}
  [ "$MPIR_CVAR_NOLOCAL" = 1 ] || own_shm=yes
fi

if [[ $layout = split || $layout = cut ]]; then
  links=(shm tcp)
  [[ $ranks -gt 2 && -z $own_shm ]] || links=(tcp)
  exec 3< <(exec unshare --net --uts sh -c 'hostname far && echo $$ && exec sleep 600')
  read -r far <&3
  trap 'kill "$far"' EXIT
  join() { printf 'link set lo up\naddress add 10.77.%s.%s/24 dev eth%s\nlink set eth%s up\n' "$1" "$2" "$1" "$1"; }
  plug() {
    ip link add "eth$1" index $((10 + $1)) type veth peer name "eth$1" index $((20 + $1)) netns "$far"
    join "$1" 1 | ip -batch -
    join "$1" 2 | nsenter --target "$far" --net ip -batch -
  }
  plug 0
  if [ "$layout" = cut ]; then
    plug 1 && plug 2
    nft 'table ip cable { chain input { type filter hook input priority 0;
      iifname eth1 quota over 200 kbytes counter drop; }; }'
    export WEFT_FAILOVER=yes WEFT_INTERFACES=eth1,eth2 OMPI_MCA_oob_tcp_if_include=eth0 PRTE_MCA_prte_if_include=eth0
  fi
  export FAR_HOST_PID=$far
  hosts=10.77.0.1:$((ranks / 2)),10.77.0.2:$((ranks / 2))
  if [ "$open_mpi" = 0 ]; then
    options+=(-launcher rsh -launcher-exec "$0" -hosts "$hosts" -iface eth0)
    [ -z "$intel" ] || options+=(-ppn $((ranks / 2)))  # it ignores the counts in the list of hosts
  else
    export OMPI_MCA_plm_rsh_agent=$0 PRTE_MCA_plm_ssh_agent=$0
    options+=(--host "$hosts")
  fi
else
  links=("$layout")
  export WEFT_LINKS=$layout
fi

fail() {
  cat weft.log >&2
  echo "$1" >&2
  exit 1
}
run=(run)
[[ $via = default-* ]] || run+=(--via "$via")
WEFT_LOG=info "$weft" "${run[@]}" -- "${START_BY:-$launcher}" "${options[@]}" "$@" 2>weft.log </dev/null ||
  fail "the job failed"

[[ $layout != cut || $(nft list table ip cable) =~ packets\ [1-9] ]] || fail "the job ended before its path was cut"
used=$(grep -o 'connected over [a-z]*' weft.log | cut -d' ' -f3 | grep -v self | sort -u | xargs || true)
[ -z "$own_shm" ] || used=${used#shm }  # MPICH 4 connects even to the ranks that it sends nothing to
[ "$used" = "${links[*]}" ] || fail "the links used were '$used', and not '${links[*]}'"
[[ $via = *ucp ]] && closing='a UCP worker closes' || closing='an endpoint closes'
senders=$(grep -o "weft\[[0-9]*\]: .*$closing after [1-9]" weft.log | cut -d: -f1 | sort -u | wc -l || true)
[ "$senders" = "$ranks" ] || fail "$senders of $ranks ranks sent through Weft's ${via#default-}"
