RECIPES = []


def recipe(since=1, rank=0):
    """A recipe takes the builder, a float value of at least that rank and its shape, and gives outputs."""

    def register(make):
        RECIPES.append((make, since, rank))
        return make

    return register


def one_of(b, **first_opsets):
    """A name that the model's opset has."""
    return b.pick(*(name for name, since in first_opsets.items() if since <= b.opset))


def newer(b, since, **attributes):
    return attributes if b.opset >= since else {}
