"""Repeat the study of Miasojedow and Rejchel (JMLR 19(75), 2018) with every estimator.

    python benchmarks/paper.py [--slow FRACTION] [--rules FRACTION]

M1 is a clique on 6 variables with couplings of ±2, and M2 a chain on 20 with couplings of ±1. The other
variables are independent, and each data set has new signs. The table is read by nbs/studies/04_paper.ipynb.
"""

from functools import partial

import numpy as np
import pandas as pd
from simulation import ESTIMATORS, build_parser, save_table, simulate, summarize_fits
from sklearn.base import BaseEstimator

from penising_nb import IsingLasso
from penising_nb.graphs import chain, clique

GRAPHS = {"M1": partial(clique, 6, 2, signed=True), "M2": partial(chain, 20, 1, signed=True)}
SIZES = {20: [20, 40, 80], 50: [20, 40, 80], 100: [40, 80]}
DATASETS = 100
make_published_lasso = partial(IsingLasso, selection="published", fit_fields=False)


class DevianceRule(BaseEstimator):
    "The published rule with 2nℓ in place of nℓ, in BIC and in GIC."

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X):
        n, lasso = len(X.spins), make_published_lasso(exact=False, random_state=self.random_state)
        doubled_data = X._replace(weights=np.full(n, 2.0))  # doubles nℓ, and leaves the path as it is
        path = lasso.fit(doubled_data).path_.diagnostics
        best_index = (2 * n * path.loss + np.log(n) * path.edges).idxmin()
        lasso.set_params(alpha=path.alpha[best_index]).fit(doubled_data)
        self.model_, self.unthresholded_ = lasso.model_, lasso.unthresholded_
        self.converged_ = lasso.converged_
        return self


RULES = {
    "published, Monte Carlo": make_published_lasso(exact=False),
    "published, exact sums": make_published_lasso(),
    "published, Monte Carlo, deviance": DevianceRule(),
    "published, pseudo": make_published_lasso("pseudo"),
    "published, Gaussian": make_published_lasso("gaussian"),
}

if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--rules", type=float, default=1, help="and this fraction for the published rules")
    args = parser.parse_args()
    lassos = {name: lasso for name, lasso in ESTIMATORS.items() if isinstance(lasso, IsingLasso)}
    fast_estimators = {name: estimator for name, estimator in ESTIMATORS.items() if name not in lassos}
    groups = [(fast_estimators, DATASETS), (RULES, DATASETS * args.rules), (lassos, DATASETS * args.slow)]
    fits = pd.concat(
        simulate(args, GRAPHS, d, ns, estimators, datasets)
        for estimators, datasets in groups
        for d, ns in SIZES.items()
    )
    measures = ["auc", "fdr", "power"]
    save_table(args, "paper", summarize_fits(fits, ["graph", "d", "n", "estimator"], measures, measures))
