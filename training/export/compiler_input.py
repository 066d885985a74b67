"""Stores what a release compiles: a whole graph, or a frozen backbone once and each version's heads apart."""

import hashlib

import onnx
from onnx import helper

from nestling.core.models.neo import CompilerInput
from nestling.core.storage import layout
from nestling.core.storage.archives import as_tar_gz
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE
from training.context import JobContext
from training.export.graph import static_copy


def store_compiler_input(job: JobContext, model: onnx.ModelProto, card: Card) -> None:
    if card.lineage.get("int8"):
        job.bucket.write(job.keys.compiler_input, CompilerInput(graph=None))
        return
    # Projects share the cache, so it takes no weights that were learnt from a project's images.
    is_frozen = card.backbone_key == job.plan.backbone_key and not job.plan.settings.training.entry_point
    static = static_copy(model)
    head = cut_off_head(static) if is_frozen else None
    digest = _digest(static)
    key = layout.backbone_for_compiler(digest) if head else job.keys.neo_input
    if head:
        job.bucket.put(job.keys.neo_head, head.SerializeToString())
    if not (head and job.bucket.head(key)):
        job.bucket.put(key, as_tar_gz({ORIGINAL_FILE: static.SerializeToString()}, level=0))
    job.bucket.write(job.keys.compiler_input, CompilerInput(graph=key, digest=digest, has_head=bool(head)))


def _digest(model: onnx.ModelProto) -> str:
    """Part by part, since serialising all the weights at once takes ten times as long as hashing them."""
    graph, hashed = model.graph, hashlib.sha256()
    for parts in (model.opset_import, model.functions, graph.input, graph.output, graph.node):
        hashed.update(b"".join(hashlib.sha256(part.SerializeToString()).digest() for part in parts) + b"\n")
    for tensor in (*graph.initializer, *graph.sparse_initializer):
        hashed.update(tensor.SerializeToString())
    return hashed.hexdigest()[:32]


def cut_off_head(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Takes the nodes whose names start with `head` out of a model, and returns them as a model of their own.

    Its inputs are all of the outputs that remain, in order, since Neo's runtime knows those only by position.
    A model whose head reads anything else is left whole, and gives None.
    """
    graph = model.graph
    nodes = [node for node in graph.node if node.name.startswith("head")]
    others = [node for node in graph.node if not node.name.startswith("head")]
    made, read = ({name for node in nodes for name in getattr(node, side)} for side in ("output", "input"))
    weights = [tensor for tensor in graph.initializer if tensor.name in read]
    inputs = [end for end in graph.output if end.name not in made]
    outputs = [end for end in graph.output if end.name in made]
    own = made | {tensor.name for tensor in weights}
    if (
        not outputs
        or read - own - {"", *(end.name for end in inputs)}
        or any(own & {*n.input} for n in others)
    ):
        return None
    head = helper.make_model(
        helper.make_graph(nodes, "head", inputs, outputs, weights),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
    )
    for entries, taken in ((graph.node, nodes), (graph.initializer, weights), (graph.output, outputs)):
        names = {entry.name for entry in taken}
        for place in reversed(range(len(entries))):
            if entries[place].name in names:
                del entries[place]
    return head
