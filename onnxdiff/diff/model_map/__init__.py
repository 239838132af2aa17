"""Both models as one graph, which the HTML report draws and no other format needs."""

from onnxdiff.diff.model_map.records import map_of, map_of_one

__all__ = ["map_of", "map_of_one"]
