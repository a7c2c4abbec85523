"""Convert SmolLM2's safetensors to an 8-bit GGUF file, without PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

SOURCE_FILE_NAMES = ("config.json", "tokenizer.json", "model.safetensors")


def convert_to_gguf(source_directory: Path, output_path: Path) -> None:
    config = json.loads((source_directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, json.loads((source_directory / "tokenizer.json").read_bytes()))
    tensor_name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source_name, values in _iter_tensors(source_directory / "model.safetensors"):
        tensor_name = str(tensor_name_map.get_name(source_name, try_suffixes=(".weight",)))
        if head_count := head_counts.get(source_name.split(".")[-2]):
            # llama.cpp orders the rotary dimensions differently.
            values = values.reshape(head_count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        quantization_type = (
            gguf.GGMLQuantizationType.Q8_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        )
        writer.add_tensor(tensor_name, gguf.quantize(values, quantization_type), raw_dtype=quantization_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_sampling_temp(0.2)  # The server's default makes a model this small incoherent.


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    # The model's own chat template does not support tools.
    writer.add_chat_template(Path(__file__).with_name("chat.jinja").read_text("utf-8"))


def _iter_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield each tensor in `path` as float32. numpy lacks bfloat16, which is the upper half of a float32."""
    data = np.memmap(path, np.uint8, "r")
    data_offset = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, metadata in json.loads(data[8:data_offset].tobytes()).items():
        if name != "__metadata__":
            start_offset, end_offset = (data_offset + offset for offset in metadata["data_offsets"])
            upper_bits = data[start_offset:end_offset].view(np.uint16).astype(np.uint32)
            yield name, (upper_bits << 16).view(np.float32).reshape(metadata["shape"])
