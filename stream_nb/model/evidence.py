"""A named feature and its weight. Loads without numba."""

import msgspec


class Evidence(msgspec.Struct, gc=False):
    feature: str
    weight: float
