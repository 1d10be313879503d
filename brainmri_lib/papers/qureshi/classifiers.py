"""The classifiers of Tables 4, 6 and 8, all fitted on one network's features."""

from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from brainmri_lib.papers.qureshi.network import DEEP_FEATURE_COUNT

KERNELS = {  # scikit-learn's name, and the polynomial degree
    "linear": ("linear", 1),
    "rbf": ("rbf", 1),
    "poly2": ("poly", 2),
    "poly3": ("poly", 3),
    "poly4": ("poly", 4),
}
MAX_KERNEL_MATRIX_ROWS = 12_000  # a kernel matrix of this size takes about 1 GB
NEIGHBOUR_COUNTS = (1, 3, 5, 7, 9)
TREE_COUNTS = (500, 550, 600, 650, 1000)
HYBRID_COLUMNS = slice(0, None)
DEEP_COLUMNS = slice(0, DEEP_FEATURE_COUNT)
TEXTURE_COLUMNS = slice(DEEP_FEATURE_COUNT, None)


def make_svm(
    kernel: str = "poly3",
    columns: slice = HYBRID_COLUMNS,
    sample_count: int = 0,
    scale_kernel: bool = True,
) -> Pipeline:
    """Create a one-vs-rest multiclass SVM on standardised features.

    Parameters
    ----------
    kernel : {"linear", "rbf", "poly2", "poly3", "poly4"}, default "poly3"
    columns : slice, optional
        The features to use. The default is all of them.
    sample_count : int, default 0
        The size of the training set. Above 12,000, the kernel matrix is not held in
        memory, and fitting is slower.
    scale_kernel : bool, default True
        Whether the kernel's `gamma` is 1 / feature_count. Otherwise it is 1.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Unfitted. Its steps are the scaler and the SVM.

    Examples
    --------
    >>> svm = make_svm().fit(np.array([[0.0], [1.0], [8.0], [9.0]]), list("aabb"))
    >>> svm.predict(np.array([[0.5], [8.5]])).tolist()
    ['a', 'b']
    """
    scaler = make_column_transformer((StandardScaler(), columns))
    svc = _make_svc(kernel, sample_count, scale_kernel)
    return make_pipeline(scaler, OneVsRestClassifier(svc))


def _make_svc(kernel: str, sample_count: int, scale_kernel: bool = True) -> SVC:
    """Use a kernel matrix if it fits in memory: it is far faster than libsvm's loop."""
    name, degree = KERNELS[kernel]
    if sample_count > MAX_KERNEL_MATRIX_ROWS:
        return SVC(
            kernel=name, degree=degree, gamma="auto" if scale_kernel else 1, coef0=1
        )
    options = {"degree": degree, "gamma": None if scale_kernel else 1}
    return SVC(
        kernel=partial(pairwise_kernels, metric=name, filter_params=True, **options)
    )


def make_comparison_classifiers(sample_count: int) -> dict[str, Pipeline]:
    """Create the other SVMs and the nearest-neighbour classifiers to compare.

    Parameters
    ----------
    sample_count : int
        The size of the training set.

    Returns
    -------
    dict of str to sklearn.pipeline.Pipeline
        Unfitted classifiers. The key NAME gives the record's column `predicted_NAME`.
    """
    classifiers = {
        kernel: make_svm(kernel, sample_count=sample_count)
        for kernel in KERNELS
        if kernel != "poly3"
    }
    for name, columns in {"deep": DEEP_COLUMNS, "texture": TEXTURE_COLUMNS}.items():
        classifiers[name] = make_svm(columns=columns, sample_count=sample_count)
    # Without OneVsRestClassifier, an SVC uses the one-vs-one scheme.
    one_vs_one_svm = _make_svc("poly3", sample_count)
    classifiers["ovo"] = make_pipeline(StandardScaler(), one_vs_one_svm)
    for neighbour_count in NEIGHBOUR_COUNTS:
        knn = KNeighborsClassifier(min(neighbour_count, sample_count))
        classifiers[f"knn{neighbour_count}"] = make_pipeline(StandardScaler(), knn)
    return classifiers


def make_random_forest(seed: int) -> RandomForestClassifier:
    """Create the largest random forest of Table 4, which has 1,000 trees.

    Parameters
    ----------
    seed : int

    Returns
    -------
    RandomForestClassifier
        Unfitted.
    """
    return RandomForestClassifier(max(TREE_COUNTS), n_jobs=-1, random_state=seed)


def predict_with_subforests(
    forest: RandomForestClassifier, features: np.ndarray
) -> dict[str, np.ndarray]:
    """Predict with each forest size of Table 4.

    Trees are grown independently, so the first 500 of 1,000 are a forest of 500.

    Parameters
    ----------
    forest : RandomForestClassifier
        From `make_random_forest`, fitted.
    features : ndarray, shape (image_count, feature_count)

    Returns
    -------
    dict of str to ndarray, shape (image_count,)
        The predicted labels, under keys such as `forest500`.
    """
    probabilities = [tree.predict_proba(features) for tree in forest.estimators_]
    cumulative_votes = np.cumsum(probabilities, axis=0)
    return {
        f"forest{count}": forest.classes_[cumulative_votes[count - 1].argmax(axis=1)]
        for count in TREE_COUNTS
    }
