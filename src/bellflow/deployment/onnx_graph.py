"""Writing an ONNX graph as arithmetic on named tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bellflow.types import Array

_OPSET, _IR_VERSION = 17, 8


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: tuple[int, ...], dtype: Any) -> Tensor:
        """Every input and output has a batch axis before `shape`."""
        self._inputs.append(_described(name, shape, dtype))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, shape: tuple[int, ...], value: Tensor) -> None:
        self._nodes.append(helper.make_node("Identity", [value.reshape(shape).name], [name]))
        self._outputs.append(_described(name, shape, value.dtype))

    def constant(self, value: Array, dtype: Any) -> Tensor:
        name = f"/constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return Tensor(self, name, np.dtype(dtype))

    def node(self, kind: str, inputs: list[Tensor], dtype: Any, **attributes: Any) -> Tensor:
        name = f"/{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, [tensor.name for tensor in inputs], [name], **attributes))
        return Tensor(self, name, np.dtype(dtype))

    def serialised(self, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._constants)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="bellflow"
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()


@dataclass(frozen=True)
class Tensor:
    """[batch, column]. Arrays and numbers that meet one become constants of its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def apply(self, kind: str, *others: Array, **attributes: Any) -> Tensor:
        tensors = [one if isinstance(one, Tensor) else self.graph.constant(one, self.dtype) for one in others]
        return self.graph.node(kind, [self, *tensors], bool if kind == "Equal" else self.dtype, **attributes)

    def __add__(self, other: Array) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Array) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Array) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Array) -> Tensor:
        return self.apply("Div", other)

    def __matmul__(self, other: Array) -> Tensor:
        return self.apply("MatMul", other)

    def clip(self, low: Array, high: Array) -> Tensor:
        return self.apply("Max", low).apply("Min", high)

    def join(self, *others: Tensor) -> Tensor:
        return self.apply("Concat", *others, axis=1)

    def columns(self, indices: Array) -> Tensor:
        return self.apply("Gather", self.graph.constant(indices, np.int64), axis=1)

    def reshape(self, shape: tuple[int, ...]) -> Tensor:
        return self.apply("Reshape", self.graph.constant([-1, *shape], np.int64))

    def astype(self, dtype: Any) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.graph.node("Cast", [self], dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(name: str, shape: tuple[int, ...], dtype: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])
