from .augmentation import augment_batch
from .batches import TensorBatch
from .checkpoints import Checkpoints, compute_checkpoint_key
from .device import (
    avoid_defective_kernels,
    copy_to_device,
    enable_mixed_precision,
    has_bfloat16_instructions,
    move_model,
    select_device,
    select_dtype,
)
from .environment import (
    describe_hardware,
    get_cpu_model,
    get_library_versions,
    get_thread_count,
)
from .inference import run_inference, run_multi_output_inference
from .loop import Trainer
from .losses import (
    LossFunction,
    compute_cross_entropy_dice_loss,
    compute_cross_entropy_loss,
    compute_pixel_cross_entropy_loss,
    compute_reconstruction_loss,
    compute_region_loss,
    compute_soft_dice,
    compute_squared_error_loss,
    compute_tumour_log_odds,
)
from .optimisers import make_optimiser
from .patches import PatchSampler, augment_patches, extract_patch
from .saliency import FeatureMapClassifier, compute_grad_cam, make_centre_saliency_maps
from .schedules import Plateau, compute_learning_rate
from .settings import Settings, TrainingSettings
from .sliding_window import (
    list_window_starts,
    make_window_weights,
    predict_sliding_window,
)
from .weighted_sampler import WeightedSampler

__all__ = [
    "WeightedSampler",
    "Checkpoints",
    "FeatureMapClassifier",
    "LossFunction",
    "PatchSampler",
    "Plateau",
    "Settings",
    "TensorBatch",
    "Trainer",
    "TrainingSettings",
    "augment_batch",
    "augment_patches",
    "avoid_defective_kernels",
    "compute_checkpoint_key",
    "compute_cross_entropy_dice_loss",
    "compute_cross_entropy_loss",
    "compute_grad_cam",
    "compute_learning_rate",
    "compute_pixel_cross_entropy_loss",
    "compute_reconstruction_loss",
    "compute_region_loss",
    "compute_soft_dice",
    "compute_squared_error_loss",
    "compute_tumour_log_odds",
    "copy_to_device",
    "describe_hardware",
    "enable_mixed_precision",
    "extract_patch",
    "get_cpu_model",
    "get_library_versions",
    "get_thread_count",
    "has_bfloat16_instructions",
    "list_window_starts",
    "make_centre_saliency_maps",
    "make_optimiser",
    "make_window_weights",
    "move_model",
    "predict_sliding_window",
    "run_inference",
    "run_multi_output_inference",
    "select_device",
    "select_dtype",
]
