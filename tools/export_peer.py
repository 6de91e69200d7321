"""python tools/export_peer.py MODEL.onnx ...

Holds exported files to onnx.checker, and runs them in onnxruntime, with and without its optimisations, on the examples
that tools/export_peer.ts wrote beside each.
"""

import sys

import numpy as np
import onnx
import onnxruntime as ort
from safetensors import safe_open


def error_of(found, wanted):
    """The greatest difference, as a share of the largest element or of 1. Integers must be equal."""
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        raise ValueError(f"it is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}")
    finite = np.isfinite(wanted) & (wanted.dtype.kind == "f")
    if not np.array_equal(found[~finite], wanted[~finite], equal_nan=wanted.dtype.kind == "f"):
        return np.inf
    found, wanted = (x[finite].astype(np.float64) for x in (found, wanted))
    return np.abs(found - wanted).max(initial=0) / np.abs(wanted).max(initial=1)


def check(path):
    """The worst error, and what failed."""
    onnx.checker.check_model(path, full_check=True)
    worst, failures = 0, {}
    with safe_open(path.removesuffix("onnx") + "safetensors", "numpy") as examples:
        tolerance = float(examples.metadata()["tolerance"])
        for level in (ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
            options = ort.SessionOptions()
            options.graph_optimization_level, options.intra_op_num_threads = level, 1
            session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            for sample in sorted({key.split("/")[0] for key in examples.keys()}):
                inputs = {each.name: examples.get_tensor(f"{sample}/{each.name}") for each in session.get_inputs()}
                for output, found in zip(session.get_outputs(), session.run(None, inputs)):
                    error = error_of(found, examples.get_tensor(f"{sample}/{output.name}"))
                    worst = max(worst, error / tolerance)
                    if not error <= tolerance:
                        where = f"{[x.shape for x in inputs.values()]}, {level.name}"
                        failures.setdefault(output.name, f"{output.name} is off by {error:.1e} at {where}")
    return worst, list(failures.values())


ort.set_default_logger_severity(4)
passed, worst = 0, 0
for path in sys.argv[1:]:
    try:
        error, failures = check(path)
    except Exception as exception:  # Whatever the checker or the runtime raises is this file's failure.
        error, failures = 0, [str(exception)[:400]]
    for failure in failures:
        print(f"FAIL {path}: {failure}")
    if not failures:
        passed, worst = passed + 1, max(worst, error)
versions = f"onnx {onnx.__version__} and onnxruntime {ort.__version__}"
print(f"{passed} of {len(sys.argv) - 1} files pass {versions}; the worst error is {worst:.2f} of its tolerance")
sys.exit(passed < len(sys.argv) - 1)
