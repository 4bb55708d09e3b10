from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reserver.model.quantity import format_amount, parse_quantity, to_amount
from reserver.model.resources import NOTHING, Resources, parse_amounts

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
SUFFIXES = {
    "n": "1e-9",
    "u": "1e-6",
    "m": "1e-3",
    "": "1",
    "k": "1e3",
    "M": "1e6",
    "G": "1e9",
    "T": "1e12",
    "E": "1e18",
}
SUFFIXES |= {"Ki": 1024, "Mi": 1024**2, "Gi": 1024**3, "Ei": 1024**6, "e3": "1e3", "E-2": "1e-2", "e+0": "1"}
NAMES = st.sampled_from(["cpu", "memory", "pods", "hugepages-2Mi", "example.com/gpu"])
ROOM = st.dictionaries(NAMES, st.integers(0, 2**40)).map(Resources)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "250m", 250),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "2.", 2000),
        ("cpu", "1n", 1),
        ("cpu", "+1", 1000),
        ("memory", "1.5Gi", 1610612736),
        ("memory", "129e6", 129000000),
        ("memory", "1E", 10**18),
        ("memory", "100m", 1),
        ("memory", "9Ei", 2**63 - 1),
    ],
)
def test_known_quantities(resource, text, amount):
    assert to_amount(resource, parse_quantity(text)) == amount


@pytest.mark.parametrize(
    "text",
    ["", ".", "m", "1K", "1ki", "1 Gi", "1GB", "1e", "1e1.5", "1e9999", "0x10", "1_0", "\u0661", "nan", "9" * 999],
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@SEEDED
@given(st.decimals(0, 10**6, places=4), st.sampled_from(sorted(SUFFIXES)))
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert parse_quantity(f"{number:f}{suffix}") == Fraction(number) * Fraction(Decimal(SUFFIXES[suffix]))


@SEEDED
@given(NAMES, st.integers(0, 2**63 - 1) | st.builds(lambda a, b: a * 2**b, st.integers(0, 999), st.integers(0, 50)))
def test_a_formatted_amount_parses_back_exactly(resource, amount):
    assert to_amount(resource, parse_quantity(format_amount(resource, amount))) == amount


@SEEDED
@given(st.text() | st.text("0123456789.eE+-KMGim=,cpu"))
def test_any_text_parses_or_raises_a_printable_value_error(text):
    for parse in (parse_quantity, parse_amounts):
        try:
            parse(text)
        except ValueError as error:
            assert str(error).isprintable()


@SEEDED
@given(ROOM, ROOM)
def test_the_arithmetic_of_room(a, b):
    assert a + b - b == a
    assert Resources.parse(str(a)) == a
    assert a.fits(a | b) and (a & b).fits(a) and (a & b).fits(b)
    assert (a & b) + a.beyond(b) == a
    assert a.fits(b) == (a.beyond(b) == NOTHING)


def test_what_is_not_asked_for_fits_even_an_overcommitted_node():
    assert Resources({"cpu": 1}).fits(Resources({"cpu": 1, "memory": -5}))


def test_room_is_described_for_people():
    room = Resources({"pods": 1, "memory": 2**30, "cpu": 200, "example.com/gpu": 2})
    assert room.describe() == "200m CPU, 1Gi memory, 2 example.com/gpu and 1 pod slot"
    assert Resources({"memory": 123456789}).describe() == "118Mi memory"
