"""python tools/file_fixtures.py

Writes the fixtures of tests/io with the formats' own Python packages, safetensors and gguf.
"""

import pathlib

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

FIXTURES = pathlib.Path(__file__).parent.parent / "tests" / "fixtures"
random = np.random.default_rng(1)


def write_safetensors():
    """One tensor of each dtype, each named after it."""
    values = np.array([[0, 1, 2], [3, 100, 127]])
    types = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i32": np.int32, "i64": np.int64}
    types |= {"i8": np.int8, "u8": np.uint8, "bool": np.bool_}
    save_file(
        {name: values.astype(type) for name, type in types.items()}, FIXTURES / "dtypes.safetensors", {"note": "grüße"}
    )


def write_gguf():
    """Random bits in every type, so that each field takes all its values, and what the package makes of them."""
    writer, expected = gguf.GGUFWriter(FIXTURES / "types.gguf", "test"), {}
    writer.add_array("test.tokens", ["\ufeffa", "grüße", ""])
    writer.add_array("test.nested", [[1, 2], [3]])
    writer.add_uint64("test.large", 2**63 + 1)
    writer.add_int64("test.small", -5)
    writer.add_float32("test.float", 0.25)
    writer.add_bool("test.flag", True)
    for name in "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 TQ2_0".split():
        type = gguf.GGMLQuantizationType[name]
        elements, size = gguf.GGML_QUANT_SIZES[type]
        while True:
            data = random.integers(
                256, size=(2, max(256 if elements > 32 else 64, elements) // elements * size), dtype=np.uint8
            )
            with np.errstate(all="ignore"):
                values = gguf.dequantize(data, type)
            if np.isfinite(values).all() and not ((values != 0) & (np.abs(values) < 1e-37)).any():
                break
        writer.add_tensor(name, data, raw_dtype=type)
        expected[name] = values
    for name, type in {"I8": np.int8, "I32": np.int32, "I64": np.int64}.items():
        expected[name] = np.array([[np.iinfo(type).min, -1, np.iinfo(type).max]], type)
        writer.add_tensor(name, expected[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file(expected, FIXTURES / "types.safetensors")


write_safetensors()
write_gguf()
