import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.features.structured import code, column_id, read_fields, value_type
from stream_nb.spec import ModelSpec

# Values that are equal to Python, or have the same bytes, but are different features.
LOOK_ALIKES = [0, 0.0, -0.0, False, 1, 1.0, True, "1", "", "\0", "ab", "\u6261", 2**53, 2**53 + 1, 2**63, 2**64 + 1]
ODD = [None, [1], {"a": 1}, 1e101, 10**400, float("nan"), np.float64(2.5), np.str_("ab"), "\ud800"]
NAMES = st.sampled_from(["ab", "\u6261", "zip", ""])
VALUES = st.sampled_from(LOOK_ALIKES + ODD) | st.floats() | st.integers() | st.text(max_size=2)
SPECS = st.sampled_from([ModelSpec(), ModelSpec(categorical=("zip", "ab")), ModelSpec(method="categorical")])


@given(SPECS, st.lists(st.none() | st.dictionaries(NAMES, VALUES), max_size=12))
def test_a_batch_of_features_reads_as_each_value_does_alone(spec, rows):
    expected = [
        (row, name, column_id(name, kind), float(value) if kind == "number" else float(value is True), kind, value)
        for row, features in enumerate(rows)
        for name, value in (features or {}).items()
        if (kind := value_type(spec, name, value))
    ]
    fields = read_fields(spec, rows)
    if not expected:
        assert fields is None
        return
    names = map(fields.name, range(len(fields.ids)))
    read = zip(fields.documents, names, fields.columns, fields.values, strict=True)
    assert list(read) == [value[:4] for value in expected]
    for id, (_, name, _, _, kind, value) in zip(fields.ids, expected, strict=True):
        assert id == read_fields(spec, [{name: value}]).ids[0]
        assert (id == 0) == (kind == "number")
    categories = {(column, code(value)) for _, _, column, _, kind, value in expected if kind != "number"}
    assert len(set(fields.ids.tolist()) - {0}) == len(categories)
