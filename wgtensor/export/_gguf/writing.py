"""Writes a model as GGUF, a few rows at a time, so that its size does not matter."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wgtensor._serialization import atomic_file
from wgtensor.errors import missing_extra
from wgtensor.export._gguf.architectures import ARCHITECTURES, context_of, describe_model, obstacles, query_factor
from wgtensor.export._gguf.vocabulary import describe_tokenizer
from wgtensor.export._recording import ExportError
from wgtensor.models._loading import merged_checkpoint, read_config, stop_tokens
from wgtensor.models._naming import HEAD
from wgtensor.training.data.tokenizer_lookup import encoder_for, folder_of

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]
QUANTIZATIONS = ("F16", "Q8_0", "Q4_0")
_PIECE_VALUES = 1 << 22
# Four bits cost these far more quality than they cost the other matrices.
_TABLES = ("token_embd.weight", "output.weight")


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    pieces: Iterable[np.ndarray]


def export_gguf(model: str, out: Path, quantization: str, overwrite: bool, progress: Progress) -> str | None:
    """`out` changes only once the file is complete. Returns what the user should know of its limits, if anything."""
    try:
        import gguf
    except ImportError:
        raise missing_extra("GGUF export", "gguf") from None
    if out.is_dir():
        raise IsADirectoryError(f"{out}: --out must name a file, such as {out / 'model.gguf'}, but this is a folder")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} already exists. Add --overwrite to replace it, or choose another --out")
    config = read_config(model)
    try:
        if obstacle := next(obstacles(config), None):
            raise ExportError(obstacle)
        writer = gguf.GGUFWriter(None, ARCHITECTURES[config.model_type].name)
        tables = describe_model(writer, config)
        tokenizer = encoder_for(model, folder_of(model), config.vocab_size)
        describe_tokenizer(writer, tokenizer, config.vocab_size, stop_tokens(model), Path(model).resolve().name)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        tensors = [_Tensor(name, each.shape, [each]) for name, each in tables.items()]
        _write(writer, [*tensors, *_weights(*merged_checkpoint(model))], quantization, out, progress)
    except ExportError as error:
        raise ExportError(f"{model}: cannot be exported as GGUF, because {error}") from None
    return context_of(config)[1]


def _weights(config: Any, weights: dict[str, Any]) -> Iterator[_Tensor]:
    import gguf

    kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == ARCHITECTURES[config.model_type].name)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, weight in weights.items():
        stored = name if name == HEAD else config._naming.prefix + name
        if (new_name := names.get_name(stored, try_suffixes=(".weight", ".bias"))) is None:
            raise ExportError(f"llama.cpp has no place for the weight {stored}")
        yield _Tensor(new_name, weight.shape, _pieces(config, new_name, weight))


def _pieces(config: Any, name: str, weight: Any) -> Iterator[np.ndarray]:
    """The weight as llama.cpp wants it, in runs of whole heads."""
    architecture, part, size = ARCHITECTURES[config.model_type], name.split(".")[-2], config.head_dim
    rows = max(_PIECE_VALUES // math.prod(weight.shape[1:]) // size, 1) * size
    for start in range(0, weight.shape[0], rows):
        piece = weight.read(slice(start, min(start + rows, weight.shape[0])))
        if part in ("attn_q", "attn_k") and architecture.rotates_neighbours:
            piece = piece.reshape(-1, 2, size // 2, *piece.shape[1:]).swapaxes(1, 2).reshape(piece.shape)
        if part.endswith("_norm"):
            piece = piece + getattr(config, "norm_offset", 0)
        if part == ("attn_q_norm" if getattr(config, "qk_norm", False) else "attn_q"):
            piece = piece * query_factor(config)
        yield piece


def _type_of(tensor: _Tensor, quantization: str) -> Any:
    import gguf

    if len(tensor.shape) == 1 or tensor.name == "position_embd.weight":
        return gguf.GGMLQuantizationType.F32
    kind = gguf.GGMLQuantizationType["Q8_0" if quantization == "Q4_0" and tensor.name in _TABLES else quantization]
    return gguf.GGMLQuantizationType.F16 if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] else kind


def _write(writer: Any, tensors: list[_Tensor], quantization: str, out: Path, progress: Progress) -> None:
    import gguf

    kinds = [_type_of(each, quantization) for each in tensors]
    sizes = [
        math.prod(gguf.quant_shape_to_byte_shape(each.shape, kind)) for each, kind in zip(tensors, kinds, strict=True)
    ]
    for tensor, kind, size in zip(tensors, kinds, sizes, strict=True):
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as file, progress("exporting", sum(sizes)) as advance:
        try:
            writer.write_header_to_file(Path(file.name))
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()
        # The package would want each tensor whole.
        writer.write_padding(file, file.seek(0, 2))
        for tensor, kind, size in zip(tensors, kinds, sizes, strict=True):
            for piece in tensor.pieces:
                if not np.abs(piece).max() <= np.finfo(np.float16 if piece.ndim > 1 else np.float32).max:
                    raise ExportError(f"its weight {tensor.name} is not finite, or too large for float16")
                advance(file.write(gguf.quantize(piece.astype(np.float32, copy=False), kind).tobytes()))
            writer.write_padding(file, size)
