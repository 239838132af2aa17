"""The steps of random models. Each recipe writes its operator as the model's own opset spells it."""

from tests.conversion.recipes import math, nn, tensor  # noqa: F401
from tests.conversion.recipes.registry import RECIPES

__all__ = ["RECIPES"]
