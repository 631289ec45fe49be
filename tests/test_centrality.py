"""Centralities agree with those of R's qgraph, which fixtures/qgraph_centrality.R recorded."""

import json
from pathlib import Path

import numpy as np
import pytest

from penising_nb import IsingModel

QGRAPH_RESULTS = json.loads((Path(__file__).parent / "fixtures/qgraph_centrality.json").read_text())["graphs"]


@pytest.mark.parametrize("name", QGRAPH_RESULTS)
def test_centralities_match_qgraph(name):
    graph = QGRAPH_RESULTS[name]
    upper = np.zeros((len(graph["strength"]),) * 2)
    upper[graph["source"], graph["target"]] = graph["coupling"]
    centralities = IsingModel(upper + upper.T).centrality()
    assert list(centralities) == ["strength", "expected_influence", "closeness", "betweenness"]
    for measure in centralities:
        np.testing.assert_allclose(centralities[measure], np.array(graph[measure], float), rtol=0, atol=1e-8)
