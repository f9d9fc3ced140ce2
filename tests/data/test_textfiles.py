import math

import pytest

from mpigc.errors import InputError
from mpigc.textfiles import read_edges, read_numbers, read_rows


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5\n2,inf\n",
        "\ufeff1 0.5\r\n\r\n2   inf  \r\n",
        '"","V1","V2"\n"1",1,0.5\n"2",2,Inf\n',
        "1;0,5\n2;inf\n",
        "# delays, in seconds\n1\t0.5 # slow\n2\tinf",
        "Delays\nworker 0,worker 1\n1,5e-1,\n2,Inf,\n",
    ],
)
def test_numbers(write, text):
    assert read_numbers(write("m.txt", text)).tolist() == [[1, 0.5], [2, math.inf]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n\n3,x\n", "line 3, column 2: 'x'"),
        ("1,2\n#N/A,3\n", "line 2, column 1"),
        ("1,2\n3,4,5\n6,7,8\n", "line 2: 3 values, but line 1 has 2"),
        ("0,1,2\n1,0,1\n", "line 1: .* may be column numbers"),
        ('"V1" "V2"\n"1" 0 1\n"2" 1 0\n', "line 2: .* may be row names"),
        (",1\n1,0\n", "line 1, column 1"),
        ("\n", "no rows"),
    ],
)
def test_bad_numbers(write, text, message):
    with pytest.raises(InputError, match=message):
        read_numbers(write("m.txt", text))


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n",
        "0 1 {}\n1 2 {}\n",
        "0 1 {'weight': 1, 'a': 2}\n1 2 {'weight': 1, 'a': 2}\n",
        "0,1,{}\n1,2,{'weight': 1, 'a': 2}\n",
        "0\t1\t{'weight': 2}\n1\t2\t{}\n",
        "0 １\n1 2\n",
        "0 1 fibre\n1 2 radio\n",
        ",source,target\n0,0,1\n1,1,2\n",
        '"","from","to"\n"1",0,1\n"2",1,2\n',
        "Source,Target,Weight\n0,1,0.5\n1,2,2\n",
        "My small network\nleft;right\n0;1\n1;2\n",
        "0.000e+00 1.000e+00\n1.000e+00 2.000e+00\n",
    ],
)
def test_edges(write, text):
    assert read_edges(write("e.txt", text)) == [("0", "1"), ("1", "2")]


def test_named_edges(write):
    edges = [("New York", "Oslo"), ("Oslo", "10.0.0.1")]
    assert read_edges(write("e.csv", "New York,Oslo\nOslo,10.0.0.1\n")) == edges
    assert read_edges(write("e.csv", "from,to\nNew York,Oslo\nOslo,10.0.0.1\n")) == edges
    assert read_edges(write("e.txt", "a b\nb c 1\nc d 2\n"))[0] == ("a", "b")
    with pytest.raises(InputError, match="line 3: expected the two nodes"):
        read_edges(write("e.txt", "a b\nb c\nd\n"))
    with pytest.raises(InputError, match="line 2: expected the two nodes"):
        read_edges(write("e.csv", "from,to\n-,-\n0,1\n"))


def test_unreadable_files(write):
    with pytest.raises(InputError, match="does not exist"):
        read_rows("absent.txt")
    with pytest.raises(InputError, match="cannot be read"):
        read_rows(write("m.txt.gz", "1,2\n"))
