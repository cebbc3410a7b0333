"""Downloads a small Llama-style model and writes it as GGUF with 8-bit weights, for scripts/llama.ts.

llama.cpp's full converter needs PyTorch. This one architecture needs only its `gguf` library.
Usage: smollm.py REPOSITORY OUTPUT
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

repository, output = sys.argv[1:]
source = Path(snapshot_download(repository, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
config = json.loads((source / "config.json").read_text())
heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]

writer = gguf.GGUFWriter(output, "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(kv_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
ids = tokenizer["model"]["vocab"]
tokens = sorted(ids, key=ids.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in load_file(source / "model.safetensors").items():
    rotated_heads = {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2])
    if rotated_heads:
        # Transformers rotates the two halves of a head; llama.cpp rotates neighbouring pairs.
        halves = tensor.reshape(rotated_heads, 2, -1, tensor.shape[1])
        tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
    kind = gguf.GGMLQuantizationType.F32 if tensor.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
    stored = gguf.quants.quantize(tensor.astype(numpy.float32), kind)
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
