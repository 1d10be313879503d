# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 3D segmentation on BraTS
#
# To plan radiotherapy, or to tell whether a tumour has grown, a clinician needs its
# extent in three dimensions. Segmenting it by hand means drawing on dozens of slices.
# The *Brain Tumor Segmentation challenge* (BraTS) is the standard benchmark for
# automating this work {cite:p}`menze2015`. Its data and its later editions are described
# by {cite:t}`bakas2017` and {cite:t}`bakas2018`.
# In this chapter we extend the U-Net from slices to volumes, and evaluate it as the challenge does.
#
# By the end of this chapter you can:
#
# - explain the four MRI sequences and the three nested regions of BraTS;
# - write a patch sampler and sliding-window inference, and estimate the memory they save;
# - explain why inference must match training when a network has normalisation layers;
# - report Dice, HD95 and the agreement of tumour volumes for each patient;
# - take a dataset and its patient-level folds to nnU-Net and MONAI.
#
# **You need** [Segmentation with a U-Net](unet) and [Preprocessing MRI](preprocessing).
# **Allow** three hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for a fetched BraTS set
protocol = "patient"  # this chapter always uses a patient-level split
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the live runs and the exercises' inputs

# %% tags=["hide-input"]
from itertools import product

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib.data import REGIONS, is_fetched
from brainmri_lib.imaging import extract_slice, rescale_to_uint8
from brainmri_lib.plots import (
    Panel,
    build_metric_table,
    build_settings_table,
    create_figure,
    format_estimate,
    plot_image_grid,
    plot_training_curves,
    plot_unet_diagram,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

real_names = ["brats_volumes", "decathlon"]
real_names += [f"brats{year}_volumes" for year in range(2024, 2017, -1)]
fetched_names = [name for name in real_names if data == "real" and is_fetched(name)]
dataset_name = fetched_names[0] if fetched_names else "practice_volumes"
say_which_data(
    "real" if fetched_names else "practice",
    f"BraTS (`{dataset_name}`). The page shows only their metrics: every scan in a "
    "figure is synthetic",
)
if data == "real" and not fetched_names:
    say("No BraTS set has been fetched. `brainmri fetch decathlon` downloads one.")

# %% [markdown] tags=["slide"]
# ### No single MRI sequence shows the whole glioma
#
# - The four registered sequences are the network's four input channels.
#
# Notes: Ask which sequence shows the oedema, and which the enhancing rim. The patient is
# synthetic, because the terms of BraTS do not allow us to publish its scans.

# %% [markdown]
# ## The task
#
# ### Four MRI sequences
#
# Each BraTS patient has a glioma, and was scanned with four MRI sequences in one
# examination. No single sequence shows the whole lesion. A radiologist reads them side by
# side, and a network receives them as four input channels.
#
# | Sequence | What it shows |
# |---|---|
# | T1 | The anatomy. It is also the reference against which enhancement is judged |
# | T1-CE | T1 after an injection of gadolinium. Tumour with leaky vessels *enhances*: it becomes bright. Dead tissue, or *necrosis*, stays dark |
# | T2 | Water is bright, including *oedema*, the swollen tissue around the tumour |
# | FLAIR | Like T2, but cerebrospinal fluid is dark, so oedema is distinct from the ventricles |
#
# Channels make sense only if one voxel index is the same anatomical position in all of
# them. The organisers have therefore registered the sequences to each other, resampled them
# to 240 × 240 × 155 voxels of 1 mm, and stripped the skull. Scans from your own hospital
# need [those steps](preprocessing) first.
#
# BraTS's terms do not allow us to publish its scans. We illustrate the task, and develop
# our own code, on synthetic patients, which have the same sequences and labels.

# %%
from brainmri_lib.data import Patient

scans, affine = Patient("glioma IV", seed=7).simulate_volumes(voxel_spacing=2)
label_map = scans.pop("seg")
{name: scan.shape for name, scan in scans.items()}

# %% tags=["hide-input", "slide-output"]
slice_index = (label_map > 0).sum(axis=(0, 1)).argmax()
images = {
    title: rescale_to_uint8(extract_slice(scan, "axial", slice_index))
    for title, scan in zip(["T1", "T1-CE", "T2", "FLAIR"], scans.values(), strict=True)
}
panels = [Panel(image, title) for title, image in images.items()]
show(
    plot_image_grid(panels, "A synthetic patient"),
    "One axial slice of a synthetic glioma in the four sequences. T1-CE shows the "
    "enhancing rim around the necrosis, and FLAIR shows the oedema.",
)

# %% [markdown] tags=["slide"]
# ### BraTS scores three nested regions
#
# - Each region has its own output channel, with a sigmoid.
#
# Notes: The whole tumour contains the core, which contains the enhancing tumour. Ask why a
# softmax over the regions would be wrong. An enhancing voxel belongs to all three.

# %% [markdown]
# ### Three nested regions
#
# The ground truth is a *label map*: a volume with one integer for each voxel. The codes
# are 0 for background, 1 for necrosis and non-enhancing tumour, 2 for oedema and 4 for
# enhancing tumour. (Some editions, such as BraTS 2023, use other codes, which the library
# converts when it reads a mask.)
#
# BraTS does not score these labels. It scores three unions of them, called *regions*, each
# of which contains the next:
#
# - the *whole tumour* is all three labels, and is seen best on FLAIR;
# - the *tumour core* leaves out the oedema, and is roughly what a surgeon aims to remove;
# - the *enhancing tumour* also leaves out the necrosis, and is seen on T1-CE.
#
# We convert the label map to one binary mask for each region.

# %%
region_codes = [(1, 2, 4), (1, 4), (4,)]
region_masks = np.stack([np.isin(label_map, codes) for codes in region_codes])
region_masks.shape

# %% tags=["hide-input", "slide-output"]
panels = [
    Panel(
        images[sequence],
        f"{region.title}, on {sequence}",
        extract_slice(mask, "axial", slice_index),
    )
    for region, mask, sequence in zip(
        REGIONS, region_masks, ["FLAIR", "T1-CE", "T1-CE"], strict=True
    )
]
show(
    plot_image_grid(panels, "A synthetic patient", column_count=3),
    "The three nested regions, each on the sequence that shows it best.",
)

# %% [markdown]
# A softmax would make the outputs mutually exclusive, but an enhancing voxel belongs to all
# three regions. The network therefore has three output channels with a sigmoid each, and
# its loss is the sum of the binary cross-entropy and the Dice loss of the regions. This
# *region-based training* optimises the quantities on which the network will be scored.

# %% [markdown] tags=["slide"]
# ### A 3D U-Net has a third axis in every operation
#
# - Kernels are 3 × 3 × 3, and pooling halves all three axes.
#
# Notes: The structure is that of the 2D U-Net. Point at the four input channels and the
# three output channels. Ask by what factor one pooling step reduces the number of voxels.

# %% [markdown]
# ## The 3D U-Net
#
# A *3D U-Net* replaces each 2D operation of the U-Net with its 3D counterpart
# {cite:p}`cicek2016`. A convolution kernel has 3 × 3 × 3 weights for each pair of channels,
# and pooling halves all three axes. A mini-batch has five axes: (batch, channel, x, y, z).
#
# We will train a small one, with four input channels, three output channels and three
# levels.

# %% tags=["slide-output"]
from brainmri_lib.models import UNet


def build_network():
    torch.manual_seed(seed)
    return UNet(4, 3, width=8, level_count=3, dimension_count=3)


show(
    plot_unet_diagram(build_network(), (4, 16, 16, 16)),
    "The small 3D U-Net of this chapter. Each shape is (channel, x, y, z).",
)

# %% [markdown] tags=["slide"]
# ### Activations, not weights, limit the input size
#
# - Backpropagation keeps every layer's output.
# - So we crop, resample and train on patches.
#
# Notes: Compare the first row with the memory of a GPU that the class knows. The figures
# are a lower bound, since they omit the gradients. The weights are small beside them.

# %% [markdown]
# ### Memory
#
# The weights of a 3D U-Net need little memory. Its *activations*, the outputs of its
# layers, need far more, because backpropagation uses them and so they are all kept until
# the backward pass. Their size is proportional to the number of input voxels.
#
# We can count them with a *forward hook*, a function that PyTorch calls with a layer's
# output. Here we measure a full-size network, with 32 channels at its first level, on a
# tiny input. A float32 value takes four bytes.

# %%
full_network = UNet(4, 3, width=32, level_count=5, dimension_count=3).eval()
value_counts = []
for layer in full_network.modules():
    if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d | nn.BatchNorm3d):
        layer.register_forward_hook(lambda _, __, out: value_counts.append(out.numel()))
full_network(torch.zeros(1, 4, 16, 16, 16))
bytes_per_voxel = 4 * sum(value_counts) / 16**3

# %% tags=["hide-input", "slide-output"]
input_shapes = {
    "A whole BraTS volume": (240, 240, 155),
    "A patch of the paper profile": (128, 128, 128),
    "A patch of the course profile": (32, 32, 32),
}
rows = {
    name: {
        "Voxels": " × ".join(map(str, shape)),
        "One input (GB)": f"{np.prod(shape) * bytes_per_voxel / 1e9:.2f}",
        "Mini-batch of four (GB)": f"{4 * np.prod(shape) * bytes_per_voxel / 1e9:.2f}",
    }
    for name, shape in input_shapes.items()
}
weight_bytes = 4 * sum(weights.numel() for weights in full_network.parameters())
styled(
    pd.DataFrame(rows).T,
    "A lower bound on the full-size network's activations in float32. Its weights "
    f"take {weight_bytes / 1e9:.2f} GB.",
)

# %% [markdown]
# A mini-batch of whole volumes exceeds the memory of most GPUs, before we count the
# gradients. There are three usual remedies, and we use them all. We crop each volume to the
# brain, we resample it to larger voxels when computation is scarce, and we train on
# *patches*: small cubes cut from the volume.
#
# `preprocess_volume` does the first two, and converts each sequence to z-scores within the
# brain. It also returns the new voxel grid, onto which we resample the masks. We prepare
# eight synthetic patients for training and three for testing, with coarse voxels of 4 mm to
# keep the computation small.

# %%
from brainmri_lib.data import convert_labels_to_regions
from brainmri_lib.methods import unet3d


def prepare_patient(index):
    scans, affine = Patient("glioma IV", (seed, index)).simulate_volumes(4)
    regions = convert_labels_to_regions(scans.pop("seg"))
    volume, grid = unet3d.preprocess_volume(np.stack([*scans.values()]), affine, 4)
    return torch.from_numpy(volume), torch.from_numpy(grid.resample(regions))


patients = [prepare_patient(index) for index in range(11)]
training_patients, test_patients = patients[:8], patients[8:]
volume, masks = training_patients[0]
volume.shape, masks.shape

# %% [markdown] tags=["slide"]
# ### Foreground oversampling reduces the class imbalance
#
# - A fixed fraction of the patches is centred on a tumour voxel.
#
# Notes: Point at the line that chooses the candidate centres. The padding makes a patch
# near the edge complete. Ask why we do not centre every patch on the tumour.

# %% [markdown]
# ## Training on patches
#
# ### A patch sampler
#
# A convolutional network applies the same kernels at every position, so what it learns from
# patches also applies to the rest of the volume. The price is context: the network never
# sees more than one patch at a time.
#
# Patches also let us reduce the class imbalance. A tumour fills a small fraction of the
# brain, so many uniformly sampled patches contain little or none of it. With *foreground
# oversampling*, we centre a fixed fraction of the patches on a random tumour voxel, and the
# rest on a random brain voxel. We need those too, because the network must learn what
# healthy tissue looks like.
#
# The function below chooses a centre in the whole tumour, which is `masks[0]`, or in the
# brain, where the volume is not 0. It pads the volume with half a patch of zeros, so that a
# patch near the edge is complete. After that padding, the index of the centre is the index
# of the patch's first corner.

# %% tags=["slide-code"]
PATCH_SIZE = 16


def sample_patch(volume, masks, foreground_fraction=0.5):
    is_foreground = torch.rand(()) < foreground_fraction
    candidates = (masks[0] if is_foreground else volume.any(dim=0)).nonzero()
    centre = candidates[torch.randint(len(candidates), ())].tolist()
    window = (..., *(slice(index, index + PATCH_SIZE) for index in centre))
    padding = [PATCH_SIZE // 2] * 6
    return F.pad(volume, padding)[window], F.pad(masks, padding)[window]


# %% [markdown] tags=["slide"]
# ### The network sees only one patch at a time
#
# - Patches save memory, and cost context.
#
# Notes: The top row is centred on random brain voxels, and the bottom row on tumour. Ask
# whether one could tell from a patch where in the head it lies.

# %% tags=["hide-input", "slide-output"]
torch.manual_seed(seed)
panels = []
for fraction, title in [(0, "centred on brain"), (1, "centred on tumour")]:
    for _ in range(6):
        patch, patch_masks = sample_patch(volume, masks, fraction)
        flair, whole_tumour = (
            extract_slice(channel.numpy(), "axial", PATCH_SIZE // 2)
            for channel in (patch[3], patch_masks[0])
        )
        panels.append(Panel(((flair + 3) / 7).clip(0, 1), title, whole_tumour > 0))
show(
    plot_image_grid(panels, "Patches of a synthetic patient", column_count=6),
    "The central FLAIR slice of twelve patches, with the whole tumour. A patch has 16 "
    "voxels of 4 mm on each side. The background is grey because its value, 0, is "
    "also the mean z-score.",
)

# %% [markdown] tags=["optional"]
# ### Comparing our sampler with TorchIO's and the library's
#
# The library's `PatchSampler` does the same job, and so does the `WeightedSampler` of
# TorchIO, a library for 3D medical images. The latter takes a map of each voxel's
# probability of being a patch's centre. All three are random, so we compare them by a
# statistic: the mean fraction of a patch that is tumour.

# %% tags=["optional"]
import torchio as tio

from brainmri_lib.training import PatchSampler


def sample_masks(fraction, count=200):
    """Sample the whole-tumour masks of `count` patches with each sampler."""
    tumour, brain = masks[:1], volume.any(dim=0, keepdim=True)
    weights = fraction * tumour / tumour.sum() + (1 - fraction) * brain / brain.sum()
    subject = tio.Subject(
        tumour=tio.LabelMap(tensor=tumour), weights=tio.ScalarImage(tensor=weights)
    )
    subject = tio.Pad(PATCH_SIZE // 2)(subject)
    patches = tio.WeightedSampler(PATCH_SIZE, "weights")(subject, count)
    sampler = PatchSampler([volume], [tumour], PATCH_SIZE, count, fraction)
    return {
        "Ours": [sample_patch(volume, tumour, fraction)[1] for _ in range(count)],
        "TorchIO": [patch["tumour"].data for patch in patches],
        "The library": sampler.sample_batch(count).masks,
    }


# %% tags=["hide-input", "optional"]
from scipy.stats import sem


def format_tumour_fraction(patch_masks):
    percentages = [100 * mask.mean().item() for mask in patch_masks]
    return f"{np.mean(percentages):.1f} ± {sem(percentages):.1f}"


torch.manual_seed(seed)
rows = {
    f"foreground_fraction = {fraction}": {
        name: format_tumour_fraction(patch_masks)
        for name, patch_masks in sample_masks(fraction).items()
    }
    for fraction in (0, 0.5)
}
styled(
    pd.DataFrame(rows).T,
    "The percentage of a patch that is tumour, for one synthetic patient: the mean of "
    "200 patches ± its standard error.",
)

# %% [markdown] tags=["optional"]
# Our sampler and TorchIO's draw from the same distribution, so they differ only by sampling
# variance. The library's also shifts each centre by up to a quarter of a patch, so that the
# network cannot learn that tumours lie in the middle. That lowers its expected tumour
# fraction slightly.

# %% [markdown]
# ### The training loop
#
# With random patches there is no fixed list of examples, so the length of training is a
# number of steps. Each step samples four patients, and one patch from each. The library's
# `compute_region_loss` is the sum of the binary cross-entropy and the Dice loss, and takes
# its targets in a `TensorBatch`, which holds a mini-batch. The optimiser *AdamW* is a
# variant of Adam whose weight decay shrinks each weight directly instead of through the
# gradient. The argument `augment` is for an exercise, and does nothing by default.

# %%
from brainmri_lib.training import TensorBatch, compute_region_loss


def train_network(network, augment=lambda patches: patches, step_count=150):
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, step_count)
    network.train().to(memory_format=torch.channels_last_3d)  # a faster layout
    for _ in range(step_count):
        indices = torch.randint(len(training_patients), (4,))
        pairs = [sample_patch(*training_patients[index]) for index in indices]
        patches, targets = map(torch.stack, zip(*pairs, strict=True))
        batch = TensorBatch(augment(patches), masks=targets)
        optimiser.zero_grad()
        compute_region_loss(network(batch.images), batch)["loss"].backward()
        optimiser.step()
        schedule.step()
    return network.eval()


network = train_network(build_network())

# %% [markdown] tags=["slide"]
# ### Sliding-window inference averages overlapping windows
#
# - Gaussian weights favour a window's centre, where it has the most context.
#
# Notes: For a new patient there is no ground truth with which to position patches, so the
# windows lie on a regular grid. Ask what can appear in the mask if the windows merely
# touch.

# %% [markdown]
# ## Sliding-window inference
#
# For a new patient we need a prediction at every voxel, and we cannot use the ground truth
# to position the patches. *Sliding-window inference* moves a window of the patch's size
# over the volume on a regular grid, and combines the predictions.
#
# The distance between neighbouring windows is the *stride*. A voxel near a face of a window
# has context on one side only, so its prediction is less reliable, and windows that merely
# touch can leave visible seams. We therefore let them overlap, here by half a window. (The
# library's experiment uses a quarter, which is faster.) We then take a weighted mean of the
# predictions that cover a voxel $v$:
#
# $$
# p(v) = \frac{\sum_k w_k(v)\, p_k(v)}{\sum_k w_k(v)}
# $$
#
# Here $p_k$ is the probability that window $k$ predicts, and $w_k$ is that window's weight,
# which is 0 outside it. The weights may be uniform, or a Gaussian that favours the window's
# centre.

# %% tags=["hide-input", "slide-output"]
from brainmri_lib.training import list_window_starts, make_window_weights

figure, (ax,) = create_figure(height=2)
window_profile = make_window_weights(PATCH_SIZE).sum(dim=(1, 2)).numpy()
for number, start in enumerate(list_window_starts(40, PATCH_SIZE, overlap=0.5)):
    indices, colour = np.arange(start, start + PATCH_SIZE), f"C{number}"
    ax.plot(indices, window_profile / window_profile.max(), ".-", color=colour)
    height = -0.15 * (1 + number % 2)
    ax.hlines(height, indices[0] - 0.4, indices[-1] + 0.4, colour, linewidth=5)
ax.set(xlabel="voxel index along one axis", ylabel="weight", yticks=[0, 0.5, 1])
show(
    figure,
    "Four windows of 16 voxels with a stride of 8 (the bars), and their Gaussian "
    "weights. Away from the ends, each voxel is near the centre of some window.",
)

# %% [markdown] tags=["slide"]
# ### Accumulate the weighted predictions, then divide
#
# - The last window on each axis ends at the edge of the volume.
#
# Notes: The two arrays are the numerator and the denominator of a weighted mean. Ask how
# the number of windows grows when the stride is halved. In a large volume it grows
# eightfold.

# %% [markdown]
# The code accumulates the numerator and the denominator in two arrays. The last window on
# each axis is positioned to end at the edge of the volume.


# %% tags=["slide-code"]
@torch.no_grad()
def predict_windows(network, volume, weights):
    size = len(weights)
    starts = [[*range(0, n - size, size // 2), n - size] for n in volume.shape[1:]]
    weighted_sum, weight_sum = torch.zeros(2, 3, *volume.shape[1:])
    for corner in product(*starts):
        window = (..., *(slice(start, start + size) for start in corner))
        weighted_sum[window] += weights * network(volume[window][None])[0].sigmoid()
        weight_sum[window] += weights
    return weighted_sum / weight_sum


# %% [markdown]
# The library has the same algorithm, as `predict_sliding_window`. We import it, and select
# the scan and the ground-truth masks of our first test patient.

# %%
from brainmri_lib.training import predict_sliding_window

test_volume, test_masks = test_patients[0]

# %% [markdown] tags=["optional"]
# ### Comparing our inference with TorchIO's and the library's
#
# Inference is deterministic, so we can compare implementations voxel by voxel. In TorchIO,
# a `GridSampler` yields the windows and a `GridAggregator` averages them with uniform
# weights. We apply them to a cube of 32 voxels around a test patient's tumour.

# %% tags=["optional"]
from brainmri_lib.training import extract_patch

tumour_centre = test_masks[0].nonzero().median(dim=0).values.tolist()
cube = extract_patch(test_volume, tumour_centre, size=32)
network.cpu()  # on a rerun, the next cell may have moved it to a GPU

subject = tio.Subject(scan=tio.ScalarImage(tensor=cube))
grid_sampler = tio.GridSampler(subject, PATCH_SIZE, patch_overlap=PATCH_SIZE // 2)
aggregator = tio.GridAggregator(grid_sampler, overlap_mode="average")
for batch in tio.SubjectsLoader(grid_sampler, batch_size=9):
    probabilities = network(batch["scan"][tio.DATA]).sigmoid().detach()
    aggregator.add_batch(probabilities, batch[tio.LOCATION])

# %% [markdown] tags=["optional"]
# The library's `predict_sliding_window` uses Gaussian weights, and spaces its windows evenly.
# On this cube, all three implementations use the same 27 windows.

# %% tags=["optional"]
uniform = predict_windows(network, cube, torch.ones(3 * [PATCH_SIZE]))
gaussian = predict_windows(network, cube, make_window_weights(PATCH_SIZE))
library_result = predict_sliding_window(network, cube.numpy(), PATCH_SIZE)

# %% tags=["hide-input", "optional"]
say(
    "The largest difference between our probabilities and TorchIO's is "
    f"{(uniform - aggregator.get_output_tensor()).abs().max():.0e}. Between ours and "
    f"the library's, it is {np.abs(gaussian.numpy() - library_result).max():.0e}."
)

# %% [markdown] tags=["optional"]
# These differences are no larger than rounding errors.

# %% [markdown]
# From here on we use the library's function, which predicts several windows at once, and
# uses a GPU if there is one. We apply it to `test_volume`, and threshold the probabilities
# at 0.5.

# %%
predicted_masks = predict_sliding_window(network, test_volume.numpy(), PATCH_SIZE) > 0.5

# %% tags=["hide-input"]
panels = []
for index, (region, channel) in enumerate(zip(REGIONS, [3, 1, 1], strict=True)):
    image, ground_truth_mask, predicted_mask = (
        extract_slice(array, "axial", tumour_centre[2])
        for array in (
            test_volume[channel].numpy(),
            test_masks[index].numpy() > 0,
            predicted_masks[index],
        )
    )
    image = ((image + 3) / 8).clip(0, 1) * (image != 0)
    panels.append(Panel(image, region.title, ground_truth_mask, predicted_mask))
show(
    plot_image_grid(panels, "A synthetic test patient, at 4 mm", column_count=3),
    "The prediction of the network that we have just trained. Synthetic tumours are "
    "much easier to segment than real ones.",
)

# %% [markdown] tags=["slide"]
# ### Some normalisation layers depend on the whole input
#
# - In evaluation mode, batch normalisation uses stored constants.
# - Instance and group normalisation compute their statistics from the current input.
# - A training patch is mostly brain, but a whole volume is mostly background.
#
# Notes: A U-Net accepts a whole volume without an error, so it is tempting to skip the
# sliding window. Have the class predict which kind of network suffers, before the next
# slide.

# %% [markdown]
# ## Why inference must match training
#
# A U-Net accepts inputs of other sizes than its training patches, and inference needs less
# memory than training because it keeps few activations. It is tempting to skip the sliding
# window, and pass the whole volume through the network at once. Whether that is safe depends
# on the normalisation layers.
#
# A normalisation layer subtracts a mean from each channel, and divides by a standard
# deviation. In evaluation mode, *batch normalisation* uses constants that it estimated during
# training. *Instance normalisation* computes both statistics from the current input, over all
# of its voxels, and *group normalisation* does the same for groups of channels. These two are
# popular in 3D, because a mini-batch of one or two patches gives poor batch statistics.
#
# With instance or group normalisation, every output voxel thus depends on the whole input. A
# training patch is mostly brain, and often much of it is tumour. A whole volume is mostly
# background. Its statistics differ, so the later layers receive values on a scale that they
# did not see in training. To measure the effect, we train the same network with instance
# normalisation.

# %%
instance_network = build_network()
for module in list(instance_network.modules()):
    for name, layer in module.named_children():
        if isinstance(layer, nn.BatchNorm3d):
            setattr(module, name, nn.InstanceNorm3d(layer.num_features, affine=True))
instance_network = train_network(instance_network)

# %% [markdown] tags=["slide"]
# ### Inference must match training
#
# - Keep the window size, voxel spacing, channel order and intensity normalisation.
#
# Notes: Both networks were trained on the smallest window size. Read down each column. With
# three test patients the size of the effect varies with the seed, but a mismatch never
# raises an error.

# %% [markdown]
# We score both networks on the test patients with three window sizes. A single window of 64
# voxels holds a whole head, surrounded by zeros as in an uncropped scan. Most of that window is
# background, so it is a harder test than a volume that is cropped to the brain.

# %%
from brainmri_lib.evaluation import compute_dice


def score_network(network, window_size=PATCH_SIZE, patients=test_patients):
    """Compute the Dice of each region, averaged over the patients."""
    scores = []
    for volume, masks in patients:
        predicted = predict_sliding_window(network, volume.numpy(), window_size) > 0.5
        scores.append(list(map(compute_dice, predicted, masks.numpy() > 0)))
    return np.mean(scores, axis=0)


# %% tags=["hide-input", "slide-output"]
networks = {"Batch normalisation": network, "Instance normalisation": instance_network}
window_dice = pd.DataFrame(
    {
        name: {size: score_network(model, size).mean() for size in (16, 32, 64)}
        for name, model in networks.items()
    }
)
styled(
    window_dice.rename(index="Windows of {} voxels".format),
    "Mean Dice of the three regions on three synthetic test patients. Both networks "
    "were trained on patches of 16 voxels.",
)

# %% tags=["hide-input"]
batch_change, instance_change = window_dice.loc[64] - window_dice.loc[16]
say(
    "Going from the training size to the whole volume changes the Dice by "
    f"{batch_change:+z.2f} with batch normalisation, and by {instance_change:+z.2f} with "
    "instance normalisation.".replace("-", "−")
)

# %% [markdown]
# With so few patients, the size of the effect varies greatly with the seed. A mismatch
# raises no error, which makes this mistake easy to miss. Batch normalisation is not
# entirely immune, since the convolutions pad each window with zeros, and a network trained
# on small patches adapts to those borders. The safe rule is to use the same window size,
# voxel spacing, channel order and intensity normalisation at inference as in training.
#
# ## The full pipeline
#
# The experiment `unet3d` assembles these parts. It adds augmentation of the patches (flips,
# rotations, zooms, and changes of intensity), test-time augmentation, and post-processing
# that removes small connected components. It also resamples the probabilities to the scan's
# own voxel grid, so that the score is computed against the unaltered ground truth. Its
# three profiles differ mainly in size.

# %% tags=["hide-input"]
from brainmri_lib import get_experiment

experiment = get_experiment("unet3d")
setting_names = ["voxel_size", "patch_size", "width", "level_count"]
setting_names += ["epochs", "patch_count", "batch_size", "overlap", "threshold"]
styled(
    build_settings_table(experiment, profile).loc[setting_names],
    "The main hyperparameters. voxel_size is in millimetres, patch_size is in voxels, "
    "patch_count is the number of patches in an epoch, and overlap is the smallest "
    "fraction of a window that the next one shares.",
)

# %% [markdown]
# We run one fold of the experiment. `dataset_name`, which is set at the top, is a BraTS set if
# you chose real data and have [fetched one](#getting-real-data), and the synthetic
# `practice_volumes` otherwise. Every BraTS patient has a tumour, so we exclude the synthetic
# set's healthy people. With the `quick` profile, this *live* run only demonstrates the
# pipeline. The chapter's results come from a longer, *recorded* run on real patients.

# %%
from brainmri_lib import Run, load_cohort
from brainmri_lib.results import recorded

cohort = load_cohort(dataset_name)
cohort = cohort[cohort.labels != "healthy"]
_, live_record = Run(experiment, cohort, "patient", profile, seed=seed).fit_fold(1)
record = recorded("unet3d", "brats_volumes")
predictions = record.predictions

# %% tags=["hide-input"]
show(
    plot_training_curves([live_record, record], "dice"),
    "The live run (left) and the recorded run (right). This Dice is measured on "
    "patches with oversampled tumour, so it monitors training and is not the result.",
)

# %% [markdown] tags=["slide"]
# ### In 3D, the unit of evaluation is the patient
#
# - Compute Dice and HD95 over each whole volume.
# - State the convention for empty masks.
#
# Notes: Each point is a real test patient of the recorded run. Look for low scores among
# the small regions. Ask what Dice a patient without enhancing tumour gets for one false
# positive voxel.

# %% [markdown]
# ## Evaluation
#
# ### Dice and HD95 for each patient
#
# In 3D the unit of evaluation is the patient. We compute one Dice coefficient for each
# patient and region over the whole volume, and then average over the patients. Every patient
# counts equally, whatever the size of the tumour, and a false positive far from the tumour
# counts too. Scores on selected tumour slices, as in the 2D chapters, are not comparable.
#
# BraTS also reports *HD95*, the 95th-percentile Hausdorff distance, in millimetres: 95% of
# each mask's surface lies within this distance of the other's. Empty masks need a
# convention, because some gliomas do not enhance. If both masks are empty, the Dice is 1 and
# HD95 is 0. If only one is, the Dice is 0 and HD95 is the diagonal of the image, about 373 mm
# in BraTS. One such patient can dominate a mean HD95, so we give the median too.

# %% tags=["hide-input"]
from brainmri_lib.evaluation import estimate, make_mean_metric, make_median_metric

records = {"Live": live_record, "Recorded": record}
tables = [
    build_metric_table(
        records,
        {f"{title}, {r.title}": make_metric(column + r.suffix) for r in REGIONS},
        format_spec,
    )
    for title, column, make_metric, format_spec in [
        ("Mean Dice", "dice", make_mean_metric, ".3f"),
        ("Median HD95", "hd95", make_median_metric, ".1f"),
        ("Mean HD95", "hd95", make_mean_metric, ".1f"),
    ]
]
styled(
    pd.concat(tables),
    "Scores with 95% confidence intervals, with HD95 in millimetres. The live run "
    f"tested {len(live_record.predictions)} patients, and the recorded run "
    f"{len(predictions)}.",
)

# %% [markdown]
# A mean hides how the errors are distributed. A method that is slightly wrong for everyone
# and a method that occasionally misses a tumour can have the same mean, and very different
# clinical value. We plot every patient's Dice against the size of the region.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(1, 3, height=2.8, title=record.source)
for ax, region in zip(axes, REGIONS, strict=True):
    sizes = predictions[f"reference_volume_ml{region.suffix}"]
    ax.scatter(sizes, predictions[f"dice{region.suffix}"], s=14)
    ax.set(title=region.title, xlabel="ground-truth volume (ml)", ylim=(-0.04, 1.04))
axes[0].set_ylabel("Dice")
show(
    figure,
    "Each point is one test patient of the recorded run. The same boundary error "
    "costs a small region more Dice than a large one.",
)

# %% [markdown] tags=["slide"]
# ### Our small run beside the winner of BraTS 2020
#
# - The training sets, test patients and voxel grids differ, so this is not a controlled
#   comparison.
#
# Notes: Our network is sized for a CPU, and nnU-Net's entry was an ensemble trained on far
# more patients at full resolution. Some of our choices saw test scores, so ours may be
# slightly optimistic. Experts also disagree with each other, so a Dice of 1 is not a
# realistic target.

# %% [markdown]
# ### How good is this?
#
# The recorded run is small. `brats_volumes` has **40 patients at 2 mm**, and its network is
# sized for a CPU.
#
# The winner of BraTS 2020 was *nnU-Net*, a framework that configures a U-Net from the
# properties of a dataset {cite:p}`isensee2020`. That entry was an *ensemble*: several
# networks whose predictions are averaged. It was trained on **369 patients at 1 mm**, and
# scored on the challenge's hidden test set. Its test patients and its voxel grid differ
# from ours, so its column shows what the field achieves, and is not a controlled
# comparison.

# %% tags=["hide-input", "slide-output"]
rows = {}
for region, nnunet_dice in zip(REGIONS, [0.890, 0.851, 0.820], strict=True):
    score = estimate(predictions, make_mean_metric(f"dice{region.suffix}"))
    rows[region.title] = {
        "Ours": format_estimate(score, ".3f"),
        "nnU-Net, as published": f"{nnunet_dice:.3f}",
    }


def describe_test_set(predictions):
    numbers = [str(fold) for fold in sorted(set(predictions["fold"]))]
    folds = f"fold{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
    return f"{len(predictions)} test patients of {folds}"


styled(
    pd.DataFrame(rows).T,
    f"Mean Dice. Ours is on the {describe_test_set(predictions)} ({record.source}).",
)

# %% [markdown]
# Two more limitations apply. First, test scores influenced our choices. We chose the
# augmentation and the overlap in short trials on up to eleven patients outside fold 1, who
# are test patients in the other folds. We also scored a narrower network with larger
# patches on fold 1, and did not keep it. The scores may therefore be slightly optimistic.
# Second, the `paper` profile, which is meant for a whole BraTS set at 1 mm on a GPU, **has
# not been run**, so we have no result at full size.
#
# A Dice of 1 is not a realistic target either, because the ground truth is itself a
# judgement. In the first BraTS study, the experts' segmentations agreed with each other at a
# Dice of 0.74 to 0.85, depending on the region {cite:p}`menze2015`. Those figures are for
# an earlier dataset, so they are not an upper limit for the table above. They do show that
# part of any model's apparent error is inter-rater variability.

# %% [markdown] tags=["slide"]
# ### Correlation does not measure the agreement of volumes
#
# $$
# \bar d \pm 1.96\, s_d
# $$
#
# - $d$ is a patient's predicted volume minus the ground-truth volume.
# - The mean $\bar d$ is the bias.
# - The limits of agreement describe the error for one patient.
#
# Notes: A method that doubles every volume has a correlation of 1. Ask whether the limits
# of agreement narrow when we test more patients. Unlike a confidence interval, they do not.

# %% [markdown]
# ### Tumour volume and the Bland-Altman plot
#
# Often the clinician wants a number rather than a mask: the tumour's volume. It is the
# number of voxels in the mask times the volume of one voxel. The latter is the absolute
# determinant of the affine's 3 × 3 part, in cubic millimetres, and 1,000 mm³ make one
# millilitre (ml). For the synthetic patient at the start of this chapter:

# %%
voxel_volume_ml = abs(np.linalg.det(affine[:3, :3])) / 1000
for region, mask in zip(REGIONS, region_masks, strict=True):
    print(f"{region.title}: {mask.sum() * voxel_volume_ml:.1f} ml")

# %% [markdown]
# How well do the predicted volumes agree with the ground truth's? A correlation coefficient
# does not tell us, since a method that doubles every volume has a correlation of 1. The
# standard analysis in medicine uses each patient's difference $d$ between the two
# measurements {cite:p}`bland1999`. The mean $\bar d$ is the *bias*, or systematic error.
# With the standard deviation $s_d$, the *95% limits of agreement* are
#
# $$
# \bar d \pm 1.96\, s_d .
# $$
#
# If the differences are normally distributed, 95% of patients lie within these limits. They
# describe the error for an individual, so unlike a confidence interval they do not shrink
# when we test more patients.

# %%
differences = predictions["volume_ml"] - predictions["reference_volume_ml"]
bias, half_width = differences.mean(), 1.96 * differences.std()
median_volume = predictions["reference_volume_ml"].median()
say(
    f"For the whole tumour in the recorded run, the bias is {bias:.1f} ml, and the "
    f"limits of agreement are {bias - half_width:.1f} to {bias + half_width:.1f} ml. "
    f"The median ground-truth volume is {median_volume:.0f} ml.".replace(" -", " −")
)

# %% [markdown] tags=["slide"]
# ### A Bland-Altman plot shows each patient's error
#
# - Look for a bias, for outliers, and for errors that grow with size.
#
# Notes: Point at the bias and at the two limits in each panel. Ask whether this method
# could detect that a tumour has grown by a quarter. That is a clinical question, which a
# Dice does not answer.

# %% [markdown]
# A *Bland-Altman plot* shows each patient's difference against the mean of the two
# measurements. Look for a bias away from zero, for outliers, and for differences that grow
# with the size of the tumour. Whether the limits are narrow enough is a clinical question:
# they should be small beside the difference in volume that would change a decision.

# %% tags=["slide-output"]
from brainmri_lib.plots import plot_bland_altman

measurements = {
    region.title: (
        predictions[f"volume_ml{region.suffix}"],
        predictions[f"reference_volume_ml{region.suffix}"],
    )
    for region in REGIONS
}
show(
    plot_bland_altman(measurements, "ml", record.source),
    "Predicted minus ground-truth volume for each test patient. With so few patients, "
    "the limits themselves are uncertain.",
)

# %% [markdown]
# ## Ablations
#
# Each comparison in this section scores two variants on the same patients. We report the
# paired difference with its 95% confidence interval. If the interval includes 0, these
# patients do not show which variant is better. The first two comparisons are optional.

# %% [markdown] tags=["optional"]
# ### Ablation: test-time augmentation and post-processing
#
# The pipeline averages its probabilities with those for a flipped copy of the volume, which
# is test-time augmentation. After thresholding, it applies two rules. It removes each
# connected component that is much smaller than the largest, since a distant false positive
# costs little Dice but can add centimetres to HD95. And it relabels a tiny enhancing region
# as non-enhancing core.

# %% tags=["hide-input", "optional"]
show_source(unet3d.postprocess_regions)

# %% [markdown] tags=["optional"]
# Both rules have a clinical cost. The first can delete a true second lesion. The second
# exploits the convention for empty masks, and can delete the first small sign of
# enhancement. A higher mean Dice does not by itself make a tool safer.
#
# The record's `dice_raw` columns score one pass of the sliding window, with neither
# test-time augmentation nor post-processing.

# %% tags=["hide-input", "optional"]
from brainmri_lib.evaluation import bootstrap_paired_difference


def select_variant(predictions, column):
    """Give one variant's three Dice columns the regions' titles."""
    titles = {column + region.suffix: region.title for region in REGIONS}
    return predictions[["id", "patient", *titles]].rename(columns=titles)


def compare_variants(variants):
    """Tabulate the first variant's mean Dice, and each other's difference from it."""
    (reference_name, reference), *others = variants.items()
    columns = {}
    for region in REGIONS:
        metric = make_mean_metric(region.title)
        cells = {reference_name: format_estimate(estimate(reference, metric), ".3f")}
        for name, variant in others:
            difference = bootstrap_paired_difference(variant, reference, metric)
            cells[name] = format_estimate(difference, "+z.3f").replace("-", "−")
        columns[region.title] = cells
    return pd.DataFrame(columns)


raw_scores = select_variant(predictions, "dice_raw")
variants = {
    "One pass": raw_scores,
    "Change with the flip and both rules": select_variant(predictions, "dice"),
}
styled(compare_variants(variants), f"Mean Dice ({record.source}).")

# %% [markdown] tags=["optional"]
# ### Ablation: 2D against 3D
#
# A 2D U-Net can segment a volume too, one slice at a time. It has about a third of the
# parameters and can start from ImageNet weights, but it cannot see the neighbouring slices,
# which help to tell a lesion from a vessel or from noise. That context is worth most when the
# voxels are isotropic, as here, and least when the slices are thick.
#
# With `dimension_count=2`, the pipeline applies a 2D U-Net to each axial slice of a patch.
# The patches, the number of steps and the post-processing are unchanged. We compare the two
# records on the patients that both have tested.

# %% tags=["optional"]
record_2d = recorded("unet3d", "brats_volumes", dimension_count=2)
common_ids = set(predictions["id"]) & set(record_2d.predictions["id"])
predictions_3d = predictions[predictions["id"].isin(common_ids)]
predictions_2d = record_2d.predictions[record_2d.predictions["id"].isin(common_ids)]

# %% tags=["hide-input", "optional"]
variants = {
    "3D U-Net": select_variant(predictions_3d, "dice"),
    "Change with a 2D U-Net": select_variant(predictions_2d, "dice"),
}
styled(
    compare_variants(variants),
    f"Mean Dice on the {describe_test_set(predictions_3d)} (3D: {record.source}; 2D: "
    f"{record_2d.source}).",
)

# %% [markdown] tags=["optional"]
# In these records, the third dimension brings no gain: the 2D network is slightly better on
# the whole tumour, and similar on the inner regions. With so few patients and steps, a smaller
# network may simply be easier to train. Four of its folds were trained on a GPU in bfloat16.
#
# The two networks differ in their number of parameters as well as in their context. Nor is
# this the best possible 2D method, which would train on whole slices with hyperparameters
# of its own. Each network was also trained only once for each fold, so the intervals omit
# the variance between training runs.

# %% [markdown] tags=["slide"]
# ### A missing sequence is an input that the network never saw
#
# - Sequence dropout trains for this case, but cannot restore lost information.
#
# Notes: Each row sets one input channel to zero. Before reading the table, ask which region
# depends on T1-CE and which on FLAIR. Exercise 4 trains a network with sequence dropout.

# %% [markdown]
# ### A missing sequence
#
# In a hospital, a sequence may be missing or spoiled by motion, and some patients cannot be
# given gadolinium. The record's `dice_without_*` columns simulate this by setting one input
# channel to 0. They score one pass of the sliding window, with neither test-time
# augmentation nor post-processing, so we compare them with one such pass on all four
# sequences.

# %% tags=["hide-input", "slide-output"]
sequence_titles = {"t1": "T1", "t1ce": "T1-CE", "t2": "T2", "flair": "FLAIR"}
incomplete_scores = {
    title: select_variant(predictions, f"dice_without_{name}")
    for name, title in sequence_titles.items()
}
variants = {"All four sequences": raw_scores}
variants |= {f"Change without {name}": v for name, v in incomplete_scores.items()}
styled(compare_variants(variants), f"Mean Dice of one pass ({record.source}).")

# %% tags=["hide-input"]
sentences = []
for region in REGIONS:
    means = pd.Series({k: v[region.title].mean() for k, v in incomplete_scores.items()})
    sentences.append(
        f"The {region.title} scores lowest without {means.idxmin()}: {means.min():.2f}, "
        f"against {raw_scores[region.title].mean():.2f} with all four."
    )
say(" ".join(sentences))

# %% [markdown]
# Compare this with the table of sequences at the start of the chapter. Two effects are mixed
# here: the sequence's information is lost, and the network receives an input unlike any that
# it was trained on. *Sequence dropout*, also called modality dropout, addresses the second by
# setting a random channel of some training patches to 0. You will implement it in Exercise 4.
# In the library it is the setting `sequence_dropout`. `brainmri predict` does not substitute
# zeros: it reports a missing sequence as an error.
#
# ## Getting real data
#
# BraTS itself requires an account. The *Medical Segmentation Decathlon* distributes BraTS
# patients of earlier years as `Task01_BrainTumour`, under CC BY-SA 4.0 and without an
# account. It has 484 labelled cases but fewer patients, since some scans occur twice. This
# command downloads and imports it, after which `data = "real"` uses it in this chapter.
# [The data page](../book/data.md#the-medical-segmentation-decathlon) has its size, its
# caveats and the other ways to import BraTS.
#
# ```bash
# brainmri fetch decathlon
# ```
#
# If you already have the Decathlon's directory, two commands lead from it to a predicted
# mask. The first trains one fold and saves its model. The second writes a NIfTI label map on
# each new patient's grid, and a table with the volume of each region.
#
# ```bash
# brainmri run unet3d --data Task01_BrainTumour --profile course --fold 1 --out runs/unet3d
# brainmri predict Task01_BrainTumour/imagesTs --model runs/unet3d --out predictions
# ```
#
# [Runs and records](../book/runs.md) and [Predicting on your own scans](../book/predict.md#mri-sequences)
# describe their options and outputs.

# %% [markdown] tags=["slide"]
# ### For research, use nnU-Net and MONAI
#
# - nnU-Net is a complete pipeline, and the baseline that reviewers expect.
# - MONAI is a library of PyTorch components for medical images.
# - `brainmri export` writes a cohort with our patient-level folds, so that the comparison
#   is paired.
#
# Notes: Every function of this lecture has a counterpart in MONAI, and the chapter has the
# full script. Warn that nnU-Net calls the held-out patients val. They are our test
# patients, so they must not select a checkpoint.

# %% [markdown]
# ## On to nnU-Net and MONAI
#
# For research, two tools are standard. nnU-Net is a complete pipeline, and the baseline that
# reviewers expect beside a new segmentation method. *MONAI* is a library of PyTorch
# components for medical images, from which you assemble your own {cite:p}`cardoso2022`.
#
# A comparison is paired only if both methods are tested on the same patients.
# `brainmri export` writes a cohort in nnU-Net's directory layout, with our patient-level
# folds in `splits_final.json`, and prints the commands that train nnU-Net on it. nnU-Net
# numbers the folds from 0, and we from 1. [Exporting to nnU-Net](../book/data.md#exporting-to-nnu-net)
# has the details. Note that nnU-Net calls the held-out patients of a fold `val`. They are
# our test patients, so do not use them to select a checkpoint or a hyperparameter.
#
# ```bash
# brainmri export decathlon --format nnunet --out nnUNet_raw
# ```

# %% [markdown] tags=["optional"]
# ### The same pipeline in MONAI
#
# The script below trains and tests on one fold of such a directory. Each part of this
# chapter has a counterpart in it.
#
# | In this chapter | In MONAI |
# |---|---|
# | `preprocess_volume` | `NormalizeIntensityd`, `CropForegroundd`, `Spacingd` |
# | `sample_patch` | `RandCropByPosNegLabeld` |
# | `UNet` | `DynUNet`, which follows nnU-Net's architecture |
# | `predict_windows` | `sliding_window_inference` |
# | `compute_dice` | `compute_dice`, with `ignore_empty=False` for BraTS's convention |
#
# A transform whose name ends in `d` acts on a dictionary, so that the image and its label
# map get the same crop and the same flip. MONAI does not always support the newest PyTorch,
# so install it in a separate environment. The script is `nbs/examples/monai_brats.py` in
# the repository.

# %% tags=["hide-input", "optional"]
from brainmri_lib.chapters import read_example

say(f"```python\n{read_example('monai_brats.py')}```")

# %% tags=["hide-input", "optional"]
import json

monai_run = json.loads(read_example("monai_brats.json"))
monai_scores = pd.DataFrame(monai_run["dice"]).T
monai_scores["patient"] = monai_scores.index
settings = record.info.settings
say(
    f"We ran this script once, on fold {monai_run['fold']} of `brats_volumes`, with "
    f"MONAI {monai_run['versions']['monai']} and PyTorch "
    f"{monai_run['versions']['torch']}. It made {monai_run['step_count']:,} training "
    f"steps, and took {monai_run['cpu_seconds'] / 60:.1f} minutes of CPU time on one "
    "thread. The recorded run makes "
    f"{settings['epochs'] * settings['patch_count'] // settings['batch_size']:,} steps "
    f"for each fold. The script trained on {monai_run['training_count']} patients, "
    "because the exported training set includes our validation patients."
)
cells = {
    region.title: format_estimate(
        estimate(monai_scores, make_mean_metric(region.title)), ".3f"
    )
    for region in REGIONS
}
styled(
    pd.DataFrame([cells], [f"MONAI, --steps {monai_run['step_count']}"]),
    f"Mean Dice on the {len(monai_scores)} test patients of fold {monai_run['fold']}.",
)

# %% [markdown] tags=["optional"]
# This shortened run shows that the export and the script work. It is **not a comparison of
# the libraries**: it has fewer steps, other training patients, less augmentation, and neither
# test-time augmentation nor post-processing.

# %% [markdown] tags=["slide"]
# ### Summary
#
# - BraTS has four sequences and three nested regions.
# - Train on patches, and predict with overlapping, weighted windows.
# - Inference must match training.
# - Report Dice, HD95 and the agreement of volumes for each patient.
# - Compare with nnU-Net on the same folds.
#
# Notes: Ask which of today's mistakes raise no error. Exercise 6 has two of them, and suits
# a short discussion.

# %% [markdown]
# ## Summary
#
# - BraTS gives four co-registered sequences for each patient, and scores three nested
#   regions. The network predicts each region with its own sigmoid.
# - Activations, not weights, limit the size of a 3D input. We train on patches, with
#   foreground oversampling, and predict with overlapping, weighted windows.
# - Inference must match training. With instance or group normalisation, a different window
#   size changes the statistics of every layer.
# - Dice and HD95 are computed for each patient, with a stated convention for empty masks. A
#   Bland-Altman plot shows the bias and the individual error of the volumes.
# - A network that was trained on four sequences cannot be assumed to work with three.
# - Our record has 40 patients at 2 mm. For research, export the same folds and run nnU-Net
#   as the baseline.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Why does the network give each BraTS region its own sigmoid, instead of one softmax over
# the regions?
#
# - [ ] A softmax cannot be applied to a tensor with five axes.
# - [x] One voxel can belong to several regions at once.
# - [ ] A sigmoid corrects the imbalance between the classes.
#
# The regions are nested, so an enhancing voxel is also part of the core and of the whole
# tumour. A softmax would make the three compete for one unit of probability.

# %% [markdown] tags=["quiz"]
# A 3D U-Net runs out of GPU memory during training. You halve each side of its patches.
# What happens?
#
# - [x] The activations need about an eighth of the memory.
# - [ ] The weights need about an eighth of the memory.
# - [ ] The activations and the weights each need half of the memory.
#
# The activations are proportional to the number of input voxels. The number of weights
# depends on the kernels and channels, and not on the size of the input.

# %% [markdown] tags=["quiz"]
# A network with instance normalisation was trained on patches. Why can it fail on a whole
# volume?
#
# - [ ] Its convolutions accept only inputs of the training size.
# - [ ] Its stored statistics were estimated from too few patches.
# - [x] Its layers now compute statistics mostly from background.
#
# Instance normalisation stores no statistics, and computes them from each input. A whole
# volume has other statistics than a patch, so the later layers receive unfamiliar values.
# No error is raised.

# %% [markdown] tags=["quiz"]
# You test ten times as many patients from the same population. What happens to the limits
# of agreement of the tumour volumes?
#
# - [ ] They become about three times narrower.
# - [x] They stay about as wide, and are estimated more precisely.
# - [ ] They become about ten times narrower.
#
# The limits describe the error for one patient, which does not depend on how many patients
# we test. It is the confidence interval of the bias that narrows.

# %% [markdown] tags=["quiz"]
# A method has a median HD95 of 3 mm for the enhancing tumour, and a mean of 40 mm. What is
# the most likely reason?
#
# - [ ] Most of its boundaries are wrong by about 40 mm.
# - [ ] It slightly overestimates the volume of every tumour.
# - [x] For a few patients, exactly one of the two masks is empty.
#
# By the BraTS convention, such a patient gets an HD95 of about 373 mm, so one in ten is
# enough to produce this mean. The median shows that at least half of the patients are
# within 3 mm.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: from regions back to labels
#
# Write `convert_to_labels(region_masks)`, which turns a boolean array of shape (3, x, y, z)
# into a label map with the codes 0, 1, 2 and 4. The three sigmoids are independent, so the
# masks may not be nested. Count a voxel as part of a region only if it is also in every
# enclosing region.


# %% tags=["solution"]
def convert_to_labels(region_masks):
    # BEGIN SOLUTION
    whole, core, enhancing = region_masks
    # np.select takes the first condition that is true, so the innermost comes first.
    return np.select([whole & core & enhancing, whole & core, whole], [4, 1, 2])
    # END SOLUTION


# %% tags=["check"]
from brainmri_lib.data import convert_regions_to_labels

assert np.array_equal(convert_to_labels(region_masks), label_map)
random_masks = np.random.default_rng(seed).random((3, 6, 7, 8)) < 0.6
expected = convert_regions_to_labels(random_masks)
assert np.array_equal(convert_to_labels(random_masks), expected)

# %% [markdown] tags=["exercise"]
# ### Exercise 2: the cost of overlap
#
# Write `count_windows(shape, size, stride)`, the number of windows that cover a volume, for
# a volume that is at least as large as a window. How many windows of 128 voxels does a BraTS
# volume need with strides of 128, 64 and 32?


# %% tags=["solution"]
def count_windows(shape, size, stride):
    # BEGIN SOLUTION
    return int(np.prod(np.ceil((np.array(shape) - size) / stride) + 1))
    # END SOLUTION


# BEGIN SOLUTION
counts = [count_windows((240, 240, 155), 128, stride) for stride in (128, 64, 32)]
say(
    f"It needs {counts[0]}, {counts[1]} and {counts[2]} windows. In a volume that is "
    "much larger than the window, halving the stride multiplies the time by eight. "
    "The memory for a window stays the same."
)
# END SOLUTION

# %% tags=["check"]
for shape in np.random.default_rng(seed).integers(16, 90, (20, 3)):
    for stride in (4, 8, 16):
        starts = [list_window_starts(n, 16, overlap=1 - stride / 16) for n in shape]
        assert count_windows(shape, 16, stride) == len(list(product(*starts)))

# %% [markdown] tags=["exercise"]
# ### Exercise 3: pooled Dice
#
# Some papers pool the voxels of all test patients, and compute a single Dice. Write
# `compute_pooled_dice(predictions)` for the whole tumour, using only the columns `dice`,
# `volume_ml` and `reference_volume_ml`. Which patients does it favour?


# %% tags=["solution"]
def compute_pooled_dice(predictions):
    # BEGIN SOLUTION
    # Dice times the sum of the two volumes is twice the volume of the intersection.
    total_volumes = predictions["volume_ml"] + predictions["reference_volume_ml"]
    return (predictions["dice"] * total_volumes).sum() / total_volumes.sum()
    # END SOLUTION


# BEGIN SOLUTION
say(
    f"The recorded run's pooled Dice is {compute_pooled_dice(predictions):.3f}, and "
    f"its mean Dice is {predictions['dice'].mean():.3f}. The pooled Dice is a mean "
    "weighted by volume, so large tumours dominate it, and missing a small tumour "
    "entirely costs almost nothing."
)
# END SOLUTION

# %% tags=["check"]
densities = np.array([0.05, 0.3, 0.8])[:, None]  # three patients of 500 voxels
predicted, reference = np.random.default_rng(seed).random((2, 3, 500)) < densities
example = pd.DataFrame({"dice": list(map(compute_dice, predicted, reference))})
example["volume_ml"] = predicted.sum(axis=1)
example["reference_volume_ml"] = reference.sum(axis=1)
assert np.isclose(compute_pooled_dice(example), compute_dice(predicted, reference))

# %% [markdown] tags=["exercise"]
# ### Exercise 4: train with sequence dropout
#
# Write `drop_sequence(patches)` for a mini-batch of shape (batch, 4, x, y, z). For each patch
# independently, with probability 0.5, it sets one random channel to 0. It returns a new
# tensor. Pass it to `train_network` to train `dropout_network`, and compare that with
# `network` on the test patients, with each sequence missing in turn. The channels are T1,
# T1-CE, T2 and FLAIR, and `score_network` accepts your own list of `patients`. Which loss
# of Dice can sequence dropout not prevent?


# %% tags=["solution"]
def drop_sequence(patches):
    # BEGIN SOLUTION
    result = patches.clone()
    for patch in result:
        if torch.rand(()) < 0.5:
            patch[torch.randint(len(patch), ())] = 0
    return result
    # END SOLUTION


# BEGIN SOLUTION
dropout_network = train_network(build_network(), drop_sequence)
channel_weights = {"none": torch.ones(4)}
channel_weights |= dict(zip(sequence_titles.values(), 1 - torch.eye(4), strict=True))
lines = ["| Missing | Without dropout | With dropout |", "|---|---|---|"]
for title, weights in channel_weights.items():
    incomplete = [(weights.view(4, 1, 1, 1) * v, m) for v, m in test_patients[:2]]
    cells = [
        " / ".join(f"{dice:.2f}" for dice in score_network(model, patients=incomplete))
        for model in (network, dropout_network)
    ]
    lines.append(f"| {title} | {' | '.join(cells)} |")
say("Dice of whole tumour / core / enhancing, on two synthetic test patients:")
say("\n".join(lines))
say(
    "Dropout teaches the network to use whichever sequences it has, so it helps when "
    "they are redundant, as T2 and FLAIR largely are. It cannot restore information "
    "that only the missing sequence has. Enhancement is defined on T1-CE, and without "
    "that a network can only infer it from the tumour's other features."
)
# END SOLUTION

# %% tags=["check"]
torch.manual_seed(seed)
ones = torch.ones(2000, 4, 2, 2, 2)
kept = drop_sequence(ones).flatten(2).mean(dim=2)
assert ones.all(), "The input must not be modified."
assert set(kept.unique().tolist()) == {0, 1}, "Drop whole channels, without rescaling."
assert kept.sum(dim=1).min() == 3, "Drop at most one channel of a patch."
assert ((1 - kept).mean(dim=0) - 0.5 / 4).abs().max() < 0.04
assert dropout_network is not network
assert score_network(dropout_network, patients=training_patients[:2])[0] > 0.4

# %% [markdown] tags=["exercise"]
# ### Exercise 5: a correct volume from a wrong mask
#
# A colleague reports a volume bias of 0 ml and a correlation of 0.98 between predicted and
# ground-truth volumes, and concludes that the masks are accurate enough to plan
# radiotherapy. Why does this not follow, and what would you ask to see?

# %% [markdown] tags=["solution"]
# A bias of 0 means only that overestimates and underestimates cancel across patients, and a
# correlation is high whenever the tumours vary much more in size than the errors do. The
# limits of agreement would give the error for one patient.
#
# Even an exact volume says nothing about position: a mask of the right size in the wrong
# hemisphere has a Dice of 0. Radiotherapy depends on the boundary, so ask for each patient's
# Dice and HD95, and look at the worst cases.

# %% [markdown] tags=["exercise"]
# ### Exercise 6: a faster deployment
#
# A network with group normalisation was trained on patches of 96 voxels at 1 mm. To save
# time, an engineer resamples each new scan to 2 mm and passes it through the network whole.
# No error occurs. Which two things no longer match training, and how would you test a faster
# version?

# %% [markdown] tags=["solution"]
# The voxel spacing differs, so every structure is half as wide, in voxels, as the kernels
# learned. The input's extent differs too, so group normalisation computes its statistics
# over a whole head and its background instead of a patch.
#
# A larger stride with the original spacing and window size saves time without either
# mismatch. Whatever the change, score both versions on the same validation patients, on the
# scans' own grid, and report the paired difference.

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
