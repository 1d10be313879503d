"""The shipped model's recorded predictions for perturbed and external slices."""

import pandas as pd

from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.prediction.scan_prediction import (
    SHIPPED_DIRECTORY,
    SHIPPED_MODEL_PATH,
)

CHECKS_PATH = SHIPPED_DIRECTORY / "checks.csv"


def load_recorded_checks() -> pd.DataFrame:
    """Load the shipped model's predictions that `tools/check_model.py` wrote.

    Returns
    -------
    DataFrame
        One row per check and slice. `check`, `id`, `patient`, `label` and
        `tumour_share` describe the slice, and `predicted` is its most probable class.
        `dice` is NaN except in the check "unchanged".
        The columns of `JointPredictions.get_scores` follow. `outcome` is the decision
        of `predict`: `CLASSIFY`, `NO_TUMOUR`, or the reason to abstain.
    """
    text_types = dict.fromkeys(["id", "patient", "label"], str)
    checks = pd.read_csv(
        CHECKS_PATH, dtype=text_types, keep_default_na=False, na_values={"dice": [""]}
    )
    rule = JointModel.load(SHIPPED_MODEL_PATH).card.abstention
    scores = {name: checks[name].to_numpy() for name in checks.columns}
    return checks.assign(outcome=rule.decide_slices(scores))
