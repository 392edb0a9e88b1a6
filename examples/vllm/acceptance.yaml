# ILLUSTRATIVE VALUES: made up to show the layout, and never measured. Replace them with your own.
# model -> mode -> draft tokens -> mean tokens per decoding step
Qwen/Qwen3-Next-80B-A3B-Instruct:
  chat:
    1: 1.5
    2: 2.0
    3: 2.25
