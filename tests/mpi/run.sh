#!/bin/bash
# run.sh TEST WEFT VIA LAUNCHER LAYOUT RANKS PROGRAM: one of the tests below, as a job of job.sh's, in a scratch folder.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
test=$1 weft=$2 via=$3 launcher=$4 layout=$5 ranks=$6 program=$7
bin=$(dirname "$launcher")
job=("$here/job.sh" "${@:2:5}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
private=(unshare --net sh -c 'ip link set lo up && exec "$@"' -)
"${private[@]}" true 2>/dev/null || private=()

some='[1-9][0-9]*'
fail() { echo "$1" >&2 && exit 1; }
# passes [OPTION...]: the program's own checks hold. The options are the launcher's.
passes() { "${job[@]}" "$@" "$program" | tee output.txt | grep 'all checks passed'; }
accessed() { grep -m1 -E "$1" weft.log || fail "the one-sided calls did not go through Weft"; }

# Leaves UCX out of an Open MPI whose components are files.
hide_ucx() {
  mkdir components
  find "$("$bin/ompi_info" --path pkglibdir --parsable | cut -d: -f3)" -name '*.so' ! -name '*ucx*' \
    -exec ln -s -t components {} +
  export OMPI_MCA_mca_base_component_path=$PWD/components
}
# Starts the launcher by a script, which gives it these options.
launch_by_script() {
  printf '#!/bin/sh\n"%s" %s "$@"\n' "$launcher" "$*" >start
  chmod +x start
  export START_BY=$PWD/start
}
# on_one_host [OPTION...]: the program on one host at the default log level, whether that uses Weft or not.
on_one_host() {
  local run=(run)
  [[ $via = default-* ]] || run+=(--via "$via")
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl_tcp_if_include=lo WEFT_INTERFACES=lo \
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
    "${private[@]}" "$weft" "${run[@]}" -- "$launcher" -n "$ranks" "$@" >output.txt 2>weft.log </dev/null
}
# unused_because CAUSE [OPTION...]: the job passes without Weft, and one line says so.
unused_because() {
  on_one_host "${@:2}" "$program" || fail "$(cat weft.log)"
  grep 'all checks passed' output.txt
  [[ $(grep -c ^weft weft.log) = 1 && $(cat weft.log) = *"will not use Weft: "*"$1"* ]] || fail "$(cat weft.log)"
}

case $test in
  check)
    passes
    # Intel MPI, and MPICH over UCP, carry out atomics by messages of their own.
    if [[ -e $bin/impi_info || $via = *ucp && $("$launcher" --version) = HYDRA* ]]; then
      accessed "$some writes, $some reads"
    else
      accessed "$some writes, $some reads and $some atomics"
    fi
    ;;
  own_forwarding)  # Open MPI's -x must not keep Weft's variables from the far host
    MINE=1 passes -x MINE
    ;;
  without_ucx)
    hide_ucx
    passes
    accessed "$some writes, $some reads and $some atomics"
    ;;
  script)  # `weft run` sees the launcher, and its -x, only when that starts
    [ "$via" = default-ucp ] || hide_ucx
    launch_by_script -x MINE=1
    passes
    ;;
  own_list) MINE=1 passes --mca mca_base_env_list MINE ;;
  own_files)  # what Open MPI's files forward must go on reaching the ranks, beside Weft's variables
    mkdir .openmpi
    for entry in 'mca_base_env_list = MINE=1;ALSO=2' '-x MINE=1 -x ALSO'; do
      [[ $entry = mca* || -e $bin/orterun ]] || continue  # version 5 has no -x there
      echo "$entry" >.openmpi/mca-params.conf
      HOME=$PWD ALSO=2 passes
      HOME=$PWD ALSO=2 on_one_host printenv MINE ALSO
      [ "$(sort output.txt | xargs)" = '1 1 2 2' ] || fail "$(cat weft.log output.txt)"
    done
    ;;
  few_variables) MPIR_CVAR_NOLOCAL=0 passes -genvlist PATH ;;  # only the near host would get a 1
  rank_script)  # one rank loses the preload
    # shellcheck disable=SC2016  # the script expands them
    printf '#!/bin/sh\n[ $OMPI_COMM_WORLD_RANK != 0 ] || export LD_PRELOAD=libm.so.6\nexec "$@"\n' >rank
    chmod +x rank
    passes "$PWD/rank"
    ;;
  own_preload)  # the launcher is not seen, so the job gets what is right for any
    launch_by_script -x LD_PRELOAD
    sed -i '1a export LD_PRELOAD=libm.so.6' start
    passes
    ;;
  wrapper) passes taskset -c 0-1023 env MINE=1 ;;
  late | matched | sessions) passes ;;
  insists_on_cm)
    OMPI_MCA_pml=cm passes
    grep 'weft run: MPI_Mrecv may go wrong' weft.log
    accessed "$some writes, $some reads and $some atomics"
    ;;
  neighbours)
    MPIR_CVAR_NOLOCAL=0 passes
    [ "$layout" = split ] && local_size=$((ranks / 2)) || local_size=$ranks
    grep "with $local_size ranks on this host" output.txt
    ;;
  no_own_shm)
    WEFT_LOG=info on_one_host "$program"
    grep "with $ranks ranks on this host" output.txt
    grep "a UCP worker closes after $some sends" weft.log
    ! grep 'weft run:' weft.log || fail "the job has used Weft"
    ;;
  own_shm)
    unused_because MPIR_CVAR_NOLOCAL=1
    grep "with $ranks ranks on this host" output.txt
    ;;
  late_on_own_shm) unused_because MPIR_CVAR_NOLOCAL=1 ;;
  other_provider) FI_PROVIDER=tcp unused_because FI_PROVIDER=tcp ;;
  other_btl) unused_because 'btl=self,tcp' --mca pml ob1 --mca btl self,tcp ;;
  stopped)
    on_one_host "$weft" config
    grep -E 'peer_timeout +inf' output.txt
    on_one_host "$program" 0.5 || fail "$(cat weft.log)"
    ! grep ^weft weft.log || fail "a clean job has logged something"
    ! WEFT_PEER_TIMEOUT=200ms on_one_host "$program" 1 || fail "WEFT_PEER_TIMEOUT had no effect"
    grep -E '^weft\[[0-9]+\]: .*worker [0-9a-f]{16}.*WEFT_PEER_TIMEOUT' weft.log || fail "$(cat weft.log)"
    ;;
  ucc)
    passes --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 --mca coll_ucc_verbose 3
    for collective in barrier bcast allreduce allgather ialltoall; do
      grep -q "running ucc $collective" weft.log output.txt || fail "UCC ran no $collective"
    done
    ! grep 'running fallback' weft.log output.txt || fail "UCC left a collective to Open MPI"
    # UCC has a worker of its own in each rank, beside Open MPI's.
    [ "$(grep -c "a UCP worker closes after $some sends" weft.log)" -ge $((2 * ranks)) ] ||
      fail "UCC's messages did not go through Weft"
    ;;
  shmem)
    passes
    accessed "$some writes, $some reads and $some atomics"
    # shmem_ptr reaches exactly the peers on shared memory.
    case $layout in
      shm) mapped=$((ranks * (ranks - 1))) ;;
      split) mapped=$((ranks * (ranks / 2 - 1))) ;;
      *) mapped=0 ;;
    esac
    grep -x "$mapped pointers to peers" output.txt || fail "$(grep pointers output.txt), and not $mapped"
    ;;
  hpcc)
    cp "$here/hpccinf.txt" .
    "${job[@]}" "$program"
    grep -x Success=1 hpccoutf.txt
    ;;
  lammps)
    thermodynamics() { sed -n '/^ *Step/,/^Loop time/p' | grep -v '^Loop time'; }
    melt=("$program" -in "$here/melt.lammps" -log none)
    "${job[@]}" "${melt[@]}" | thermodynamics >weft.txt
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "$launcher" -n "$ranks" --oversubscribe --bind-to none \
      --mca pml ob1 --mca btl vader,self "${melt[@]}" </dev/null | thermodynamics >own.txt
    [ "$(wc -l <own.txt)" = 6 ]
    diff own.txt weft.txt
    cat weft.txt
    ;;
  *) exit 2 ;;
esac
