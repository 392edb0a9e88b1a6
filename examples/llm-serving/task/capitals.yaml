# An lm-eval task: name the capitals of 40 countries. The answers are model-labelled.
task: capitals
dataset_path: json
dataset_kwargs:
  data_files:
    test: task/capitals.jsonl
test_split: test
output_type: generate_until
description: "The capital of France is Paris.\nThe capital of Japan is Tokyo.\n"
doc_to_text: The capital of {{country}} is
doc_to_target: capital
generation_kwargs:
  until: [".", ",", "\n"]
  max_gen_toks: 6
  temperature: 0
filter_list:
  - name: trimmed
    filter: [{function: remove_whitespace}, {function: take_first}]
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
metadata:
  version: 1
