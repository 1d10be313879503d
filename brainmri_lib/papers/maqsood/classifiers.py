"""The multiclass SVM (section 3.5), and the three comparison methods of Table 10."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import AdaBoostClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from brainmri_lib.papers.maqsood.entropy_selection import EntropySelector

LabelledFeatures = tuple[np.ndarray, np.ndarray]  # features and labels

# If validation accuracies are tied, the earliest candidate is selected.
SVM_CANDIDATES = [
    {"kernel": kernel, "C": cost}
    for kernel in ("rbf", "poly", "linear")
    for cost in (10, 1)
]


def make_svm(kernel: str, C: float) -> SVC:
    """Create a one-vs-one multiclass SVM, which fits an SVM for each pair of classes.

    Parameters
    ----------
    kernel : {"rbf", "poly", "linear"}
        The polynomial kernel is quadratic.
    C : float
        The cost of a margin violation. Larger values mean weaker regularisation.

    Returns
    -------
    SVC
        Unfitted.
    """
    return SVC(kernel=kernel, C=C, degree=2, coef0=1, break_ties=True)


def make_selection_pipeline(classifier: BaseEstimator) -> Pipeline:
    """Prepend entropy-based feature selection and standardisation to a classifier.

    Parameters
    ----------
    classifier : scikit-learn classifier

    Returns
    -------
    sklearn.pipeline.Pipeline
    """
    return make_pipeline(EntropySelector(), StandardScaler(), classifier)


def select_svm_parameters(
    train: LabelledFeatures, validation: LabelledFeatures
) -> dict[str, Any]:
    """Select the kernel and cost with the highest validation accuracy.

    Parameters
    ----------
    train, validation : tuple of (ndarray, ndarray)
        Features of shape (image_count, feature_count), and their labels.

    Returns
    -------
    dict of str to object
        The arguments `kernel` and `C` of `make_svm`.
    """

    def compute_accuracy(candidate: dict[str, Any]) -> float:
        svm = make_selection_pipeline(make_svm(**candidate))
        return svm.fit(*train).score(*validation)

    return max(SVM_CANDIDATES, key=compute_accuracy)


def make_classifiers(svm_parameters: dict[str, Any], seed: int) -> dict[str, Pipeline]:
    """Create the SVM with and without feature selection, and the comparison methods.

    Parameters
    ----------
    svm_parameters : dict of str to object
        The arguments of `make_svm`.
    seed : int
        The seed of the decision trees.

    Returns
    -------
    dict of str to sklearn.pipeline.Pipeline
        Unfitted classifiers, keyed by their columns in `predictions.csv`.
    """
    fine_tree = DecisionTreeClassifier(max_leaf_nodes=101, random_state=seed)
    weak_learner = DecisionTreeClassifier(max_leaf_nodes=21, max_features="sqrt")
    boosted_trees = AdaBoostClassifier(
        weak_learner, n_estimators=30, learning_rate=0.1, random_state=seed
    )
    return {
        "predicted": make_selection_pipeline(make_svm(**svm_parameters)),
        "predicted_all_features": make_pipeline(
            StandardScaler(), make_svm(**svm_parameters)
        ),
        "predicted_tree": make_selection_pipeline(fine_tree),
        "predicted_boosted": make_selection_pipeline(boosted_trees),
        "predicted_knn": make_selection_pipeline(KNeighborsClassifier(n_neighbors=1)),
    }
