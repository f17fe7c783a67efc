#!/bin/bash
# run.sh TEST WEFT VIA LAUNCHER LAYOUT RANKS PROGRAM: one of the tests below, as a job of job.sh's, in a scratch folder.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
test=$1 via=$3 launcher=$4 layout=$5 ranks=$6 program=$7
bin=$(dirname "$launcher")
job=("$here/job.sh" "${@:2:5}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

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
# Starts the job by a script of that name, in a folder of its own.
launch_by() {
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$launcher" >"$1"
  chmod +x "$1"
  job[3]=$PWD/$1
}

case $test in
  check)
    passes
    # Over UCP, MPICH carries out atomics by messages of its own.
    if [[ $via = *ucp && $("$launcher" --version) = HYDRA* ]]; then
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
    launch_by mpiexec
    ln -s "$bin/ompi_info" .
    passes
    accessed "$some writes, $some reads and $some atomics"
    ;;
  script)  # `weft run` cannot tell what this launcher has, so Open MPI chooses
    [ "$via" = default-ucp ] || hide_ucx
    launch_by start
    passes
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
