import numpy as np

from nearkin.wording import counted, listed, quoted


def test_a_list_reads_as_a_sentence():
    assert [listed("abcd"[:n], 3) for n in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b, c and 1 more",
    ]


def test_numpy_values_read_as_plain_ones():
    assert [quoted(np.str_("it's")), quoted(np.int64(3))] == ['"it\'s"', "3"]
    assert [counted(np.int64(1), "row"), counted(np.int64(2000), "row")] == ["1 row", "2,000 rows"]
