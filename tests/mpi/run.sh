#!/bin/bash
# run.sh TEST WEFT LAUNCHER LAYOUT RANKS PROGRAM: one of the tests below, as a job of job.sh's, in a scratch folder.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
test=$1 launcher=$3 ranks=$5 program=$6
shift
job=("$here/job.sh" "$@")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

case $test in
  check)
    "${job[@]}" | grep 'all checks passed'
    grep -m1 -E '[1-9][0-9]* writes, [1-9][0-9]* reads and [1-9][0-9]* atomics' weft.log ||
      { echo "the one-sided calls did not go through Weft" >&2 && exit 1; }
    ;;
  hpcc)
    cp "$here/hpccinf.txt" .
    "${job[@]}"
    grep -x Success=1 hpccoutf.txt
    ;;
  lammps)
    thermodynamics() { sed -n '/^ *Step/,/^Loop time/p' | grep -v '^Loop time'; }
    melt=(-in "$here/melt.lammps" -log none)
    "${job[@]}" "${melt[@]}" | thermodynamics >weft.txt
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "$launcher" -n "$ranks" --oversubscribe --bind-to none \
      --mca pml ob1 --mca btl vader,self "$program" "${melt[@]}" </dev/null | thermodynamics >own.txt
    [ "$(wc -l <own.txt)" = 6 ]
    diff own.txt weft.txt
    cat weft.txt
    ;;
  *) exit 2 ;;
esac
