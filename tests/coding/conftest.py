import pytest

from mpigc.coding import make_code

SIZES = [
    ("none", 9, 3),
    ("graph", 7, 2),
    ("graph", 8, 2),
    ("graph", 12, 3),
    ("graph", 40, 4),
    ("fractional", 12, 3),
    ("cyclic", 5, 5),
    ("cyclic", 13, 4),
    ("bernoulli", 20, 3),
    ("expander", 12, 3),
    ("bibd", 7, 3),
    ("bibd", 20, 5),
]


@pytest.fixture(scope="module", params=SIZES, ids=lambda size: "-".join(map(str, size)))
def code(request):
    kind, workers, replication = request.param
    return make_code(kind, workers, replication=replication, seed=1)


@pytest.fixture(scope="session")
def lps():
    return make_code("graph", 6552, replication=6, graph="lps")
