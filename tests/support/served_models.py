"""Models that a server's configuration can get wrong."""

from tests.support.models import write_model


def detector(path):
    """Its output has a row for each detection, along an axis that is named like the batch."""
    graph = """g (float[batch, 8] scores) => (int64[batch, 2] found) <float least = {0.5}> {
        confident = Greater(scores, least)
        places = NonZero(confident)
        found = Transpose(places)
    }"""
    return write_model(path, graph)


def lookup(path):
    """Its tensors have one axis, and it takes the years from 2000 to 2019, so zeros make it fail."""
    graph = """g (int64[n] year) => (float[n] rate) <int64 first = {2000}> {
        row = Sub(year, first)
        rate = Gather(table, row)
    }"""
    return write_model(path, graph, table=(20,))
