"""Model files, file-backed tensors, and the graph index with its edit layer."""

from onnxdiff.model.attributes import Reference
from onnxdiff.model.document import Model
from onnxdiff.model.index import Node, Scope
from onnxdiff.model.reading import MODEL_SUFFIXES, ModelSource, load
from onnxdiff.model.weights import Weights
from onnxdiff.model.writing import save

__all__ = ["MODEL_SUFFIXES", "Model", "ModelSource", "Node", "Reference", "Scope", "Weights", "load", "save"]
