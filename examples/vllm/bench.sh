#!/usr/bin/env bash
# One run of vLLM's load client against the job's server. Arguments are passed on.
set -eu
exec vllm bench serve --base-url "$SERVER_URL" --model "$MODEL" --max-concurrency "${concurrency:?}" \
  --dataset-name random --random-input-len 1024 --random-output-len 1024 --ignore-eos \
  --percentile-metrics ttft,tpot,itl,e2el --disable-tqdm "$@"
