#!/usr/bin/env bash
# Times overhead.py with parts of the recording taken away. Needs a GPU and PyTorch.
# Usage: overhead.sh GPUDIAG [ROUNDS]
set -u
gpudiag=$(realpath "$1") program=$(dirname "$(realpath "$0")")/overhead.py
cd "$(mktemp -d)" || exit

recorded() { "$gpudiag" run -- "$@" 2>>errors.log || tail -n 5 errors.log; }

for _ in $(seq "${2:-1}"); do
  echo "plain               $(python "$program")"
  echo "record              $(recorded python "$program")"
  echo "no side stream      $(CUDA_DEVICE_MAX_CONNECTIONS=1 recorded python "$program")"
  # The probe leaves a library's log alone when the user has set one of its variables.
  echo "no library logs     $(CUDNN_LOGLEVEL_DBG=0 CUBLASLT_LOG_LEVEL=0 recorded python "$program")"
  # Nothing reads the ring or asks NVML meanwhile.
  # shellcheck disable=SC2016
  echo "supervisor stopped  $(recorded sh -c 'kill -STOP $GPUDIAG_PID; python "$0"; kill -CONT $GPUDIAG_PID' "$program")"
done
