from itertools import product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpigc.network import Ideal, Links, RandomAccess, Scheduled, resolve

IRREGULAR = nx.barabasi_albert_graph(12, 2, seed=1)


def decoded_by_definition(graph, broadcast):
    heard = {i: [j for j in graph[i] if broadcast[j]] for i in graph if not broadcast[i]}
    return {(i, js[0]) for i, js in heard.items() if len(js) == 1}


def pairs(links, chosen=slice(None)):
    return list(zip(links.receivers[chosen], links.senders[chosen], strict=True))


@given(st.integers(1, 15), st.floats(0, 1), st.floats(0, 1), st.integers(0, 999))
def test_a_silent_node_decodes_its_only_transmitting_neighbour(nodes, density, chance, seed):
    graph = nx.gnp_random_graph(nodes, density, seed)
    links = Links.of(graph)
    broadcast = np.random.default_rng(seed).random(nodes) < chance
    slot = resolve(links, broadcast)

    expected = decoded_by_definition(graph, broadcast)
    assert pairs(links, slot.delivered) == sorted(expected)
    assert {(i, j) for i, j in enumerate(slot.heard_from) if j != -1} == expected
    assert slot.collisions == sum(
        not broadcast[i] and sum(broadcast[j] for j in graph[i]) > 1 for i in graph
    )


@given(st.lists(st.sampled_from([0, 0.1, 0.35, 0.8, 1]), min_size=6, max_size=6))
def test_success_probabilities_equal_a_sum_over_every_pattern(chances):
    graph = nx.lollipop_graph(4, 2)
    links = Links.of(graph)
    expected = dict.fromkeys(pairs(links), 0.0)
    for pattern in product([False, True], repeat=6):
        for link in decoded_by_definition(graph, pattern):
            expected[link] += np.prod(np.where(pattern, chances, 1 - np.array(chances)))
    assert RandomAccess(links, chances).success == pytest.approx(list(expected.values()))


def test_a_common_probability_gives_equation_5():
    links = Links.of(IRREGULAR)
    expected = [0.2 * 0.8 ** IRREGULAR.degree[i] for i in links.receivers]
    assert RandomAccess(links, 0.2).success == pytest.approx(expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda links: RandomAccess(links, 0.2),
        lambda links: RandomAccess(links, np.linspace(0.05, 0.5, 12)),
        lambda links: RandomAccess(links, 0),
        lambda links: RandomAccess(links, 1),
        Scheduled,
        Ideal,
    ],
)
def test_measured_frequencies_match_the_stated_probabilities(build):
    channel, count = build(Links.of(IRREGULAR)), 10_000
    slots = [channel.draw(0, number) for number in range(count)]
    delivered = np.concatenate([slot.delivered for slot in slots])
    for measured, chance in [
        (np.bincount(delivered, minlength=len(channel.links)) / count, channel.success),
        (np.mean([slot.broadcast for slot in slots], axis=0), channel.probabilities),
    ]:
        assert np.all(np.abs(measured - chance) <= 4.5 * np.sqrt(chance * (1 - chance) / count))


@given(st.integers(2, 40), st.integers(0, 999))
def test_a_schedule_never_collides(nodes, seed):
    graph = nx.gnp_random_graph(nodes, 0.15, seed)
    channel = Scheduled(Links.of(graph))
    assert all(channel.colours[a] != channel.colours[b] for a, b in nx.power(graph, 2).edges)
    slot = channel.draw(seed, 0)
    assert slot.collisions == 0
    assert len(slot.delivered) == channel.links.degrees[slot.broadcast].sum()
