#!/usr/bin/env bash
# Installs the server, the clients and the model into the folder $1. What is already there is kept.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
home=${1:?usage: setup.sh FOLDER}
tools=$home/tools

# Two runs may share the folder.
mkdir -p "$home"
exec 9>"$home/setup.lock"
flock 9

if [[ ! -e $tools/complete ]]; then
  command -v micromamba >/dev/null || { echo "setup.sh needs micromamba on the PATH" >&2; exit 2; }
  # guidellm wants PyTorch, and PyPI's build would bring gigabytes of CUDA with it.
  micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
    'llama.cpp=*=cpu*' pytorch-cpu python=3.12 pip
  "$tools/bin/python" -m pip install --quiet --requirement "$here/requirements.txt"
  touch "$tools/complete"
fi

if [[ ! -e $home/model.gguf ]]; then
  "$tools/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$home/model" \
    config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json
  "$tools/bin/python" "$here/to_gguf.py" "$home/model" "$home/model.gguf"
fi
