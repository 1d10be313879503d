"""Training the joint model, and computing the ablations that its record stores."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.data.readers import read_image
from brainmri_lib.evaluation.experiment import Predictions, build_class_columns
from brainmri_lib.evaluation.pipeline import BasePipeline
from brainmri_lib.imaging.head_crop import CROP_SIZE, HeadCrop, crop_heads
from brainmri_lib.methods.joint import orientation, views
from brainmri_lib.methods.joint.abstention import (
    BORDERLINE_OOD_SCORE,
    AbstentionThresholds,
)
from brainmri_lib.methods.joint.model import JointModel
from brainmri_lib.methods.joint.model_card import ModelCard
from brainmri_lib.methods.joint.ood_detection import IN_DISTRIBUTION_QUANTILE
from brainmri_lib.methods.joint.perturbations import degrade_image
from brainmri_lib.methods.joint.postprocessing import (
    combine_passes,
    keep_main_component,
)
from brainmri_lib.methods.joint.screening_data import (
    AUXILIARY_DATASETS,
    TCGA_DATASETS,
    load_auxiliary_cohort,
)
from brainmri_lib.methods.joint.screening_fit import add_screening
from brainmri_lib.methods.joint.settings import JointSettings
from brainmri_lib.methods.joint.training_set import create_sampler, load_head_crops
from brainmri_lib.models.parameters import count_parameters
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.checkpoints import Checkpoints
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_soft_dice
from brainmri_lib.training.settings import TrainingSettings

HEAD_LOSS_WEIGHTS = (0.5, 0.15)  # of the masked head and the global head
PEAK_LOSS_WEIGHT = 0.3  # with auxiliary slices
MAX_ORIENTATION_EPOCHS = 15
MAX_MASK_SIZE = 512
MASK_ABLATION_COLUMNS = ("dice_one_look", "dice_two_looks", "dice_one_way")


def compute_joint_loss(
    outputs: list[Tensor], batch: TensorBatch, peak_weight: float = 0
) -> dict[str, Tensor]:
    """Add the segmentation loss and both heads' classification losses.

    Parameters
    ----------
    outputs : JointOutputs
    batch : TensorBatch
        With labels, and with floating-point masks at twice the size of the mask logits.
    peak_weight : float, default 0
        The weight of the cross-entropy of each tumour-free crop's highest logit. The
        other terms hardly penalise a small, confident false positive.

    Returns
    -------
    dict of str to Tensor
        The scalars `loss`, `accuracy` (of the masked head) and `dice`.
    """
    assert batch.masks is not None
    assert batch.labels is not None
    mask_logits, *head_logits = outputs
    masks = F.avg_pool2d(batch.masks, 2)
    loss = F.binary_cross_entropy_with_logits(mask_logits, masks)
    loss = loss + 1 - compute_soft_dice(mask_logits.sigmoid(), masks)
    if peak_weight:
        is_tumour_free = masks.amax((1, 2, 3)) == 0
        peak_losses = F.softplus(mask_logits.amax((1, 2, 3))) * is_tumour_free
        loss = loss + peak_weight * peak_losses.mean()
    labelled_count = (batch.labels != views.IGNORED_LABEL).sum().clamp(min=1)
    for weight, logits in zip(HEAD_LOSS_WEIGHTS, head_logits, strict=True):
        cross_entropy = F.cross_entropy(
            logits, batch.labels, reduction="sum", label_smoothing=0.05
        )
        loss = loss + weight * cross_entropy / labelled_count
    correct_count = (head_logits[0].argmax(dim=1) == batch.labels).sum()
    dice = compute_soft_dice((mask_logits > 0).float(), masks)
    return {"loss": loss, "accuracy": correct_count / labelled_count, "dice": dice}


class JointPipeline(BasePipeline[JointSettings]):
    """The pipeline of the experiment `joint`.

    Attributes
    ----------
    model : JointModel
        The fitted model.
    """

    def fit(
        self, train: Cohort, validation: Cohort, checkpoints: Checkpoints | None = None
    ) -> Self:
        """Train the network, and then fit the checks of its input."""
        settings = self.settings
        card = ModelCard(
            format=1 if settings.encoder == "mobilenet" else 2,
            classes=train.classes,
            tumour_free_classes=_list_tumour_free_classes(train),
            **settings.model_dump(include={"encoder", "size", "width"}),
        )
        torch.manual_seed(self.seed)
        self.model = JointModel(card, settings.pretrained)
        self.details["parameters"] = count_parameters(self.model.network)
        if settings.pretrained:
            self.model.network.freeze_early_blocks()
        training_crops, validation_crops = (
            load_head_crops(cohort, train.classes) for cohort in (train, validation)
        )
        peak_weight = PEAK_LOSS_WEIGHT if settings.auxiliary_fraction else 0
        sampler = create_sampler(train, training_crops, settings)
        trainer = Trainer(
            self.model.network,
            partial(compute_joint_loss, peak_weight=peak_weight),
            sampler,
            settings,
            self.seed,
            augmentation=partial(
                views.sample_random_crops,
                size=settings.size,
                upright_fraction=self.model.network.upright_fraction,
                distort=settings.distort,
            ),
        )
        validation_set = views.resize_whole_heads(validation_crops, settings.size)
        self.history = trainer.fit(validation_set, checkpoints)
        if self.model.orientation:
            epochs = min(settings.epochs, MAX_ORIENTATION_EPOCHS)
            Trainer(
                self.model.orientation,
                orientation.compute_orientation_loss,
                sampler,
                TrainingSettings(epochs=epochs, batch_size=64, learning_rate=5e-3),
                self.seed,
                augmentation=orientation.augment_thumbnails,
            ).fit(validation_set)
        # Rounded before testing, so that the saved weights reproduce the record.
        self.model.load_state_dict(self.model.export_weights())
        if settings.screening:
            add_screening(self.model, train, validation, self.seed)
            self.details |= self.model.card.abstention.model_dump()
        else:
            self._fit_ood_detector(train, training_crops, validation_crops)
        return self

    def list_auxiliary_cohorts(self) -> list[Cohort]:
        """List the auxiliary patients that `fit` reads, in each MRI sequence."""
        if not (self.settings.screening or self.settings.auxiliary_fraction):
            return []
        names = AUXILIARY_DATASETS if self.settings.screening else TCGA_DATASETS
        return [
            load_auxiliary_cohort(name, part)
            for name in names
            for part in ("train", "validation")
        ]

    def predict(self, cohort: Cohort) -> Predictions:
        """Segment and classify every image, without abstaining."""
        paths = cohort.get_paths()
        head_crops, cropped_images = crop_heads(map(read_image, paths))
        classes = np.array(self.model.card.classes)
        predictions = self.model.predict_crops(cropped_images)
        columns = build_class_columns(predictions.logits, classes)
        columns |= predictions.get_scores()
        tumour_maps = {"dice": predictions.tumour_maps}
        if self.predicts_variants:
            *ablation_maps, head_logits, three_pass_logits = self.model.run_in_batches(
                cropped_images, self._compute_ablations
            )
            tumour_maps |= zip(MASK_ABLATION_COLUMNS, ablation_maps, strict=True)
            ablation_logits = {
                "predicted_under_mask": head_logits[:, 0],
                "predicted_everywhere": head_logits[:, 1],
                "predicted_one_look": head_logits.mean(axis=1),
                "predicted_one_way": three_pass_logits,
            }
            for column, logits in ablation_logits.items():
                columns[column] = classes[logits.argmax(axis=1)]
        # The masks of a record share one grid, whose size follows the first image's.
        size = min(MAX_MASK_SIZE, max(CROP_SIZE, *read_image(paths[0]).shape))
        masks = {
            column: _convert_to_slice_masks(maps, head_crops, size)
            for column, maps in tumour_maps.items()
        }
        return Predictions(columns, masks)

    def export_state(
        self, origin: dict[str, Any]
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the contents of a weights file.

        Parameters
        ----------
        origin : dict of str to object
            The description of the run, which is assigned to the model card.

        Returns
        -------
        arrays : dict of str to ndarray
        metadata : dict of str to str
        """
        self.model.card.origin = origin
        return self.model.export_state()

    def import_state(
        self, arrays: dict[str, np.ndarray], metadata: dict[str, str]
    ) -> None:
        """Restore the fitted model.

        Parameters
        ----------
        arrays : dict of str to ndarray
        metadata : dict of str to str
            The results of `export_state`.
        """
        self.model = JointModel.from_state(arrays, metadata)

    def _compute_ablations(self, images: Tensor) -> list[Tensor]:
        """Run the same weights without test-time augmentation or reorientation."""
        passes = self.model.predict_coarse_to_fine(images, augment=False)
        combined_maps, logits = combine_passes(passes)
        stages = passes[0].tumour_maps, passes[1].tumour_maps, combined_maps
        tumour_maps = [keep_main_component(maps)[:, 0] for maps in stages]
        return [*tumour_maps, passes[0].logits, logits]

    def _fit_ood_detector(
        self, train: Cohort, training_crops: TensorBatch, validation_crops: TensorBatch
    ) -> None:
        model, rng = self.model, np.random.default_rng(self.seed)

        def compute_features(images: Tensor) -> list[Tensor]:
            statistics = model.compute_statistics(model.orient_images(images))
            return [model.network.select_ood_features(statistics)]

        _, degraded_images = crop_heads(
            degrade_image(read_image(path), rng) for path in train.get_paths()
        )
        image_sets = [
            x.images[:, 0].numpy() for x in (training_crops, validation_crops)
        ]
        features, validation_features, degraded_features = (
            torch.tensor(model.run_in_batches(images, compute_features)[0])
            for images in (*image_sets, degraded_images)
        )
        model.novelty.fit(features, degraded_features)
        # With few training images, valid new images score far above the training set.
        scores = model.novelty(validation_features.to(model.novelty.mean.device))
        scale = max(1, scores.quantile(IN_DISTRIBUTION_QUANTILE).item())
        model.card.abstention = AbstentionThresholds(
            max_ood_score=scale, borderline_ood_score=BORDERLINE_OOD_SCORE * scale
        )


def _list_tumour_free_classes(cohort: Cohort) -> list[str]:
    return [
        label
        for label in cohort.classes
        if not any(mask.any() for mask in cohort[cohort.labels == label].read_masks())
    ]


def _convert_to_slice_masks(
    tumour_maps: np.ndarray, head_crops: list[HeadCrop], size: int
) -> np.ndarray:
    pairs = zip(head_crops, tumour_maps, strict=True)
    return np.stack(
        [crop.invert_crop(map_, (size, size)) > 0.5 for crop, map_ in pairs]
    )
