name: disaggregated-sglang
pools:
  gpu:
    partition: ${PARTITION:-}
    gpus_per_node: 8
    container: pyxis
    mounts: ['${MODELS:-/models}:/models:ro']
jobs:
  serve:
    description: SGLang prefill and decode workers behind its router
    matrix:
      layout: [{prefillers: 2, decoders: 1}]
    image: lmsysorg/sglang:${SGLANG_TAG:-v1.0.1}
    exclusive: true  # SGLang's bootstrap and metrics ports are fixed, so a node holds one worker
    time: 2h
    env:
      MODEL: /models/${MODEL_NAME:-DeepSeek-R1}
    probes:
      sglang: python3 -c 'from importlib.metadata import version; print(version("sglang"))'
    services:
      prefill:
        run: |
          sglang serve --model-path "$MODEL" --host 0.0.0.0 --port "$PORT" --tp-size 8 \
            --disaggregation-mode prefill --disaggregation-bootstrap-port 8998 --disable-radix-cache
        replicas: ${prefillers}
        gpus: 8
        ready: {http: /health, timeout: 40m}
      decode:
        # One replica over two nodes: RANK and MASTER_ADDR count within it.
        run: |
          sglang serve --model-path "$MODEL" --host 0.0.0.0 --port "$PORT" --tp-size 16 \
            --nnodes 2 --node-rank "$RANK" --dist-init-addr "$MASTER_ADDR:$MASTER_PORT" \
            --disaggregation-mode decode
        replicas: ${decoders}
        nodes: 2
        gpus: 8
        ready: {http: /health, timeout: 40m}
      router:
        run: |
          sgl-router --model-id "$MODEL" --no-tokenizer --worker-urls $PREFILL_URLS $DECODE_URLS \
            --host 0.0.0.0 --port "$PORT"
        after: [prefill, decode]  # it asks each worker for its role and bootstrap port once, as it starts
        ready: {http: /readiness, timeout: 5m}
    steps:
      load: |
        for concurrency in 16 64 256; do
          python3 -m sglang.benchmark.server_traffic --backend sglang --base-url "$ROUTER_URL" --model "$MODEL" \
            --dataset-name random-ids --random-input-len 8192 --random-output-len 1024 --random-range-ratio 1 \
            --max-concurrency "$concurrency" --num-prompts $((concurrency * 5)) --disable-tqdm \
            --output-file "$SLURMGATE_OUT/results.jsonl"
        done
    metrics:
      - {format: serving, file: results.jsonl}
    checks:
      - {metric: completed, where: {concurrency: 16}, min: 80}
      - {metric: completed, where: {concurrency: 64}, min: 320}
      - {metric: completed, where: {concurrency: 256}, min: 1280}
      - {metric: output_throughput_per_gpu, count: 3}
    power: {step: load}
