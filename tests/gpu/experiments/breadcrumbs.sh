#!/usr/bin/env bash
# Builds and runs the breadcrumb experiments. Needs nvcc and a GPU of compute capability 9.0 or later.
set -u
program=$(mktemp -d)/breadcrumbs
nvcc -arch=native "$(dirname "$0")/breadcrumbs.cu" -o "$program" -lcuda || exit
export CUDA_MODULE_LOADING=EAGER
ways=none,event,inline,side,urgent
"$program" cost $ways
"$program" dependent $ways
"$program" capacity $ways
"$program" threads none,event,inline
for gap in 25 0; do
  for way in none inline side helper batch; do
    for kind in 0 1 0; do "$program" paced $way $kind $gap; done
  done
done
for connections in 8 1; do
  echo "CUDA_DEVICE_MAX_CONNECTIONS=$connections"
  export CUDA_DEVICE_MAX_CONNECTIONS=$connections
  "$program" block $ways 4
  "$program" block $ways 34
  "$program" cost inline,side
  for kind in 0 1 2; do
    for depth in 3 300; do "$program" lag side $kind $depth 2>/dev/null; done
  done
  "$program" lag inline 0 300
done
echo "six processes at once"
unset CUDA_DEVICE_MAX_CONNECTIONS
for depth in 300 900; do
  for kind in 0 1 2 0 1 2; do "$program" lag side $kind $depth 2>/dev/null & done
  wait
done
