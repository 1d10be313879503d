"""The fitted joint model: coarse-to-fine inference, saving and loading."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor, nn

from brainmri_lib.atomic import write_atomically
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.head_crop import CROP_SIZE
from brainmri_lib.methods.joint import dihedral
from brainmri_lib.methods.joint.abstention import ScreeningThresholds
from brainmri_lib.methods.joint.base_network import BaseJointNetwork
from brainmri_lib.methods.joint.model_card import PATIENT_ID_FIELDS, ModelCard
from brainmri_lib.methods.joint.network import JointNetwork
from brainmri_lib.methods.joint.ood_detection import (
    MahalanobisDetector,
    compute_texture_statistics,
)
from brainmri_lib.methods.joint.orientation import OrientationNetwork
from brainmri_lib.methods.joint.postprocessing import (
    InferencePassOutput,
    JointPredictions,
    combine_passes,
    keep_main_component,
    summarise_passes,
)
from brainmri_lib.methods.joint.screening import ScreeningHeads
from brainmri_lib.methods.joint.transformer_network import TransformerJointNetwork
from brainmri_lib.methods.joint.views import CropBoxes
from brainmri_lib.training.inference import run_multi_output_inference

# The second pass crops at least this much, to tolerate an error in the first.
MIN_WIDE_HALF_WIDTH = 0.6
BATCH_SIZE = 8
CARD_KEY = "card"  # in the file's metadata
_LOAD_ERRORS = (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError)


class JointModel(nn.Module):
    """The joint network with the checks of its input, and its model card.

    Parameters
    ----------
    card : ModelCard
    pretrained : bool, default False
        Whether to initialise the encoder with its pretrained weights.

    Attributes
    ----------
    network : JointNetwork or TransformerJointNetwork
    orientation : OrientationNetwork or None
        For a network that is trained mostly on upright heads.
    novelty : MahalanobisDetector
        The out-of-distribution (OOD) detector, under its name in weights files.
    screening : ScreeningHeads or None
    """

    def __init__(self, card: ModelCard, pretrained: bool = False) -> None:
        super().__init__()
        self.card = card
        self.network = _create_network(card, pretrained)
        favours_upright = self.network.upright_fraction > 0
        self.orientation = OrientationNetwork() if favours_upright else None
        channel_counts = self.network.channel_counts
        self.novelty = MahalanobisDetector(self.network.ood_feature_count)
        has_screening = isinstance(card.abstention, ScreeningThresholds)
        self.screening = ScreeningHeads(channel_counts) if has_screening else None

    def predict_crops(self, cropped_images: np.ndarray) -> JointPredictions:
        """Segment and classify head crops, without abstaining.

        Parameters
        ----------
        cropped_images : ndarray of uint8, shape (image_count, 256, 256)
            From `crop_heads`.

        Returns
        -------
        JointPredictions
        """
        return JointPredictions(*self.run_in_batches(cropped_images, self.forward))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the predictions for one batch.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)
            Head crops with intensities in [0, 1].

        Returns
        -------
        list of Tensor
            The fields of `JointPredictions`, with the same shapes.
        """
        transform_indices = self.find_orientations(images)
        images = dihedral.transform_each_image(images, transform_indices)
        passes = self.predict_coarse_to_fine(images)
        tumour_maps, logits = combine_passes(passes)
        main_components = dihedral.transform_each_image(
            keep_main_component(tumour_maps), transform_indices, inverse=True
        )
        statistics = passes[0].statistics
        ood_scores = self.novelty(self.network.select_ood_features(statistics))
        screening = images.new_empty(len(images), 0)
        if self.screening:
            screening = self.screening(statistics, summarise_passes(passes))
        peaks = tumour_maps.amax((1, 2, 3))
        return [main_components[:, 0], logits, peaks, ood_scores, screening]

    def find_orientations(self, images: Tensor) -> list[int]:
        """Select the dihedral transform that precedes each image's inference.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)

        Returns
        -------
        list of int
            One transform index per image. An image and its rotated or flipped copies
            are transformed to the same image.
        """
        if self.orientation:
            return self.orientation(images).argmax(dim=1).tolist()
        return dihedral.find_canonical_transforms(images)

    def orient_images(self, images: Tensor) -> Tensor:
        """Apply the transforms of `find_orientations`.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)

        Returns
        -------
        Tensor, of the same shape
        """
        return dihedral.transform_each_image(images, self.find_orientations(images))

    def predict_coarse_to_fine(
        self, images: Tensor, augment: bool = True
    ) -> list[InferencePassOutput]:
        """Run three passes, each cropped around the previous pass's segmentation.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)
        augment : bool, default True
            Whether to apply the network's test-time augmentation.

        Returns
        -------
        list of InferencePassOutput
            For the whole head, a wide region of interest (ROI), and a tight ROI.
        """
        transforms = self.network.transforms_by_pass if augment else [(0,)] * 3
        boxes = CropBoxes.cover_images(images)
        whole_head = self.run_inference_pass(images, boxes, transforms[0])
        boxes = CropBoxes.from_masks(keep_main_component(whole_head.tumour_maps) > 0.5)
        boxes = CropBoxes(boxes.centres, boxes.half_widths.clamp(MIN_WIDE_HALF_WIDTH))
        wide_roi = self.run_inference_pass(images, boxes, transforms[1])
        boxes = CropBoxes.from_masks(keep_main_component(wide_roi.tumour_maps) > 0.5)
        tight_roi = self.run_inference_pass(images, boxes, transforms[2])
        return [whole_head, wide_roi, tight_roi]

    def run_inference_pass(
        self, images: Tensor, boxes: CropBoxes, indices: tuple[int, ...]
    ) -> InferencePassOutput:
        """Average the network's outputs over flips and rotations of each crop.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)
        boxes : CropBoxes
        indices : tuple of int
            The dihedral transforms to average.

        Returns
        -------
        InferencePassOutput
        """
        crops = boxes.crop(images, self.card.size)
        inputs = [dihedral.apply_dihedral_transform(crops, index) for index in indices]
        feature_maps = self.network.encode_images(torch.cat(inputs))
        mask_logits, *head_logits = self.network.decode_features(feature_maps)
        probabilities = mask_logits.sigmoid().chunk(len(indices))
        aligned = list(map(dihedral.invert_dihedral_transform, probabilities, indices))
        tumour_maps = boxes.invert_crop(torch.stack(aligned).mean(dim=0), CROP_SIZE)
        logits = torch.stack(head_logits, dim=1).unflatten(0, (len(indices), -1))
        statistics = [
            compute_texture_statistics(maps[: len(images)]) for maps in feature_maps
        ]
        return InferencePassOutput(tumour_maps, logits.mean(dim=0), statistics)

    def compute_statistics(self, images: Tensor) -> list[Tensor]:
        """Compute the first inference pass's texture statistics, without the rest.

        Parameters
        ----------
        images : Tensor, shape (image_count, 1, 256, 256)

        Returns
        -------
        list of Tensor, shape (image_count, 2 * channel_count)
        """
        resized = CropBoxes.cover_images(images).crop(images, self.card.size)
        feature_maps = self.network.encode_images(resized)
        return list(map(compute_texture_statistics, feature_maps))

    def run_in_batches(
        self, cropped_images: np.ndarray, forward: Callable[[Tensor], list[Tensor]]
    ) -> list[np.ndarray]:
        """Apply a function to mini-batches, in evaluation mode and without gradients.

        Parameters
        ----------
        cropped_images : ndarray of uint8, shape (image_count, 256, 256)
        forward : callable
            It receives a batch of shape (batch_size, 1, 256, 256), in [0, 1].

        Returns
        -------
        list of ndarray
            Each output of `forward`, concatenated over the batches.
        """
        return run_multi_output_inference(self, cropped_images, forward, BATCH_SIZE)

    def export_weights(self) -> dict[str, Tensor]:
        """Return the state dictionary at the precision of a weights file.

        Returns
        -------
        dict of str to Tensor
            Convolution filters and the encoder's matrices are float16, which halves the
            file size. The other tensors keep their type, because batch normalisation
            needs float32.
        """
        weights = {}
        for name, weight in self.state_dict().items():
            is_large = weight.ndim >= (2 if name.startswith("network.encoder") else 4)
            weights[name] = (weight.half() if is_large else weight).cpu().contiguous()
        return weights

    def export_state(
        self, *, include_patient_ids: bool = False
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the contents of a weights file.

        Parameters
        ----------
        include_patient_ids : bool, default False
            Whether to store the card's patient IDs, if it has any.

        Returns
        -------
        arrays : dict of str to ndarray
        metadata : dict of str to str
        """
        arrays = {name: value.numpy() for name, value in self.export_weights().items()}
        excluded_fields = None if include_patient_ids else PATIENT_ID_FIELDS
        return arrays, {CARD_KEY: self.card.model_dump_json(exclude=excluded_fields)}

    @classmethod
    def from_state(
        cls, arrays: dict[str, np.ndarray], metadata: dict[str, str]
    ) -> Self:
        """Construct a model from the result of `export_state`.

        Parameters
        ----------
        arrays : dict of str to ndarray
            Additional arrays, such as the image hashes of a run, are ignored.
        metadata : dict of str to str

        Returns
        -------
        JointModel
        """
        model = cls(ModelCard.model_validate_json(metadata[CARD_KEY]))
        weights = {name: torch.tensor(arrays[name]) for name in model.state_dict()}
        model.load_state_dict(weights)
        return model

    def save(self, path: str | Path, *, include_patient_ids: bool = False) -> None:
        """Save the weights and the model card atomically, as safetensors.

        Parameters
        ----------
        path : str or Path
            The file to write.
        include_patient_ids : bool, default False
            Whether to store the card's patient IDs, if it has any.
        """
        arrays, metadata = self.export_state(include_patient_ids=include_patient_ids)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save(arrays, metadata))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a file written by `save` or by `brainmri run joint`.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        JointModel

        Raises
        ------
        InputError
            If the file is damaged, or holds another experiment's model.
        """
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in list(file.keys())}
                return cls.from_state(arrays, file.metadata() or {})
        except _LOAD_ERRORS as error:
            raise InputError(
                f"{path} is not a weights file of `brainmri run joint` that this "
                "version reads."
            ) from error


def _create_network(card: ModelCard, pretrained: bool) -> BaseJointNetwork:
    class_count = len(card.classes)
    if card.encoder == "dinov2":
        return TransformerJointNetwork(class_count, card.size, card.width, pretrained)
    return JointNetwork(class_count, card.width, pretrained)
