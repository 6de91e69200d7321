"""Records llama.cpp's squared error in each block format, on weights of several kinds, in tests/fixtures.

    python tools/quantizer_fixtures.py PATH/TO/libggml-base.so
"""

import ctypes
import pathlib
import sys

import gguf
import numpy as np
from safetensors.numpy import save_file

FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4".split()
SHAPE = (16, 256)

quantize = ctypes.CDLL(sys.argv[1]).ggml_quantize_chunk
quantize.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_void_p]


def squared_errors(weights: np.ndarray, format: str) -> np.ndarray:
    """The mean for each matrix of a stack."""
    type = gguf.GGMLQuantizationType[format.upper()]
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(weights.shape, type), np.uint8)
    quantize(type, weights.ctypes.data, blocks.ctypes.data, 0, weights.size // SHAPE[1], SHAPE[1], None)
    return np.square(gguf.dequantize(blocks, type) - weights).mean(axis=(1, 2))


random = np.random.default_rng(1)
kinds = [
    random.normal(0, 0.02, SHAPE),
    random.standard_t(3, SHAPE),
    random.uniform(-1, 1, SHAPE),
    random.exponential(1, SHAPE),
    random.normal(size=SHAPE) * random.lognormal(size=SHAPE[1]),
    np.linspace(-1, 1, np.prod(SHAPE)).reshape(SHAPE),
]
stored = np.stack(kinds).astype(np.float16)
errors = {format: squared_errors(stored.astype(np.float32), format) for format in FORMATS}
save_file({"weights": stored, **errors}, pathlib.Path(__file__).parent.parent / "tests/fixtures/quantizer.safetensors")
