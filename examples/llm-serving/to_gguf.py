"""Converts a SmolLM2 checkpoint from Hugging Face's layout to a GGUF file with 8-bit weights."""

import argparse
import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

WEIGHT_TYPE = gguf.GGMLQuantizationType.Q8_0


def add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def pair_rotary_rows(weight, heads):
    """RoPE turns row i of a head with row i + size/2 in transformers, and with its neighbour in llama.cpp."""
    rows, columns = weight.shape
    return weight.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, tensor in load_file(folder / "model.safetensors").items():
        name, weight = names.get_name(source, try_suffixes=(".weight",)), tensor.float().numpy()
        if (layer := source.split(".")[-2]) in heads:
            weight = pair_rotary_rows(weight, heads[layer])
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, WEIGHT_TYPE), raw_dtype=WEIGHT_TYPE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    config = json.loads((arguments.checkpoint / "config.json").read_bytes())
    partial = arguments.output.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, arguments.checkpoint)
    add_weights(writer, arguments.checkpoint, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(arguments.output)


if __name__ == "__main__":
    main()
