name: llm-serving
pools:
  cluster:
    partition: ${PARTITION:-}
    env:
      TOOLS: ${LLM_SERVING_HOME}/tools/bin
      WEIGHTS: ${LLM_SERVING_HOME}/model.gguf
      TOKENIZER: ${LLM_SERVING_HOME}/model
      HF_HOME: ${LLM_SERVING_HOME}/huggingface
      HF_HUB_OFFLINE: 1
      HF_DATASETS_OFFLINE: 1
      OMP_NUM_THREADS: ${THREADS:-1}
jobs:
  serve:
    description: SmolLM2-135M on llama-server, loaded by guidellm and scored by lm-eval
    matrix:
      space:
        - {mode: performance, conc: [1, 2, 4]}
        - {mode: evaluation}
        - {mode: stress, conc: 4}
    share: [mode, conc]  # one server for them all
    cpus: 2
    time: 20m
    stall: 10m
    probes:
      llama-cpp: |
        "$TOOLS/llama-server" --version 2>&1 | grep '^version'
      clients: |
        "$TOOLS/python" -c 'from importlib.metadata import version as v; print("guidellm", v("guidellm"), "lm-eval", v("lm-eval"))'
    services:
      server:
        run: |
          "$TOOLS/llama-server" --offline --model "$WEIGHTS" --alias smollm2 --host 127.0.0.1 --port "$PORT" \
            --parallel 4 --ctx-size 1024 --threads "$OMP_NUM_THREADS"
        ready: {http: /health, timeout: 5m}
    steps:
      load:
        if: {mode: [performance, stress]}
        run: |
          "$TOOLS/guidellm" run --backend "kind=openai_http,target=$SERVER_URL,model=smollm2" \
            --tokenizer "kind=huggingface_auto,model=$TOKENIZER" \
            --data kind=synthetic_text,prompt_tokens=8,output_tokens=8 \
            --profile "{\"kind\": \"concurrent\", \"streams\": [$conc]}" --constraint kind=max_requests,count=8 \
            --output "kind=json,path=$SLURMGATE_OUT/load.json" --disable-console-interactive
      score:
        if: {mode: [evaluation, stress]}
        run: |
          "$TOOLS/lm_eval" --model local-completions --include_path task --tasks capitals \
            --model_args "model=smollm2,base_url=$SERVER_URL/v1/completions,tokenizer_backend=none,tokenized_requests=False"
    metrics:
      - {format: guidellm, file: load.json, if: {mode: [performance, stress]}}
      - {format: lm-eval, file: score.log}
    checks:
      # guidellm exits 0 whatever became of its requests.
      - {metric: completed, min: 8, if: {mode: [performance, stress]}}
      - {metric: output_throughput, if: {mode: [performance, stress]}}
      - metric: exact_match
        where: {task: capitals}
        expect: 1  # measured; the test allows 7 wrong answers
        hypothesis: {samples: 40}
        if: {mode: [evaluation, stress]}
