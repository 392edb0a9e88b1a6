#!/usr/bin/env bash
# Sets everything up and runs the suite on a test cluster. Arguments go to `slurmgate run`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export LLM_SERVING_HOME=${LLM_SERVING_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/slurmgate-llm-serving}
"$here/setup.sh" "$LLM_SERVING_HOME" >&2

if [[ -z ${SLURMGATE_LAB:-} ]]; then
  lab=$(mktemp -d /tmp/slurmgate-lab-XXXXXX)
  trap 'slurmgate lab down --dir "$lab"' EXIT
  exports=$(slurmgate lab up --dir "$lab" --no-accounting)
  eval "$exports"
fi
slurmgate run "$here/slurmgate.yaml" "$@"
