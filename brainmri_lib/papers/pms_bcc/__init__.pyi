from .ant_lion import (
    compute_shrinkage_ratio,
    compute_walk_positions,
    run_ant_lion_search,
    sample_random_walks,
    select_by_roulette,
)
from .experiments import CLAIMS, CLASSIFICATION, EXPERIMENTS, PROFILES
from .feature_selection import (
    AntLionSelector,
    RandomSelector,
    RankingSelector,
    SubsetSelector,
)
from .greedy import (
    build_classifier,
    pretrain_hidden_layers,
    train_classifier,
    train_stage,
)
from .network import RandomSkipVGG, SkipConvolution, sample_skip_connections
from .pipeline import PmsBccClassifier
from .settings import ClassifierSettings, PmsBccSettings
from .tasks import (
    MIN_HEAD_FRACTION,
    build_published_cohort,
    compute_head_fraction,
    label_for_detection,
    label_for_grading,
)

__all__ = [
    "CLAIMS",
    "CLASSIFICATION",
    "EXPERIMENTS",
    "MIN_HEAD_FRACTION",
    "PROFILES",
    "AntLionSelector",
    "ClassifierSettings",
    "PmsBccClassifier",
    "PmsBccSettings",
    "RandomSelector",
    "RandomSkipVGG",
    "RankingSelector",
    "SkipConvolution",
    "SubsetSelector",
    "build_classifier",
    "build_published_cohort",
    "compute_head_fraction",
    "compute_shrinkage_ratio",
    "compute_walk_positions",
    "label_for_detection",
    "label_for_grading",
    "pretrain_hidden_layers",
    "run_ant_lion_search",
    "sample_random_walks",
    "sample_skip_connections",
    "select_by_roulette",
    "train_classifier",
    "train_stage",
]
