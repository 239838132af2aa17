"""Element types and ranks that follow from how a value is used, where inference has nothing.

onnx infers only forwards. Yet what feeds a Relu has the type and rank of that Relu's result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import TensorProto, TypeProto

from onnxdiff.model.index import Node, Scope
from onnxdiff.opsets import traits

Known = Callable[[Scope, str], TypeProto | None]
_Ties = Callable[[Node, str], Iterator[str | int]]
"""What a node says that one of its values has in common: with other values, by name, or a number."""


class BackwardInference:
    def __init__(self, known: Known) -> None:
        self._known = known
        self._found: dict[tuple[_Ties, Scope, str], int | None] = {}

    def type(self, scope: Scope, name: str) -> TypeProto | None:
        """Only the nodes of the value's own scope count, since those of a subgraph may never run."""
        elem_type = self._search(scope, name, self._type_ties)
        if elem_type is None:
            return None
        found = TypeProto()
        found.tensor_type.elem_type = elem_type
        if (rank := self._search(scope, name, self._rank_ties)) is not None:
            found.tensor_type.shape.SetInParent()
            for _ in range(rank):
                found.tensor_type.shape.dim.add()
        return found

    def _search(self, scope: Scope, name: str, ties: _Ties) -> int | None:
        seen, pending, found = {name}, [name], None
        while pending and found is None:
            current = pending.pop()
            if (ties, scope, current) in self._found:
                found = self._found[ties, scope, current]
                continue
            nodes = [*scope.consumers.get(current, ()), scope.producers.get(current)]
            for tie in (tie for node in nodes if node and node.schema for tie in ties(node, current)):
                if isinstance(tie, int):
                    found = tie
                elif tie not in seen:
                    seen.add(tie)
                    pending.append(tie)
        self._found.update(((ties, scope, value), found) for value in seen)
        return found

    def _tensor(self, node: Node, name: str) -> TypeProto.Tensor:
        return (self._known(node.scope, name) or TypeProto()).tensor_type

    def _type_ties(self, node: Node, name: str) -> Iterator[str | int]:
        assert node.schema is not None
        parameters = [
            (value, formal.type_str)
            for values, side in ((node.inputs, node.schema.inputs), (node.outputs, node.schema.outputs))
            for position, value in enumerate(values)
            if value and side and (formal := side[min(position, len(side) - 1)]).is_homogeneous
        ]
        own = {parameter for value, parameter in parameters if value == name}
        if "tensor(int64)" in own:
            yield TensorProto.INT64
        for value, parameter in parameters:
            if parameter in own:
                yield self._tensor(node, value).elem_type or value

    def _rank(self, node: Node, name: str) -> int | None:
        tensor = self._tensor(node, name)
        return len(tensor.shape.dim) if tensor.HasField("shape") else None

    def _rank_ties(self, node: Node, name: str) -> Iterator[str | int]:
        if node.domain or name not in (alike := self._of_one_rank(node)):
            return
        written = node.attribute_protos()
        for attribute, more in (("kernel_shape", 2), ("perm", 0)):
            if attribute in written and written[attribute].ints:
                yield len(written[attribute].ints) + more
        if node.op_type in traits.FIXED_RANK:
            yield traits.FIXED_RANK[node.op_type]
        if (rank := self._rank_by_parameters(node)) is not None:
            yield rank
        for value in filter(None, alike):
            yield value if (rank := self._rank(node, value)) is None else rank

    def _rank_by_parameters(self, node: Node) -> int | None:
        written = node.attribute_protos()
        match node.op_type:
            case "Gemm" if (node.version or 0) < 29:
                return 2
            case "Attention" | "RotaryEmbedding" if written.keys().isdisjoint(("q_num_heads", "num_heads")):
                return 4
            case "Pad" if not node.input(3):
                return self._length(node, 1) // 2 or None
            case "Resize" | "Upsample" if "axes" not in written:
                positions = (1,) if len(node.inputs) == 2 and node.version in (9, 10) else (2, 3)
                return max(self._length(node, position) for position in positions) or None
        return None

    def _length(self, node: Node, position: int) -> int:
        """0 when it is not known."""
        dims = self._tensor(node, node.input(position)).shape.dim
        return max(dims[0].dim_value, 0) if len(dims) == 1 else 0

    def _of_one_rank(self, node: Node) -> tuple[str, ...]:
        op_type, x, y = node.op_type, node.input(0), node.output(0)
        if op_type == "Attention":
            return *node.inputs[:3], y
        if op_type in traits.KEEPS_RANK_OF_TWO or (op_type.endswith("uantizeLinear") and _has_blocks(node)):
            return x, node.input(1), y
        if op_type in traits.KEEPS_RANK or (op_type == "Compress" and "axis" in node.attribute_protos()):
            return x, y
        if op_type == "Concat":
            return *node.inputs, y
        if op_type in ("Split", "TopK"):
            return x, *node.outputs
        if op_type.startswith(("Reduce", "Arg")):
            keepdims = node.attribute_protos().get("keepdims")
            return (x, y) if keepdims is None or keepdims.i else ()
        if op_type in traits.BROADCASTING:
            # The result has its rank from the one input that is not known to have a lower one.
            least = self._rank(node, y) or 1
            high = {v for v in node.inputs if (rank := self._rank(node, v)) is None or rank >= least}
            return (*high, y) if len(high) == 1 else ()
        return ()


def _has_blocks(node: Node) -> bool:
    block_size = node.attribute_protos().get("block_size")
    return block_size is not None and block_size.i > 0
