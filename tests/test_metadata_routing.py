"""Cross-validation passes covariates with metadata routing, and without it the error says so."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from penising_nb import IsingSubset

rng = np.random.default_rng(0)
AGE = rng.normal(size=(300, 1))
X = (AGE + rng.logistic(size=(300, 4)) > 0).astype(int)


def test_error_names_metadata_routing():
    with pytest.warns(UserWarning, match="enable_metadata_routing=True"):
        cross_val_score(IsingSubset(n_jobs=1), X, params={"covariates": AGE}, cv=2)


def test_routed_scores_match_manual_folds():
    expected = [
        IsingSubset(n_jobs=1).fit(X[train], covariates=AGE[train]).score(X[test], covariates=AGE[test])
        for train, test in KFold(2).split(X)
    ]
    with config_context(enable_metadata_routing=True):
        estimator = IsingSubset(n_jobs=1).set_fit_request(covariates=True).set_score_request(covariates=True)
        scores = cross_val_score(estimator, X, params={"covariates": AGE}, cv=2)
        search = GridSearchCV(estimator, {"random_state": [None]}, cv=2).fit(X, covariates=AGE)
    np.testing.assert_allclose(scores, expected)
    assert search.best_score_ == pytest.approx(np.mean(expected))
