"""Model files, file-backed tensors, and the graph index with its edit layer."""

from onnxdiff.model.attributes import Reference
from onnxdiff.model.document import Model
from onnxdiff.model.index import Node, Scope
from onnxdiff.model.io.reading import MODEL_SUFFIXES, ModelSource, load, loaded
from onnxdiff.model.io.writing import save
from onnxdiff.model.weights import Weights

__all__ = [
    "MODEL_SUFFIXES",
    "Model",
    "ModelSource",
    "Node",
    "Reference",
    "Scope",
    "Weights",
    "load",
    "loaded",
    "save",
]
