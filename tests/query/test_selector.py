import pytest

from slicebeam import DataError, JobError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query import fuse_example_selector

UNKNOWN_FIELD = b"\x7a\x03a\x00b"


def test_the_token_is_replaced_and_all_else_is_kept_past_nul_bytes():
    fields = {"criteria": {"type_url": "c", "value": b"\x00x"}, "collection_uri": "app:/\x00é"}
    given = ExampleSelector(**fields, resumption_token={"type_url": "old", "value": b"old"})
    expected = ExampleSelector(**fields, resumption_token={"type_url": "t\x00u", "value": b"\x00\xff\x00"})
    fused = fuse_example_selector(UNKNOWN_FIELD + given.SerializeToString(), "t\x00u", b"\x00\xff\x00")
    assert fused == expected.SerializeToString() + UNKNOWN_FIELD


def test_an_empty_token_is_still_set():
    assert fuse_example_selector(b"", b"", b"") == b"\x1a\x00"


@pytest.mark.parametrize("selector", [b"\xff", b"\x12\x05ab", b"\x12\x01\xff"])
def test_an_unparsable_selector_is_a_data_error(selector):
    with pytest.raises(DataError, match="cannot parse ExampleSelector"):
        fuse_example_selector(selector, "t", b"")


@pytest.mark.parametrize("arguments", [("", "t", b""), (b"", b"\xff", b""), (b"", 3, b""), (b"", "t", 3)])
def test_an_argument_of_the_wrong_kind_is_a_job_error(arguments):
    with pytest.raises(JobError):
        fuse_example_selector(*arguments)
