"""Optimises the one ONNX model in ./input into ./output, or says why not in ./failure.

Arguments: the input shapes as JSON, and the precision (fp32 or int8).
"""

import json
import logging
import sys
from pathlib import Path

import onnxruntime


class Refused(Exception):
    pass


def only_model(folder: Path) -> Path:
    found = sorted(folder.rglob("*.onnx"))
    if len(found) != 1:
        raise Refused(
            f"InputConfiguration: the archive must hold exactly one .onnx file, and holds {len(found)}."
        )
    return found[0]


def load(model: Path, save_as: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Higher levels write layouts and operators that suit only the processor they were made on.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if save_as:
        options.optimized_model_filepath = str(save_as)
    # Fusing would turn each dense layer's MatMul into a Gemm, which dynamic quantisation passes over.
    return onnxruntime.InferenceSession(
        str(model), options, providers=["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
    )


def check_inputs(session: onnxruntime.InferenceSession, shapes: dict[str, list[int]]) -> None:
    def fits(declared: list[int | str | None], given: list[int]) -> bool:
        if not isinstance(given, list) or len(given) != len(declared):
            return False
        return all(
            want == size or not isinstance(want, int) for want, size in zip(declared, given, strict=True)
        )

    inputs = {each.name: each.shape for each in session.get_inputs()}
    if inputs.keys() != shapes.keys() or not all(fits(inputs[name], shapes[name]) for name in inputs):
        raise Refused(
            f"InputConfiguration: DataInputConfig is {shapes}, but the model's inputs are {inputs}."
        )


def quantise(model: Path) -> bool:
    """Store the weights of matrix products as int8. False if the model has none."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    graph = onnx.load(model)
    # A layer that narrows follows an activation, whose outliers lose the most in eight bits.
    weights = {t.name for t in graph.graph.initializer if len(t.dims) == 2 and t.dims[0] <= t.dims[1]}
    chosen = [node for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    if not chosen:
        return False
    for number, node in enumerate(chosen):
        node.name = node.name or f"product_{number}"
    # Integer convolutions are slower than float ones, and the full range overflows on CPUs without VNNI.
    quantize_dynamic(
        graph,
        model,
        ["MatMul"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
        nodes_to_quantize=[node.name for node in chosen],
    )
    return True


def main(shapes: str, precision: str) -> None:
    logging.disable(logging.WARNING)
    compiled = Path("output/compiled.onnx")
    compiled.parent.mkdir()
    check_inputs(load(only_model(Path("input")), compiled), json.loads(shapes))
    steps = ["graph optimisation"]
    if precision == "int8" and quantise(compiled):
        steps.append("dynamic int8")
        load(compiled)
    compiler = f"onnxruntime {onnxruntime.__version__} ({', '.join(steps)})"
    compiled.with_name("compiler.json").write_text(json.dumps({"format": 1, "compiler": compiler}))
    print(f"Compiled with {compiler}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        Path("failure").write_text(
            str(error) if isinstance(error, Refused) else f"CompilationFailed: {error}"
        )
        raise
