"""The expected mixing matrix E[W], from each link's rate: its success probability times its weight.

Under every channel and mixing rule here, E[W] is a reversible Markov chain wherever its links run
both ways. So it shares its eigenvalues with a symmetric matrix, and its stationary distribution
follows from the rates along any spanning tree. Large graphs stay sparse throughout.
"""

import warnings

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array, eye_array
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg, splu

from mpigc.network.links import Links

_LARGEST_DENSE = 300  # nodes
_LARGEST_BAND = 2e7  # nodes × bandwidth, which estimates the size of a sparse factor
_SHIFT = 1e-13  # makes I − E[W] invertible


def long_run_weights(links: Links, rates: np.ndarray) -> np.ndarray | None:
    """Return how much each node's data counts in the limit, or None if nodes never agree."""
    listens = links.matrix(rates)
    count, groups = csgraph.connected_components(listens, connection="strong")
    from_outside = (rates > 0) & (groups[links.receivers] != groups[links.senders])
    leaders = np.setdiff1d(np.arange(count), groups[links.receivers[from_outside]])
    if len(leaders) > 1:
        return None
    order, parents = csgraph.breadth_first_order(listens, np.argmax(groups == leaders[0]))
    logarithms = np.full(links.nodes, -np.inf)
    logarithms[order[0]] = 0
    if len(children := order[1:]):
        above = parents[children]
        steps = np.log(listens[above, children]) - np.log(listens[children, above])
        for child, parent, step in zip(children, above, steps, strict=True):
            logarithms[child] = logarithms[parent] + step
    weights = np.exp(logarithms - logarithms.max())
    return weights / weights.sum()


def spectral_gap(links: Links, rates: np.ndarray) -> float:
    """Return 1 − ρ(E[W] − 11ᵀ/N): the share of the nodes' disagreement that a slot removes."""
    if links.nodes == 1:
        return 1.0
    if (weights := long_run_weights(links, rates)) is None:
        return 0.0
    roots, outflow = np.sqrt(rates), links.sum_incoming(rates)
    laplacian = diags_array(outflow) - links.matrix(roots * roots[links.reverse])
    if links.nodes <= _LARGEST_DENSE:
        slowest, fastest = np.linalg.eigvalsh(laplacian.toarray())[[1, -1]]
    else:
        start = np.random.default_rng(0).standard_normal(links.nodes)
        slowest = _second_eigenvalue(laplacian.tocsr(), np.sqrt(weights), start)
        fastest = 2 * outflow.max()  # Gershgorin's bound, which is seldom the one that matters
        if 2 - fastest < slowest:
            fastest = eigsh(laplacian, 1, which="LA", v0=start, tol=1e-8)[0][0]
    return max(0.0, float(min(slowest, 2 - fastest)))


def _second_eigenvalue(laplacian: csr_array, null: np.ndarray, start: np.ndarray) -> float:
    """Spatial graphs mix slowly but factorise cheaply. Expanders do the opposite."""
    order = csgraph.reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    rows, columns = laplacian[order][:, order].nonzero()
    thin = len(null) * np.abs(rows - columns).max() <= _LARGEST_BAND
    return (_by_inversion if thin else _by_iteration)(laplacian, null, start)


def _by_inversion(laplacian: csr_array, null: np.ndarray, start: np.ndarray) -> float:
    shifted = (laplacian + _SHIFT * eye_array(len(null))).tocsc()
    factor = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def deflate(vector: np.ndarray) -> np.ndarray:
        return vector - null * (null @ vector)

    inverse = LinearOperator(
        shifted.shape, lambda vector: deflate(factor.solve(deflate(vector))), dtype=float
    )
    return 1 / eigsh(inverse, 1, v0=start, tol=1e-8)[0][0] - _SHIFT


def _by_iteration(laplacian: csr_array, null: np.ndarray, start: np.ndarray) -> float:
    diagonal = laplacian.diagonal() + _SHIFT
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # The eigenvalue settles long before the eigenvector, which is what lobpcg warns about.
        values, _ = lobpcg(
            laplacian,
            start[:, None],
            M=diags_array(1 / diagonal),
            Y=null[:, None],
            largest=False,
            tol=1e-5 * diagonal.min(),
            maxiter=2000,
        )
    return values[0]
