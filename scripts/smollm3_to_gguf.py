"""Usage: smollm3_to_gguf.py FOLDER OUT

Writes the SmolLM3 checkpoint in FOLDER as a 4-bit GGUF file, because Ollama cannot import this model by itself.
It needs the gguf package, which scripts/with-model installs.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    types = dict.fromkeys(texts, gguf.TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        texts[token["id"]] = token["content"]
        types[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    numbers = range(config["vocab_size"])
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")
    writer.add_token_list([texts[number] for number in numbers])
    writer.add_token_types([types[number] for number in numbers])
    writer.add_token_merges(merges)
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def tensors(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """A safetensors file is the length of a JSON header, that header, and the data."""
    raw = np.memmap(file, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(bytes(raw[8:start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{file}: {name} is {entry['dtype']}, and this script reads only BF16.")
        first, last = entry["data_offsets"]
        # numpy has no bfloat16, which is the upper half of a float32.
        halves = raw[start + first : start + last].view("<u2")
        yield name, np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(entry["shape"])


def interleaved(weights: np.ndarray, heads: int) -> np.ndarray:
    """GGUF pairs neighbouring rotary dimensions, where the checkpoint pairs the two halves of each head."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_weights(writer: gguf.GGUFWriter, config: dict, folder: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        for name, weights in tensors(file):
            if "q_proj" in name:
                weights = interleaved(weights, config["num_attention_heads"])
            elif "k_proj" in name:
                weights = interleaved(weights, config["num_key_value_heads"])
            if weights.ndim == 1:
                kind = gguf.GGMLQuantizationType.F32
            elif "embed_tokens" in name:
                # The embedding is also the output layer, where rounding changes the choice of token most directly.
                kind = gguf.GGMLQuantizationType.Q8_0
            else:
                kind = gguf.GGMLQuantizationType.Q4_0
            gguf_name = names.get_name(name, try_suffixes=(".weight",))
            writer.add_tensor(gguf_name, gguf.quantize(np.asarray(weights), kind), raw_dtype=kind)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(sys.argv[2], "smollm3")
    add_settings(writer, config)
    add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    add_weights(writer, config, folder)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
