"""What a model can do when its centers alone decide the labels: cross over, and serve."""

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common.inputs import as_matrix, checked_csr, is_dask
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.predictor import Predictor
from fleetmeans.engine.data.matrices import as_dense


class FlatKMeans(BaseKMeans):
    """An estimator that labels a row by the nearest of all its centers."""

    @classmethod
    def from_centers(cls, centers: Any, **parameters: Any) -> Self:
        """Return a model that predicts by these dense or sparse centers, and fits from them."""
        own = as_matrix(
            centers, "centers", dtype=[np.float64, np.float32], copy=True, ensure_all_finite=True
        )
        start = {"init": own} if "init" in cls._rules else {}
        model = cls(**{"n_clusters": own.shape[0], **start, **parameters})
        validate_data(model, centers, skip_check_array=True)
        model._sparse_input = sparse.issparse(own)
        model._centers = checked_csr(own) if model._sparse_input else np.array(own, order="C")
        return model

    def to_sklearn(self) -> Any:
        """Return a fitted `sklearn.cluster.KMeans` with these centers.

        Under the cosine metric it gives the same labels, but its distances are Euclidean.
        """
        import sklearn.cluster  # slow to import

        check_is_fitted(self)
        centers, theirs = as_dense(self._centers), sklearn.cluster.KMeans()
        k = len(centers)
        # A token fit sets whatever private state this release of scikit-learn keeps.
        token = np.arange(k, dtype=np.float64)[:, None]
        theirs.set_params(n_clusters=k, init=token, n_init=1, max_iter=1).fit(token)
        shared = {
            name: value for name, value in self.get_params().items() if name in theirs.get_params()
        }
        shared["algorithm"] = "elkan" if shared.get("algorithm") == "elkan" else "lloyd"
        shared["init"] = (
            "k-means++"
            if isinstance(self.init, str) and self.init != "random"
            else as_dense(self.init)
        )
        shared["max_iter"] = max(shared["max_iter"], 1)
        theirs.set_params(**shared)
        for name in "labels_", "inertia_", "n_iter_", "feature_names_in_":
            theirs.__dict__.pop(name, None)
            if hasattr(self, name) and not is_dask(getattr(self, name)):
                setattr(theirs, name, copy.copy(getattr(self, name)))
        dtype = np.promote_types(centers.dtype, np.float32)
        theirs.cluster_centers_ = np.array(centers, dtype, order="C")
        theirs.n_features_in_ = centers.shape[1]
        return theirs

    def predictor(self) -> Predictor:
        """Return a frozen, thread-safe callable, ready for rows like those of the fit."""
        return Predictor(self, self._sparse_input)
