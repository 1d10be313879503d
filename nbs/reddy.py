# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Reddy: a lightweight CNN and a spiking model
#
# Before a tumour can be classified or measured, it has to be detected. {cite:t}`reddy2023`
# classify a slice as normal or abnormal with a convolutional neural network (CNN) of only
# 0.35 million parameters. They then segment the abnormal slices with a model of spiking
# neurons, which needs no training. We reimplement both parts, and use them to study a common
# source of data leakage: augmenting a dataset before splitting it.
#
# By the end of this chapter you can:
#
# - strip the skull from a slice by thresholding and morphology, and recognise its failures;
# - reimplement a network from a table of its layers, and verify its parameter count;
# - measure the data leakage that is caused by augmenting before the split;
# - simulate a spiking cortical model, and compare it with plain thresholding;
# - distinguish an oracle upper bound from a result.
#
# **You need** [Evaluation and data leakage](measuring) and
# [Segmentation with a U-Net](unet). [The Maqsood chapter](maqsood) is helpful, but not
# required. **Allow** three hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for two Kaggle datasets
protocol = "patient"  # "patient" or "published"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the live runs and the exercises' inputs

# %% tags=["hide-input"]
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from brainmri_lib.evaluation import (
    bootstrap_paired_difference,
    compute_dice,
    estimate,
    metrics,
    select_best_to_worst,
)
from brainmri_lib.plots import (
    RED,
    Panel,
    build_metric_table,
    build_segmenter_table,
    build_settings_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_block_diagram,
    plot_confusion_matrices,
    plot_estimates_against_claim,
    plot_flowchart,
    plot_image_grid,
    plot_network_diagram,
    plot_recorded_masks,
    plot_training_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

say_which_data(
    data,
    "Buda, Saha and Mazurowski's TCGA-LGG dataset, under its own licence (we believe "
    "CC BY-NC-SA 4.0)",
)
if protocol == "official":
    protocol = "patient"
    say("This chapter's data has no official folds, so its live runs use `patient`.")

# %% [markdown]
# ## The clinical question and the claim
#
# The task is *detection*: does this slice show an abnormality, and if so, where? A reliable
# detector could help a radiologist to decide which scans to read first. The paper uses
# T2-weighted slices, on which water is bright, and so are most tumours and the swelling
# around them. Its pipeline has four steps.

# %% [markdown] tags=["slide"]
# ### The pipeline detects first, and then segments
#
# - Only the classifier is trained.
# - Only slices that it predicts to be abnormal are segmented.
#
# Notes: Go through the four steps. Ask where in this sequence the data should be split into
# folds, and leave the question open for now.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Strip skull": "Threshold, fill the holes and erode",
    "Augment": "185 slices become 1,665 images",
    "Classify": "A lightweight CNN: normal or abnormal",
    "Segment": "A spiking model, on abnormal slices",
}
show(plot_flowchart(steps), "The pipeline of Reddy and Dhuli.")

# %% [markdown]
# The paper claims an accuracy of **99.58%** in five-fold cross-validation, and a mean Dice
# coefficient of **0.957** on 30 slices.
#
# ## The data
#
# The paper's 60 normal and 125 abnormal slices come from the Harvard Medical School's brain
# atlas. The atlas has no bulk download, and the paper does not list the slices, so **nothing
# in this chapter tests the claims on the paper's own data**. We test the method and its
# evaluation protocol on two public datasets instead.
#
# | Dataset | Content | Our use |
# |---|---|---|
# | `kaggle253` {cite:p}`chakrabarty` | 253 images of mixed MRI sequences, normal or with a tumour, without masks or patient IDs | Classification, since it is about as small as the paper's dataset |
# | `tcga_lgg` {cite:p}`buda2019` | Every third slice of 110 patients with a lower-grade glioma, with masks | Segmentation |
#
# The second dataset is FLAIR, a T2-weighted sequence in which free fluid is dark, so that the
# tumour stands out. Its "normal" slices are the tumour-free slices of patients who have a
# tumour. We found no licence for `kaggle253`, so this page shows its scores but none of its
# images. `load_cohort` downloads both datasets from Kaggle on first use. With
# `data = "practice"`, a synthetic FLAIR dataset replaces both.

# %%
from brainmri_lib import load_cohort

classification_cohort = load_cohort("kaggle253" if data == "real" else "practice_flair")
cohort = load_cohort("tcga_lgg" if data == "real" else "practice_flair")

# %% tags=["hide-input"]
tables = {c.title: c.table for c in (classification_cohort, cohort)}
groups = pd.concat(tables, names=["dataset"]).groupby(["dataset", "label"])
counts = groups["patient"].agg(slices="size", patients="nunique")
counts["patients"] = counts["patients"].astype(object)
if not classification_cohort.has_patient_ids:
    counts.loc[classification_cohort.title, "patients"] = "unknown"
styled(
    counts.rename_axis([None, None]),
    "The datasets. One patient can contribute slices to both classes",
)

# %% [markdown] tags=["slide"]
# ### We test the method on other data than the paper's
#
# - The paper's slices are not listed.
# - We classify a small Kaggle dataset, and segment gliomas on FLAIR.
#
# Notes: These slices are from the segmentation dataset. Stress that a reimplementation on
# other data tests the method and the protocol, but cannot refute the claimed figure.

# %% tags=["hide-input", "slide-output"]
sample = cohort[cohort.table.groupby("label").sample(4, random_state=1).index]
panels = list(map(Panel, sample.images(256), sample.labels, sample.load_masks(256)))
show(
    plot_image_grid(panels, cohort.title),
    "Four random slices of each class, with their ground-truth masks.",
)

# %% [markdown]
# The live runs in this chapter are short. Our conclusions rest on *recorded* runs: longer
# cross-validations on the real datasets, whose predictions are stored with the library. We show
# the largest profile that has all its folds, and every figure and table names that profile.

# %% tags=["hide-input"]
from brainmri_lib.results import align_profiles, recorded

load_kaggle_record = partial(recorded, "reddy", "kaggle253")
published_record = load_kaggle_record("published")
image_level_record = load_kaggle_record("patient")
duplicate_groups = image_level_record.predictions.groupby("patient")["id"]
group_sizes = duplicate_groups.transform("size")
say(
    f"The {len(group_sizes)} files of `kaggle253` contain only "
    f"{duplicate_groups.ngroups} distinct images, because {(group_sizes > 1).sum()} files "
    "have a duplicate, which may be resized, cropped or flipped. Without patient IDs, the "
    "best that we can do is an *image-level split*, which keeps each group of duplicates "
    "in one fold. Two different slices of one patient can still be in different folds, "
    "so even that result may be optimistic."
)

# %% [markdown]
# ## Preprocessing
#
# ### Skull stripping
#
# The fat of the scalp is as bright as a tumour, so the paper begins with skull stripping,
# which sets every pixel outside the brain to zero. Its first step is *thresholding*: every
# pixel above an intensity $T$ is assigned to the head, and the others to the background.
#
# The standard way to choose a threshold is *Otsu's method* {cite:p}`otsu1979`. Each candidate
# threshold divides the pixels into a dark and a bright class, with the fractions $w_1, w_2$
# and the mean intensities $m_1, m_2$. Otsu's threshold maximises the *between-class variance*
# $w_1 w_2 (m_1 - m_2)^2$. We will need it for the segmentation. For skull stripping, the paper
# uses a related criterion, which includes the variances $s_1^2, s_2^2$ of the two classes (its
# equations 8 and 9):
#
# $$
# H = \frac{(m_1 - m_2)^2}{s_1^2 + s_2^2}, \qquad T = \frac{H + \min(I)}{2} .
# $$
#
# As printed, the second equation adds the dimensionless $H$ to an intensity of the image $I$.
# We therefore read the $H$ in that equation as the intensity at which $H$ is largest. (Equation
# 10 only divides $T$ by 255.) A class of a few white pixels has almost no variance, so $H$
# often has a spurious maximum at the top of the range. We exclude it by requiring that the
# bright class contain at least 15% of the pixels.
#
# The remaining steps are *morphological operations*, which change a binary mask according to
# its shape. We remove connected components of fewer than 100 pixels and fill the holes, which
# gives a mask of the head. *Erosion* with a disc then removes every pixel that lies within the
# disc's radius of the background. We use a radius of 10 pixels in an image of 256 × 256.

# %%
from brainmri_lib.imaging import (
    compute_class_separation,
    compute_head_threshold,
    segment_brain,
    segment_head,
)

show_source(compute_head_threshold, segment_head, segment_brain)

# %% [markdown]
# We apply these functions to a slice with a fairly large tumour, which will be our example
# throughout the chapter.

# %%
from brainmri_lib.papers import reddy

tumour_cohort = cohort[cohort.labels == "tumour"]
areas = tumour_cohort.load_masks(256).sum(axis=(1, 2))
example = tumour_cohort[[np.argsort(areas)[len(areas) * 4 // 5]]]  # 80th percentile
original, ground_truth_mask = example.images(256)[0], example.load_masks(256)[0]
threshold = compute_head_threshold(original)
stripped = reddy.strip_skull(original, radius=10)

# %% [markdown] tags=["slide"]
# ### Skull stripping is a threshold followed by an erosion
#
# - The threshold separates the head from the background.
# - The erosion removes a rim of fixed width.
#
# Notes: Follow the panels in order. Ask what happens to a tumour at the brain's surface if
# the scalp is too dark to pass the threshold.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(2, 3, height=5.2, title=cohort.title)
steps = {
    "original": original,
    "": None,
    "intensity above T": original > threshold,
    "noise removed, holes filled": segment_head(original),
    "eroded": segment_brain(original, 10),
    "skull-stripped": stripped,
}
for ax, (name, image) in zip(axes, steps.items(), strict=True):
    if name:
        ax.imshow(image, cmap="gray", vmax=1 if image.dtype == bool else 255)
        ax.set(title=name, xticks=[], yticks=[])
axes[1].plot(compute_class_separation(original)[: original.max()])
axes[1].axvspan(np.quantile(original, 0.85), 255, color="0.9", label="excluded")
axes[1].axvline(threshold, color=RED, label="T")
axes[1].set(xlabel="candidate threshold (intensity)", ylabel="H", box_aspect=0.85)
axes[1].legend(loc="lower right", frameon=True)
show(figure, "The steps of skull stripping. The plot shows the criterion H.")

# %% [markdown]
# The method has no model of the skull. It removes a rim of fixed width from whatever is bright,
# and so it can also remove brain tissue and tumour.

# %% [markdown] tags=["optional"]
# ### How skull stripping fails
#
# To find the failures of a method, it is efficient to inspect its extreme results. We strip a
# sample of slices, and measure the fraction of each image that is kept and the fraction of
# each tumour that is lost.

# %% tags=["optional"]
sample = cohort[:: 1 + len(cohort) // 450]
images, masks = sample.images(256), sample.load_masks(256)
brain_masks = np.stack([segment_brain(image, 10) for image in images])
kept_fractions = brain_masks.mean(axis=(1, 2))
lost_areas = (masks & ~brain_masks).sum(axis=(1, 2))
lost_fractions = lost_areas / masks.sum(axis=(1, 2)).clip(1)

# %% tags=["hide-input", "optional"]
failures = [
    (index, f"keeps {kept_fractions[index]:.0%} of the image")
    for index in np.argsort(kept_fractions)[[0, 1, -2, -1]]
] + [
    (index, f"loses {lost_fractions[index]:.0%} of the tumour")
    for index in np.argsort(-lost_fractions)[:4]
]
panels = [Panel(images[i], title, masks[i], brain_masks[i]) for i, title in failures]
show(
    plot_image_grid(panels, cohort.title),
    f"The extremes among {len(sample)} slices. The predicted mask is the brain mask.",
)

# %% [markdown] tags=["optional"]
# On real scans we see three kinds of failure:
#
# - If the head covers little of the image, the erosion can remove all of it. Alternatively,
#   the threshold falls into the background noise, and nearly the whole image is kept.
# - In the lowest slices, the eyes and muscles lie deep enough to survive the erosion.
# - If the scalp is dark or interrupted, the rim is removed from the brain itself, together
#   with any tumour that lies there.
#
# An empty brain mask does not raise an error. The slice continues through the pipeline as a
# black image, and receives an empty segmentation mask.

# %% [markdown]
# ### Augmentation
#
# A dataset of 185 slices is very small for a CNN, so the paper enlarges it by *offline
# augmentation*: the transformed copies are generated once and added to the dataset. (In
# *online augmentation*, the training loop samples a new transform for every mini-batch.)
#
# The paper's Table 2 lists five geometric transforms. Applying three of them along each axis
# separately gives eight operators, and 1,665 is nine times 185. We infer that each slice is
# kept, together with one copy for each operator.
#
# | Transform | Range of its random parameter |
# |---|---|
# | Rotation | −30° to 30° |
# | Translation in x, and in y | −10 to 10 pixels |
# | Reflection in x, and in y | No parameter |
# | Scaling | 0.5 to 4 |
# | Shear in x, and in y | 0° to 30° |
#
# Each operator samples a matrix, which `warp_image` applies. We transform the mask with the
# same matrix, to see where the tumour goes.

# %% [markdown] tags=["slide"]
# ### Offline augmentation adds eight copies of each slice
#
# - Several copies are almost identical to the original.
# - Strong scaling can remove the tumour from the image.
#
# Notes: Ask which of these copies a network would regard as a new image. Point out that a
# scaled copy keeps its label even if the tumour is no longer visible.

# %% tags=["slide-output"]
from brainmri_lib.imaging import warp_image

rng = np.random.default_rng(1)
operators = reddy.AUGMENTATION_OPERATORS
matrices = {name: sample_matrix(rng) for name, sample_matrix in operators.items()}
mask_image = 255 * ground_truth_mask.astype(np.uint8)
panels = [
    Panel(warp_image(stripped, matrix), name, warp_image(mask_image, matrix) > 127)
    for name, matrix in matrices.items()
]
show(plot_image_grid(panels, cohort.title), "The eight augmented copies of one slice.")

# %% [markdown] tags=["optional"]
# ### Scaling can invalidate the label
#
# An augmentation should preserve the label. Scaling by a factor of four keeps only the central
# sixteenth of the image, so the tumour can disappear from a copy that is still labelled as
# abnormal. The masks let us count how often this happens.

# %% tags=["optional"]
mask_images = 255 * tumour_cohort.load_masks(256).astype(np.uint8)
is_empty = [not warp_image(mask, operators["scale"](rng)).any() for mask in mask_images]
table = tumour_cohort.table.assign(is_empty=is_empty)
fraction = estimate(table, metrics.make_mean_metric("is_empty"))
say(f"In {cohort.title}, {fraction:.0%} of the scaled copies lose all of their tumour.")

# %% [markdown]
# ### Augmenting before the split is data leakage
#
# *Data leakage* occurs when training uses information that would not be available for a new
# patient. An augmented copy carries nearly all the information of its original. If we augment
# first and then assign the images to folds at random, almost every test image has a copy in the
# training set, and a network can score well by memorising slices. The correct order is to
# split first, and to augment only the training set.

# %% [markdown] tags=["slide"]
# ### Augmenting before the split is data leakage
#
# - Copies of one slice end up in both the training and the test set.
# - Split first, then augment the training set.
#
# Notes: The two rows contain the same operations in a different order. Ask what a network
# that only memorises images would score in each row.

# %% tags=["hide-input", "slide-output"]
nodes = {
    "slices": (0, 0.5, "Original\nslices"),
    "augment all": (1, 0, "Augment\nall slices"),
    "split copies": (2, 0, "Split\nthe copies"),
    "leakage": (3, 0, "Test slices were\nseen in training"),
    "split": (1, 1, "Split\nthe originals"),
    "augment": (2, 1, "Augment the\ntraining set"),
    "no leakage": (3, 1, "Test slices\nare new"),
}
edges = [
    *pairwise(["slices", "augment all", "split copies", "leakage"]),
    *pairwise(["slices", "split", "augment", "no leakage"]),
]
show(
    plot_block_diagram(nodes, edges),
    "The `published` protocol (top) and the `patient` protocol (bottom).",
)

# %% [markdown]
# The paper describes its 1,665 images before it mentions folds, and does not say that the
# copies of a slice stay together. Its scores suggest that they did not. In its Table 5, one
# fold has a specificity of 99.13%, which is 114 of 115 normal images. If the nine versions of
# each slice had stayed together, that count would be a multiple of nine, and 115 is not. We
# therefore infer that the copies were split like independent images, and this is the chapter's
# `published` protocol. The `patient` protocol splits first. On `kaggle253`, which has no
# patient IDs, it makes the image-level split.
#
# A `Run` applies an experiment to a dataset under a protocol. In its table of images, the
# column `source_id` identifies each image's original, so we can count the leaked test
# images.

# %%
from brainmri_lib import Run

run = Run(reddy.CLASSIFICATION, classification_cohort, "published", profile, seed=seed)
split = run.split(fold=1)
training_counts = split.train.table["source_id"].value_counts()
leaked_counts = training_counts.reindex(split.test.table["source_id"], fill_value=0)

# %% tags=["remove-input"]
say(
    f"In fold 1 of {classification_cohort.title}, {(leaked_counts > 0).sum()} of the "
    f"{len(leaked_counts)} test images have another version of the same slice in the "
    f"training set, {leaked_counts.mean():.1f} of them on average. Some differ from it "
    "only by a translation of a few pixels."
)

# %% [markdown]
# ## The lightweight CNN
#
# The network consists of a first convolution, called the *stem*, three blocks and a linear
# layer. The diagram uses the paper's input of 224 × 224 pixels, in which the slice is repeated
# in three channels.

# %% [markdown] tags=["slide"]
# ### The CNN has a stem, three blocks and one linear layer
#
# - No convolution is padded.
# - Global average pooling keeps the last layer tiny.
#
# Notes: Read the shapes from top to bottom: the channels increase as the resolution falls.
# Ask how many parameters the last layer would need if the feature map were flattened.

# %% tags=["hide-input", "slide-output"]
from brainmri_lib.models import count_parameters, trace_shapes

network, input_shape = reddy.LightweightCNN(), (3, 224, 224)
layers = {
    "stem": "Stem: 5 × 5 convolution unit, stride 2",
    "blocks.0": "Residual block 1, stride 2",
    "blocks.1": "Residual block 2",
    "blocks.2": "Residual block 3",
    "head": "Global average pooling, linear layer",
}
show(
    plot_network_diagram(network, input_shape, layers),
    "The lightweight CNN. Shapes are channels × height × width.",
)

# %% [markdown]
# The last layer is small because of *global average pooling*, which replaces each channel with
# its mean over all positions. The linear layer then has one weight per channel and class,
# whatever the image size. After flattening, it would need separate weights for every position.
#
# ### The convolution unit
#
# Every convolution is followed by batch normalisation and an activation function, and we call
# the three layers together a *unit*. Batch normalisation standardises each channel $x$ with its
# mean $\mu$ and variance $\sigma^2$ over the mini-batch, and then applies a learned scale
# $\gamma$ and shift $\xi$. The small constant $\epsilon$ prevents a division by zero. The
# activation function is *softplus*, a smooth approximation of the ReLU:
#
# $$
# z = \gamma \, \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} + \xi,
# \qquad y = \log(1 + e^z) .
# $$

# %% [markdown] tags=["slide"]
# ### A unit is a convolution, batch normalisation and softplus
#
# $$
# z = \gamma \, \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} + \xi, \qquad y = \log(1 + e^z)
# $$
#
# - The mean and the variance are computed over the mini-batch.
# - The scale and the shift are learned.
# - Softplus is a smooth approximation of the ReLU.
#
# Notes: Sketch softplus and the ReLU on the same axes. Ask which mean and variance the
# layer can use when it classifies a single slice.

# %%
show_source(reddy.build_convolution_unit)

# %% [markdown]
# ### The residual block
#
# A block has two 3 × 3 units, a 1 × 1 unit, average pooling and an "adder", whose inputs the
# paper's text does not name. Its Figure 5 may show them, but our copy lacks the figures, so we
# infer them from the shapes in its Table 3. The convolutions have no padding, so each 3 × 3
# unit shrinks the feature map, and only the input and the output of the 1 × 1 unit have equal
# shapes. We therefore take the adder to be a *residual connection*, which adds a layer's input
# to its output, around that unit.

# %% [markdown] tags=["slide"]
# ### The shapes reveal where the residual connection is
#
# - Two tensors can be added only if their shapes are equal.
#
# Notes: The paper's text mentions an adder without naming its inputs. Let the class find
# the only two feature maps of equal shape before you point at the dashed arrow.

# %% tags=["hide-input", "slide-output"]
names = ["stem", "blocks.0.first", "blocks.0.second", "blocks.0.pointwise", "blocks.0"]
shapes = trace_shapes(network, input_shape, names).values()
labels = [" × ".join(map(str, shape)) for shape in shapes]
nodes = {
    "input": (0, 0, f"Input\n{labels[0]}"),
    "first": (1, 0, f"3 × 3 unit, stride 2\n{labels[1]}"),
    "second": (2, 0, f"3 × 3 unit\n{labels[2]}"),
    "pointwise": (2, 1.2, f"1 × 1 unit\n{labels[3]}"),
    "sum": (1, 1.2, f"Add\n{labels[3]}"),
    "pooling": (0, 1.2, f"2 × 2 average pooling\n{labels[4]}"),
}
show(
    plot_block_diagram(nodes, list(pairwise(nodes)), [("second", "sum")]),
    "The first residual block, with output shapes. The dashed arrow is the residual "
    "connection. The other two blocks have a stride of 1 throughout.",
)

# %% [markdown]
# In code, the residual connection is the sum in the last line of `forward`.

# %% [markdown] tags=["slide"]
# ### The residual connection is one addition
#
# Notes: Match each line of the forward method to a box in the diagram. The addition has no
# parameters, so the paper's parameter count cannot confirm its position.

# %% tags=["slide-output"]
show_source(reddy.ResidualBlock)

# %% [markdown]
# The whole network chains the stem and the blocks, and averages over the two spatial axes. The
# paper's Table 3 reports 347,954 trainable parameters. Such a count is a valuable test of a
# reimplementation, because a single wrong channel count or kernel size changes it.

# %%
show_source(reddy.LightweightCNN)
assert count_parameters(network) == 347_954

# %% [markdown]
# ## Training
#
# The paper minimises the cross-entropy for 30 epochs, with mini-batches of 64 images and a
# constant learning rate. We add one step. During inference, batch normalisation uses stored
# values of $\mu$ and $\sigma^2$, which are normally running averages over recent mini-batches.
# At a constant learning rate the weights keep changing, so these averages lag behind them.
# After the last epoch, we therefore recompute both statistics on the training set.

# %%
show_source(reddy.Classifier.fit)

# %% tags=["hide-input"]
table = build_settings_table(reddy.CLASSIFICATION, profile, ["augment", "weight_decay"])
styled(table, "The classifier's hyperparameters")

# %% [markdown]
# We now train the classifier on the first fold, and plot its curves beside the recorded ones.

# %%
run = Run(reddy.CLASSIFICATION, classification_cohort, protocol, profile, seed=seed)
classifier, live_record = run.fit_fold(1)

# %% [markdown] tags=["slide"]
# ### Outdated batch statistics make validation scores unstable
#
# - The running averages lag behind the weights.
# - We recompute them after the last epoch.
#
# Notes: Contrast the smooth training curves with the validation curves of the recorded
# runs. Ask how far one could trust the score of whichever epoch happens to be the last.

# %% tags=["hide-input", "slide-output"]
records = [live_record, published_record, image_level_record]
show(
    plot_training_curves(records, "accuracy"),
    "Training with Adam: the live run, then the recorded runs with a line for each fold.",
)

# %% [markdown]
# The validation curves use the running averages. In the recorded runs they fluctuate strongly,
# although the training curves are smooth. Without the recomputation, a fold's test score would
# depend on the fluctuation of its last epoch.
#
# ## Segmentation with a spiking model
#
# ### The spiking cortical model
#
# A *spiking neuron* has a binary output: it *fires* when its internal activity exceeds a
# threshold. A *spiking cortical model* is a grid of such neurons, one for each pixel, in which
# a firing neuron excites its neighbours. Adjacent pixels of similar intensity therefore tend to
# fire together, which groups them into regions. The model has no learned parameters. The
# paper's variant is the *fast-linking modified spiking cortical model* (FL-MSCM).
#
# A neuron's input is the *stimulus* $S$, which is its pixel's intensity on a scale from 0 to 1.
# Its output $Y$ is 1 while it fires, and 0 otherwise. The paper's equations 11 to 13 and 15 are
#
# $$
# \begin{aligned}
# L &= W * Y && \text{linking input} \\
# U &\leftarrow f\,U + S\,(1 + \beta L) && \text{internal activity} \\
# Y &= [\,U > E\,] && \text{output} \\
# E &\leftarrow E - \Delta + h\,Y && \text{threshold}
# \end{aligned}
# $$
#
# where $*$ is a convolution, and the square brackets give 1 if the condition holds and 0 if
# not.
#
# - The *linking input* $L$ is the weighted fraction of the neighbours that are firing. The
#   kernel $W$ is a 7 × 7 Gaussian with a standard deviation of one pixel.
# - The *activity* $U$ starts at 0, and retains the fraction $f = 0.2$ of its previous value. It
#   converges to $S (1 + \beta L) / (1 - f)$, so firing neighbours amplify the stimulus.
# - The *threshold* $E$ starts at 1 and falls in steps of $\Delta = 0.02$, so the brightest
#   pixels fire first. After a neuron has fired, its threshold rises by $h$.
#
# Three more quantities are computed from the image (equations 16 to 19):
#
# $$
# \begin{gathered}
# \beta = \frac{1}{1 + e^{-|\nabla S|}}, \qquad
# h = \frac{\max S - \min S}{1 - f} + (1 + \beta) \max S, \\[1ex]
# N = \frac{\max S - T_G / (1 - f)}{\Delta} + 1 .
# \end{gathered}
# $$
#
# The *linking strength* $\beta$ is 0.5 in uniform tissue and slightly larger at an edge, where
# the intensity gradient $\nabla S$ is large. The increment $h$ is so large that no neuron fires
# twice. $T_G$ is Otsu's threshold of the stimulus, and the step count $N$ ends the simulation
# when pixels of that intensity can fire without linking.

# %% [markdown] tags=["slide"]
# ### A neuron fires when its activity exceeds a falling threshold
#
# $$
# U \leftarrow f\,U + S\,(1 + \beta \, W * Y), \qquad Y = [\,U > E\,]
# $$
#
# $$
# E \leftarrow E - \Delta + h\,Y
# $$
#
# - Each pixel is a neuron, and its intensity is the stimulus $S$.
# - Firing neighbours amplify the stimulus.
# - The increment $h$ prevents a second firing.
#
# Notes: Nothing in this model is learned. Ask what remains if the linking strength is zero:
# the answer is plain thresholding, which will be our control.

# %% [markdown]
# ### Fast linking
#
# *Fast linking* means that after each step of the threshold, the first three equations are
# iterated until $Y$ stops changing. Firing thus propagates from neighbour to neighbour until it
# reaches pixels that are too dark. We call the neurons that fire during one step a *wave*. The
# result is a *firing map*, which holds the number of each pixel's wave, or 0 if it never fired.
#
# The function below is the paper's Algorithm 2, with the symbols of the equations. We allow at
# most 49 waves, because the threshold would reach 0 in the next one.

# %%
from scipy import ndimage
from skimage.filters import threshold_otsu

compute_linking = partial(
    ndimage.gaussian_filter, sigma=1, radius=3, mode="constant", output=float
)

# %% [markdown] tags=["slide"]
# ### Fast linking iterates each wave until it converges
#
# Notes: The outer loop lowers the threshold, and the inner loop lets the firing propagate.
# Point out that the result is a map of firing times, and not yet a mask.


# %% tags=["slide-code"]
def simulate_spiking_model(S, f=0.2, delta=0.02):
    beta = 1 / (1 + np.exp(-np.hypot(*np.gradient(S))))
    h = np.ptp(S) / (1 - f) + (1 + beta) * S.max()
    N = (S.max() - threshold_otsu(S) / (1 - f)) / delta + 1
    U, E, Y = 0, 1, np.zeros(S.shape, bool)
    firing_map = np.zeros(S.shape, int)
    for wave in range(1, min(int(N) + 1, 49) + 1):
        E, previous_Y = E - delta + h * Y, None
        while not np.array_equal(Y, previous_Y):
            U = f * U + S * (1 + beta * compute_linking(Y))
            previous_Y, Y = Y, U > E
        firing_map[Y] = wave
    return firing_map


# %% [markdown]
# The library's `compute_firing_map` is a faster implementation of the same equations. We check
# that the two agree on our example, and then look at the waves one by one.

# %%
from brainmri_lib.imaging import normalise_min_max

firing_map = simulate_spiking_model(normalise_min_max(stripped).astype(float))
agreement = np.mean(firing_map == reddy.compute_firing_map(stripped))
print(f"The two firing maps agree on {agreement:.1%} of the pixels.")

# %% tags=["hide-input"]
from skimage.segmentation import find_boundaries

from brainmri_lib.plots import show_slider

waves = np.unique(firing_map[firing_map > 0])
cumulative_masks = [(firing_map > 0) & (firing_map <= wave) for wave in waves]
frames = []
for wave, has_fired in zip(waves, cumulative_masks, strict=True):
    frame = np.dstack([stripped] * 3)
    frame[has_fired] = (0, 114, 178)
    frame[firing_map == wave] = (230, 159, 0)
    frame[find_boundaries(ground_truth_mask, mode="inner")] = 255
    frames.append(frame)
show_slider(
    frames,
    [f"wave {wave}, E = {1 - reddy.THRESHOLD_STEP * wave:.2f}" for wave in waves],
    cohort.title,
    "Drag the slider through the waves. Orange pixels fire in this wave, blue pixels "
    "fired earlier, and the white line is the boundary of the ground-truth mask.",
)

# %% [markdown] tags=["optional"]
# ### A faster implementation
#
# Our function convolves the whole image in each of several hundred iterations, although few
# neurons change in any one of them. The library instead stores every neuron's *drive*
# $S (1 + \beta L)$, and updates it only around the neurons whose output has changed. The Numba
# package compiles these Python loops to machine code. The library's tests check that the result
# equals that of the plain equations at every pixel, and
# [the speed page](../book/speed.md#against-peers) compares the run times.

# %% tags=["hide-input", "optional"]
kernels = [reddy.simulate_waves, reddy.update_activity, reddy.update_linking]
show_source(*(kernel.py_func for kernel in kernels))  # the Python that Numba compiles

# %% [markdown]
# ### From a firing map to a mask
#
# The paper shows masks, but its text does not say which neurons form them. We try three literal
# readings: all the neurons that fired, those of the last wave, and the largest connected
# component of the first wave. As baselines we add three classical methods, each of which keeps
# its largest connected component:
#
# - *Otsu thresholding* of the brain's pixels keeps the brighter class.
# - *k-means clustering* assigns each intensity to the nearest of $k$ fitted means. We keep the
#   brightest of four clusters.
# - The *watershed transform* grows regions from markers until they meet at the strongest edge.
#   Our markers are the brightest 2% and the darkest 70% of the brain.

# %% [markdown] tags=["slide"]
# ### The paper does not say how firing becomes a mask
#
# - The top row shows three literal readings.
# - The bottom row shows three classical baselines.
#
# Notes: The same firing map gives very different masks under the three readings. Ask how a
# reader could reproduce the paper's Dice without knowing the rule.

# %% tags=["slide-output"]
panels = []
for name, mask in reddy.segment_with_fixed_rules(stripped).items():
    title = f"{name.replace('_', ' ')}: {compute_dice(mask, ground_truth_mask):.2f}"
    panels.append(Panel(original, title, ground_truth_mask, mask))
show(
    plot_image_grid(panels, cohort.title, column_count=3),
    "Six fixed rules, with their Dice coefficients.",
)

# %% [markdown]
# For a large, bright tumour the first wave can be sufficient, and the paper may have obtained
# its masks in that way. The set of all fired neurons covers most of the brain, because $T_G$
# separates the brain from the black background, and not the tumour from the brain.
#
# Often a region of some intermediate wave matches the tumour well. It is tempting to select
# the region with the highest Dice for each slice, but that requires the ground truth. A
# procedure that consults the ground truth is called an *oracle*. Its score is an *upper bound*
# on what any rule for selecting one region could achieve, and it is not a result, because a
# new patient has no ground-truth mask. Selecting the best wave by eye has the same fault.
# Exercise 6 computes this bound.

# %% [markdown] tags=["slide"]
# ### An oracle gives an upper bound, not a result
#
# - Some wave often contains a region that matches the tumour.
# - An oracle selects that region with the ground-truth mask.
# - A new patient has no ground-truth mask.
# - A usable rule must be fixed, or learned from training patients.
#
# Notes: Ask whether selecting the best wave by eye is any different. An oracle is still
# useful, because it tells us whether to improve the candidates or the selection.

# %% [markdown]
# ### A learned read-out
#
# A usable method has to select a region without the ground truth. We call such a rule a
# *read-out*, and learn one from the training patients. **The read-out is our addition, and is
# not part of the paper.** It has five steps:
#
# 1. **Clip the low intensities.** Linking multiplies the stimulus, so a wave spreads easily
#    into tissue that is only slightly darker than the tumour. Mapping the darkest quarter
#    of the brain to 0 increases the ratio between the two intensities (Exercise 5).
# 2. **Collect candidates.** After each wave, every connected component of the fired pixels is a
#    candidate if it has at least 20 pixels.
# 3. **Compute features.** They describe a candidate's intensity, contrast at the border, shape,
#    depth in the head, growth between waves, and asymmetry between the hemispheres.
# 4. **Predict each candidate's Dice.** This *ranker* is a model of 300 *gradient-boosted
#    trees*: small decision trees, each fitted to the remaining error of those before it.
# 5. **Vote.** Each candidate votes for its pixels with a weight proportional to
#    $e^{d / 0.05}$, where $d$ is its predicted Dice. The mask consists of the pixels whose
#    smoothed vote exceeds 45% of the maximum, with its holes filled.
#
# After so many additions, a good score would no longer show that the spiking model is useful.
# We therefore need an *ablation*, an experiment that removes one component and keeps the rest.
# Our control applies the same five steps to waves that come from the falling threshold alone,
# without linking.

# %% [markdown] tags=["slide"]
# ### We learn a read-out, and test it against a control
#
# - Every connected component after every wave is a candidate.
# - Gradient-boosted trees predict each candidate's Dice from its features.
# - The candidates vote, with weights that grow with the predicted Dice.
# - The control uses the same read-out on plain thresholds, without linking.
#
# Notes: Make clear that the read-out is our addition. Ask what we could conclude about the
# spiking model from a high Dice if we had no control.

# %% [markdown] tags=["optional"]
# ### The code of the read-out and the control
#
# The first listing has the clipping and the two kinds of firing map. The second finds the
# candidates, and the third fits the ranker and takes the vote. The functions
# `reddy.compute_pixel_features` and `reddy.compute_region_features` define the features.

# %% tags=["hide-input", "optional"]
show_source(
    reddy.clip_low_intensities,
    reddy.compute_spiking_waves,
    reddy.compute_threshold_waves,
)
show_source(reddy.find_regions)
show_source(
    reddy.ReadOut.extract_candidates, reddy.ReadOut.fit, reddy.ReadOut.segment_image
)

# %% [markdown]
# ### Running the segmenter
#
# The segmentation pipeline fits the read-outs, and trains the CNN on the same patients. As in
# the paper, the CNN acts as a *gate*: a slice that it predicts to be normal receives an empty
# mask. The gate is necessary because a read-out finds a region in almost any slice.

# %%
segmentation_run = Run(reddy.SEGMENTATION, cohort, protocol, profile, seed=seed)
segmenter, live_segmentation_record = segmentation_run.fit_fold(1)
segmentation_record = recorded("reddy-segmentation", "tcga_lgg")

# %% tags=["hide-input"]
test, read_out = segmentation_run.split(fold=1).test, segmenter.read_outs["alone"]
live_tumour_predictions = live_segmentation_record.predictions.query("tumour_share > 0")
dice_scores = live_tumour_predictions["dice_alone"]
indices = select_best_to_worst(dice_scores, 4)
images, masks = (
    segmenter.preprocess_images(test[indices]),
    test[indices].load_masks(256),
)
panels = []
for wave_map in map(reddy.compute_spiking_waves, images):
    intensities = np.where(wave_map > 0, 1 - wave_map / 50, 0)
    panels.append(Panel(intensities, "brighter fires earlier"))
for index, image, mask in zip(indices, images, masks, strict=True):
    segmentation = read_out.segment_image(image)
    title = f"Dice {dice_scores[index]:.2f}, predicted {segmentation.confidence:.2f}"
    panels.append(Panel(image, title, mask, segmentation.mask))
show(
    plot_image_grid(panels, live_segmentation_record.source),
    "Test slices of the live run from best to worst: the firing map (top), and the "
    "read-out's mask with its actual and its predicted Dice (bottom).",
)

# %% [markdown]
# The next table gives the mean Dice over the slices that contain tumour, without the gate.
# An empty mask scores 0. The paper's 30 slices may have been clear cases, so the second
# column uses only the slice with the largest tumour area of each patient.

# %% [markdown] tags=["slide"]
# ### The read-out matters, and the spiking model does not
#
# Notes: Compare the first three rows with the classical baselines. Then compare the last
# two rows, which differ only in the linking between neurons.

# %% tags=["hide-input", "slide-output"]
methods = {
    "dice_all_fired": "FL-MSCM: all that fired",
    "dice_last_wave": "FL-MSCM: the last wave",
    "dice_first_wave": "FL-MSCM: the first wave's largest component",
    "dice_otsu": "Otsu",
    "dice_k_means": "k-means",
    "dice_watershed": "Watershed",
    "dice_undarkened": "Read-out on FL-MSCM, without intensity clipping",
    "dice_alone": "Read-out on FL-MSCM",
    "dice_thresholds": "Read-out on plain thresholds (the control)",
}
tumour_predictions = segmentation_record.predictions.query("tumour_share > 0")
largest_indices = tumour_predictions.groupby("patient")["tumour_share"].idxmax()
largest_predictions = tumour_predictions.loc[largest_indices]
subsets = {
    f"All {len(tumour_predictions)} slices: {segmentation_record.source}": tumour_predictions,
    f"The {len(largest_predictions)} largest of those": largest_predictions,
    f"Live: {live_segmentation_record.source}": live_tumour_predictions,
}
table = {
    title: {
        name: format_estimate(estimate(subset, metrics.make_mean_metric(column)), ".3f")
        for column, name in methods.items()
    }
    for title, subset in subsets.items()
}
styled(pd.DataFrame(table), "Mean Dice of slices that contain tumour")


# %% tags=["remove-input"]
def format_dice_difference(*columns):
    pair = (tumour_predictions.assign(dice=tumour_predictions[c]) for c in columns)
    difference = bootstrap_paired_difference(*pair, metrics.make_mean_metric("dice"))
    return f"{difference:+.3f}".replace("-", "−")


ranking_gain = format_dice_difference("dice_undarkened", "dice_first_wave")
clipping_gain = format_dice_difference("dice_alone", "dice_undarkened")
linking_gain = format_dice_difference("dice_alone", "dice_thresholds")
say(
    f"In the recorded run, the learned read-out changes the Dice by {ranking_gain} "
    "relative to the best literal reading, and intensity clipping by a further "
    f"{clipping_gain}. The paired difference between the spiking model and the control "
    f"is **{linking_gain}**."
)

# %% [markdown]
# The spiking model thus has no measurable benefit in the recorded run. A firing map is close to
# a ranking of the pixels by intensity, and plain thresholds provide that ranking too. On these
# gliomas, many of which are small or faint, all three literal readings are worse than the
# classical baselines. The score comes from the selection of a region, which is the step that
# the paper omits and that we had to learn from ground-truth masks.
#
# ### Comparison with the U-Net
#
# Since our read-out is supervised, the appropriate baseline is a network that learns from the
# same masks: the [U-Net](unet). We compare the records on the slices that both have tested, so
# the differences are paired. The U-Net needs no gate, because it can predict an empty mask.

# %% [markdown] tags=["slide"]
# ### A supervised read-out must be compared with a U-Net
#
# - The gate removes false positives, but also discards tumours.
#
# Notes: The first row never has to decide whether a tumour is present. Read the last two
# columns together, since each method trades missed tumours against false positives.

# %% tags=["hide-input", "slide-output"]
segmenters = {
    "Read-out on FL-MSCM": segmentation_record,
    "Read-out on FL-MSCM, with the CNN": segmentation_record,
    "U-Net": recorded("unet", "tcga_lgg"),
}
styled(*build_segmenter_table(segmenters, variants={"Read-out on FL-MSCM": "alone"}))

# %% [markdown]
# The first row never has to decide whether a tumour is present, which favours its Dice. The
# other two rows solve the complete task. In these recorded runs the U-Net has the highest Dice.
# The gated read-out marks fewer tumour-free slices than the U-Net does, but it misses many more
# tumours. For orientation, the dataset's authors report a mean Dice of 0.82 for their own U-Net
# {cite:p}`buda2019`. That figure is from their abstract, and refers to other slices.

# %% [markdown] tags=["optional"]
# ### The CNN as a gate
#
# On a tumour-free slice, the Dice is 1 for an empty mask and 0 for any other mask. It is more
# informative to report how many tumour-free slices receive a mask, and how many tumour slices
# still receive one. The gate is the classifier from above, with these changes to its
# hyperparameters.

# %% tags=["hide-input", "optional"]
table = build_settings_table(reddy.SEGMENTATION, profile)
styled(
    table.loc[["size", "epochs", "batch_size"]],
    "The hyperparameters of the gate. The others are the classifier's",
)


# %% tags=["hide-input", "optional"]
def make_detection_rate_metric(column, has_tumour):
    def compute_detection_rate(predictions, weights):
        weights = weights * ((predictions["tumour_share"] > 0) == has_tumour).to_numpy()
        return weights @ (predictions[column] > 0).to_numpy() / weights.sum(axis=1)

    return compute_detection_rate


conditions = {
    "Tumour-free slices with a mask, without the CNN": ("outlined_share_alone", False),
    "Tumour-free slices with a mask, with the CNN": ("outlined_share", False),
    "Tumour slices with a mask, with the CNN": ("outlined_share", True),
}
rate_metrics = {name: make_detection_rate_metric(*c) for name, c in conditions.items()}
dice_metric = {
    "Mean Dice of all slices, with the CNN": metrics.make_mean_metric("dice")
}
records = {"Recorded": segmentation_record, "Live": live_segmentation_record}
rate_table = build_metric_table(records, rate_metrics)
dice_table = build_metric_table(records, dice_metric, ".3f")
styled(pd.concat([rate_table, dice_table]), "The CNN as a gate")

# %% tags=["remove-input", "optional"]
tumour_free_fraction = (segmentation_record.predictions["tumour_share"] == 0).mean()
say(
    f"The last row is easy to misread. In the recorded run, {tumour_free_fraction:.0%} of "
    "the slices have no tumour, so a method that always predicted an empty mask would "
    f"score {tumour_free_fraction:.2f}."
)

# %% [markdown]
# ## Reproducing the paper's tables
#
# ### Classification metrics
#
# The paper reports six [standard metrics](measuring), with the tumour as the positive
# class. Its true positive rate (TPR) is the sensitivity, its true negative rate (TNR) the
# specificity, its positive predictive value (PPV) the precision, and its F-score is $F_1$.
# It defines "AUC" as $(\text{TPR} + \text{TNR}) / 2$, which is the balanced accuracy, or
# the area under an ROC curve that has only one threshold. We add the usual ROC AUC, which
# covers all thresholds.

# %% tags=["hide-input"]
metric_functions = [
    metrics.compute_sensitivity,
    metrics.compute_specificity,
    metrics.compute_precision,
    metrics.compute_f1,
    metrics.compute_balanced_accuracy,
    metrics.compute_one_vs_rest_accuracy,
    metrics.compute_roc_auc,
]
metric_names = [*reddy.METRIC_NAMES, "ROC AUC"]
paper_metrics = {
    name: partial(function, label="tumour")
    for name, function in zip(metric_names, metric_functions, strict=True)
}

records = {
    "As published": published_record,
    "Image-level": image_level_record,
    "Live": live_record,
}
table = build_metric_table(records, paper_metrics)
claims = pd.DataFrame(reddy.OPTIMISER_CLAIMS, reddy.METRIC_NAMES)
table.insert(0, "Claimed, on other data", claims["adam"].map("{:.2f}%".format))
styled(table, "The paper's Table 6, with the folds pooled: Adam")

# %% tags=["hide-input"]
show(
    plot_confusion_matrices([live_record, published_record, image_level_record]),
    "Confusion matrices. The `published` protocol also tests the augmented copies.",
)

# %% [markdown]
# ### Seven optimisers
#
# An *optimiser* is the rule that converts the gradient $g$ into an update of a parameter
# $\theta$. Stochastic gradient descent (SGD) with *momentum* follows a decaying sum of past
# gradients. An *adaptive* optimiser divides each parameter's step by the typical magnitude of
# that parameter's gradients. *Adam* does both. With the learning rate $\eta$, its update is
#
# $$
# \theta \leftarrow \theta - \eta \, \frac{m}{\sqrt{v} + \epsilon} ,
# $$
#
# where $m$ and $v$ are moving averages of $g$ and $g^2$, corrected for having started at 0. The
# paper compares seven optimisers, all with $\eta = 0.001$.
#
# | Optimiser | Momentum | The step is divided by |
# |---|---|---|
# | SGD with momentum (`sgdm`) | Yes | Nothing |
# | Adagrad | No | The root of the sum of all past $g^2$ |
# | RMSprop | No | The root of a moving average of $g^2$ |
# | Adadelta | No | The same, relative to the size of recent updates |
# | Adam | Yes | The root of a moving average of $g^2$ |
# | Nadam | Yes, looking one step ahead | The same as for Adam |
# | Adamax | Yes | A decaying maximum of the magnitude of $g$ |

# %% [markdown] tags=["slide"]
# ### One learning rate does not suit every optimiser
#
# - Adadelta is designed for a learning rate of 1.
# - One seed cannot rank the other six.
#
# Notes: All seven use the paper's learning rate. Ask what a fair comparison would need: a
# tuned learning rate for each optimiser, and several seeds.

# %% tags=["hide-input", "slide-output"]
optimiser_records = {"adam": published_record} | {
    name: load_kaggle_record("published", optimiser=name)
    for name in claims
    if name != "adam"
}
optimiser_records = align_profiles(optimiser_records)
adam_record = optimiser_records["adam"]
table = claims.loc["Accuracy"].map("{:.2f}%".format).to_frame("Claimed, on other data")
table["Accuracy"] = {
    name: format_estimate(estimate(record.predictions, metrics.accuracy))
    for name, record in optimiser_records.items()
}
compare_accuracy = partial(bootstrap_paired_difference, metric=metrics.accuracy)
table["Percentage points against Adam"] = {
    name: format_percentage_points(
        compare_accuracy(record.predictions, adam_record.predictions)
    )
    for name, record in optimiser_records.items()
    if name != "adam"
}
styled(table.rename_axis(None), f"The seven optimisers: {adam_record.source}")

# %% [markdown]
# Adadelta is by far the worst, as it is in the paper. It is designed for a learning rate of 1,
# so at 0.001 its steps are very small (Exercise 3). A fair comparison would tune the
# learning rate of each optimiser. The other six are within two percentage points of each other,
# and each was trained with one seed, so we do not rank them. We do not reproduce the paper's
# advantage for Adam.

# %% [markdown] tags=["optional"]
# ### Tables 5 to 11: the results of each fold
#
# These tables have the paper's layout, in percent. The last one is for Adam on the
# image-level split. The paper labels its summary "mean ± SD", but its Table 6 gives 0.29
# for five accuracies whose standard deviation is 0.66. That value matches the *standard
# error* of the mean, which is smaller by a factor of $\sqrt 5$. We report the standard
# deviation.

# %% tags=["hide-input", "optional"]
from IPython.display import display

for name, record in [*optimiser_records.items(), ("adam", image_level_record)]:
    percentages = pd.DataFrame(columns=metric_names, dtype=float)
    for fold, predictions in record.predictions.groupby("fold"):
        weights = np.ones((1, len(predictions)))
        percentages.loc[f"Fold {fold}"] = [
            100 * metric(predictions, weights)[0] for metric in paper_metrics.values()
        ]
    table = percentages.map("{:.1f}".format)
    table.loc["Mean ± SD"] = [
        f"{column.mean():.1f} ± {column.std():.1f}" for _, column in percentages.items()
    ]
    table.loc["Claimed"] = claims[name].map("{:.2f}".format)
    display(styled(table, f"{name}: {record.source}"))

# %% [markdown] tags=["optional"]
# ### Table 13: pixel-level metrics of the masks
#
# The paper applies the same six metrics to the pixels of its 30 masks. It reports a mean
# Dice of 95.7% and a mean F-score of 99.82%. For the same positive class, however, these
# two metrics are identical: both equal $2\,TP / (2\,TP + FP + FN)$. We infer that the other
# columns treat the background as the positive class. A record stores the area and the Dice
# of each mask, from which we can recover the four counts and compute the metrics in both
# ways.


# %% tags=["optional"]
def add_pixel_metrics(predictions, positive_class):
    actual, predicted = predictions["tumour_share"], predictions["outlined_share_alone"]
    tp = predictions["dice_alone"] * (actual + predicted) / 2
    fp, fn, tn = predicted - tp, actual - tp, 1 - actual - predicted + tp
    if positive_class == "background":
        tp, fp, fn, tn = tn, fn, fp, tp
    tpr, tnr, ppv = tp / (tp + fn), tn / (tn + fp), (tp / (tp + fp)).fillna(0)
    scores = [tpr, tnr, ppv, 2 * tp / (2 * tp + fp + fn), (tpr + tnr) / 2, tp + tn]
    return predictions.assign(**dict(zip(reddy.METRIC_NAMES, scores, strict=True)))


# %% tags=["hide-input", "optional"]
table = {"Claimed, on other data": [f"{claim:.2f}%" for claim in reddy.PIXEL_CLAIMS]}
for positive_class in ("tumour", "background"):
    predictions = add_pixel_metrics(largest_predictions, positive_class)
    table[f"{positive_class.capitalize()} as positive"] = [
        format_estimate(estimate(predictions, metrics.make_mean_metric(name)))
        for name in reddy.METRIC_NAMES
    ]
styled(
    pd.DataFrame(table, reddy.METRIC_NAMES),
    "The paper's Table 13, for our read-out on each patient's largest slice: "
    f"{segmentation_record.source}",
)

# %% [markdown] tags=["optional"]
# With the background as the positive class, our much worse masks nearly reach the paper's TPR,
# PPV, F-score and accuracy. These metrics then mainly reflect how small a tumour is in relation
# to the image.

# %% [markdown]
# ## Claimed, as published, and on an image-level split
#
# On `kaggle253`, the `published` protocol has two sources of data leakage: the augmented copies
# that we made, and the duplicates that the dataset already contained. A third recorded run
# separates them. It splits the files before augmenting them, so that only the duplicates leak.
# All three runs have tested the same original files, and we compare them on those, at the
# largest profile at which all three were recorded.

# %%
records = {
    "augment first": published_record,
    "split first": load_kaggle_record("published", copy_before_split=False),
    "image-level": image_level_record,
}
augment_first_record, split_first_record, grouped_record = align_profiles(
    records
).values()
original_predictions = augment_first_record.predictions.query("id == source_id")
predictions_by_protocol = {
    "As published, copies tested too": augment_first_record.predictions,
    "As published, originals only": original_predictions,
    "Files split first (duplicates leak)": split_first_record.predictions,
    "Duplicates kept together": grouped_record.predictions,
}

# %% [markdown] tags=["slide"]
# ### Accuracy falls as each source of leakage is removed
#
# - The network and its training are the same in every row.
#
# Notes: The last three rows test the same original files. Ask which step is the largest,
# and whether the effect of the duplicates is distinguishable from zero.

# %% tags=["hide-input", "slide-output"]
accuracies = {
    name: estimate(predictions, metrics.accuracy)
    for name, predictions in predictions_by_protocol.items()
}
claimed_percentage = claims.at["Accuracy", "adam"]
title = (
    f"{grouped_record.data}, {grouped_record.info.profile}, "
    f"{grouped_record.folds_title}; the claim is for other data"
)
show(
    plot_estimates_against_claim(accuracies, claimed_percentage / 100, title),
    "The same network and training, as each source of data leakage is removed.",
)
published_accuracy = estimate(published_record.predictions, metrics.accuracy)
image_level_accuracy = estimate(image_level_record.predictions, metrics.accuracy)
split_first_predictions = split_first_record.predictions
augmentation_gain = compare_accuracy(original_predictions, split_first_predictions)
duplicate_gain = compare_accuracy(split_first_predictions, grouped_record.predictions)
say(
    f"The paper claims **{claimed_percentage}%** on its own data. With its protocol on "
    f"ours, at the `{published_record.info.profile}` profile, we reach "
    f"**{published_accuracy:.1%}**, and on the image-level split "
    f"**{image_level_accuracy:.1%}**. On the original files, at the figure's "
    f"`{grouped_record.info.profile}` profile, augmenting before the split "
    f"adds {format_percentage_points(augmentation_gain)} percentage points, and the "
    f"duplicates a further {format_percentage_points(duplicate_gain)}."
)
first_wave_dice, read_out_dice, gated_dice = (
    estimate(tumour_predictions, metrics.make_mean_metric(column))
    for column in ("dice_first_wave", "dice_alone", "dice")
)
say(
    "For segmentation, it claims a Dice of **0.957** on 30 of its own slices. On all our "
    f"tumour slices, the best literal reading gives **{first_wave_dice:.2f}**. Our "
    f"read-out gives **{read_out_dice:.2f}**, or **{gated_dice:.2f}** with the CNN as a gate."
)

# %% [markdown]
# In the recorded run that augments before the split, every original image is classified
# correctly. The same network, trained in the same way, misclassifies about one in five new
# images. Most of this gap is due to the augmented copies. The duplicates probably add to it,
# but the dataset is too small to establish that.
#
# When the copies are tested too, we remain below the claim. Every error is then on a copy, and
# the scaled copies have the most, since a fourfold zoom can crop the tumour away. The image
# size [does not explain the gap](comparison). Our images are probably more varied than those
# of one atlas, an effect that we cannot measure without the paper's slices. The argument, however, applies to
# any dataset. A test set that consists of copies of the training images cannot distinguish
# a network that detects tumours from one that memorises slices.
#
# ## Error analysis
#
# We first ask which images the classifier misclassifies under the `published` protocol. The ID
# of each copy ends in its operator's number, so we can compute an accuracy for each operator.

# %% [markdown] tags=["slide"]
# ### Copies that resemble the training images are easiest
#
# Notes: Compare the translations with the reflections and the scaling. This is the pattern
# that memorisation would produce, although a scaled image is also harder in itself.

# %% tags=["hide-input", "slide-output"]
predictions = published_record.predictions
copy_numbers = predictions["id"].str.extract(r"#(\d)$")[0].fillna("0").astype(int)
operator_names = ["original", *reddy.AUGMENTATION_OPERATORS]
table = {
    operator_names[copy_number]: format_estimate(estimate(group, metrics.accuracy))
    for copy_number, group in predictions.groupby(copy_numbers)
}
styled(
    pd.Series(table).to_frame("Accuracy"),
    f"By augmentation operator: {published_record.source}",
)

# %% [markdown]
# The less a copy resembles the other versions of its slice, the more often it is misclassified.
# Translation has almost no effect, reflection has more, and scaling has the most. Memorisation
# would produce this pattern, although a scaled image is also harder in itself.
#
# For the segmentation, we look at masks of every quality, and then relate each slice's Dice to
# the size of its tumour and to the ranker's prediction.

# %% tags=["hide-input"]
show(*plot_recorded_masks(segmentation_record, cohort))

# %% tags=["hide-input"]
figure, axes = create_figure(1, 2, height=3.2, title=segmentation_record.source)
diameters = 512 * np.sqrt(tumour_predictions["tumour_share"] / np.pi)
predictions = tumour_predictions.assign(diameter=diameters)
for predicted_label, name in {"tumour": "abnormal", "normal": "normal"}.items():
    group = predictions[predictions["predicted"] == predicted_label]
    style = {"s": 7, "linewidths": 0, "label": f"the CNN predicts {name}"}
    for ax, column in zip(axes, ("diameter", "confidence_alone"), strict=True):
        ax.scatter(group[column], group["dice_alone"], **style)
axes[0].set(xlabel="tumour diameter (px of 256)", ylabel="Dice, without the CNN")
axes[1].set(xlabel="Dice predicted by the ranker")
handles = axes[0].get_legend_handles_labels()
figure.legend(*handles, loc="outside lower center", ncols=2, markerscale=2)
show(
    figure,
    "Each recorded tumour slice's Dice, against its size and the ranker's prediction.",
)

# %% [markdown]
# The read-out segments large tumours well. Most of its complete failures are on small
# cross-sections, such as a slice through the top of a tumour. The CNN also misses mainly small
# tumours, but it discards many good masks as well, which is why the gate lowers the Dice. The
# predicted Dice correlates with the actual Dice, so it could be used to flag unreliable masks.
#
# ## Where we departed from the paper
#
# | The paper | Our implementation | Reason |
# |---|---|---|
# | 185 T2 slices from the Harvard atlas, where "abnormal" includes Alzheimer's disease | `kaggle253`, and the FLAIR slices of `tcga_lgg` | The slices are not listed, and the masks are not published |
# | Equation 9 adds $H$ to an intensity | The intensity that maximises $H$, with at least 15% of the pixels in the bright class | $H$ is dimensionless, and has a spurious maximum near white |
# | No radius for the disc, and no size for the small components | A radius of 10 pixels in 256, and components of under 100 pixels | The radius is about the thickness of the scalp and skull |
# | Five transforms, and nine times as many images | The original and eight copies, with one transform each | The counts agree |
# | Random reflections | A reflected copy is always reflected | It would otherwise equal the original |
# | Five folds, without saying what is split | `published` splits the augmented images | Our inference from the order of the steps and from the scores |
# | Batch normalisation before the activation function (section 2.2) and after it (section 3.4) | Before it | Section 2.2 is explicit |
# | An adder, whose inputs are not named | A residual connection around the 1 × 1 unit | No other shapes match |
# | Inputs of 224 px | 144 px in the `course` profile | Training time. The unpadded layers need at least 141 px |
# | The optimisers' $\epsilon$ is printed as 10 × 10⁻⁷ | 10⁻⁷, and PyTorch's defaults for what Table 4 omits | We take it for a misprint of Keras's default |
# | No validation set, and no rule for which weights are tested | A tenth of the training folds provides the curves, and selects nothing. We test the last weights, with recomputed batch statistics | The running averages lag behind the weights |
# | Algorithm 2 updates $E$ by the exponential decay of equation 14 | The linear decay of equation 15 | The text presents the linear decay as its modification |
# | No scale for $S$ | 0 to 1, clipped for our read-out, and at most 49 waves | $E$ starts at 1, and at 0 even the background could fire |
# | No rule for converting the firing into a mask | Three literal readings, and our own read-out | The Dice depends mainly on this rule |
#
# Some of these choices were informed by data. We set the 15% limit by inspecting brain
# masks of both datasets, without their labels. We tried the recomputation of the batch
# statistics once, on the validation images of one `published` fold. We designed the
# read-out in several dozen trials on the training patients of fold 1. Those are test
# patients in the other folds, so only the test set of fold 1 is independent of the
# read-out's design.

# %% tags=["remove-input"]
fold_predictions = tumour_predictions.query("fold == 1")
fold_dice = estimate(fold_predictions, metrics.make_mean_metric("dice_alone"))
say(f"On that test set, the read-out has a Dice of {fold_dice:.3f}.")

# %% [markdown]
# These commands run the `patient` protocol at the `course` profile. For the published size, use
# `--profile paper` on a GPU:
#
# ```bash
# brainmri run reddy --data kaggle253 --profile course --out runs/reddy
# brainmri run reddy-segmentation --data tcga_lgg --profile course --out runs/masks
# ```

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Split first, and augment only the training set.
# - Shapes and parameter counts verify a reimplementation.
# - Optimisers need their own learning rates.
# - A spiking model's firing map is close to a ranking by intensity.
# - An oracle gives an upper bound, and an ablation shows what a component adds.
#
# Notes: Return to the pipeline diagram, and ask again where the split belongs. Exercise 3
# lets the students train the network with two of the optimisers.

# %% [markdown]
# ## Summary
#
# - Thresholding and erosion remove the skull without any training, but they can also remove
#   tumour near the brain's surface.
# - Augmenting before the split puts copies of the test images into the training set. This data
#   leakage rewards memorisation, so split first and augment only the training set.
# - Tensor shapes and the parameter count let us verify a reimplementation, and fill gaps in a
#   description. Global average pooling keeps a CNN small.
# - A comparison of optimisers at one learning rate mainly shows which of them suit that rate.
# - A spiking cortical model groups adjacent pixels of similar intensity. In our recorded run it
#   was no better than plain thresholds, and the rule that selects a region determined the Dice.
# - A selection that uses the ground truth gives an oracle upper bound, which is not a result.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# A study augments each slice eight times, and then assigns all the images to folds at
# random. What is wrong?
#
# - [ ] The training set becomes too large for a small network.
# - [x] Versions of almost every test slice are in the training set.
# - [ ] The class proportions differ from those of the original slices.
# - [ ] Nothing, provided that no two images are exactly equal.
#
# A translated or sheared copy is nearly identical to its original, so a network can
# classify it by memorisation. The images need not be exactly equal for information to leak.

# %% [markdown] tags=["quiz"]
# Our network has exactly the parameter count that the paper reports. Which mistake could this
# check not detect?
#
# - [ ] One convolution has the wrong kernel size.
# - [ ] One block has the wrong number of channels.
# - [x] One residual connection is misplaced.
#
# An addition has no parameters, so the count is the same wherever it is placed. We had to infer
# its position from the tensor shapes.

# %% [markdown] tags=["quiz"]
# Seven optimisers are compared at the same learning rate, and Adadelta is the worst. What
# can we conclude?
#
# - [x] Adadelta performs poorly at this learning rate.
# - [ ] Adadelta is unsuitable for convolutional networks.
# - [ ] Adadelta overfits more than the other optimisers.
#
# The same learning rate gives very different step sizes in different optimisers. A general
# conclusion needs a tuned learning rate for each, and several seeds.

# %% [markdown] tags=["quiz"]
# For each test slice, you select the wave with the highest Dice. What is the mean of these
# scores?
#
# - [ ] An unbiased estimate, because the spiking model is not trained.
# - [ ] A lower bound, because a learned rule could select better waves.
# - [x] An upper bound, because the selection uses the ground truth.
#
# This selection is an oracle. No rule that selects one wave without the ground truth can do
# better, and a real rule will usually do worse.

# %% [markdown] tags=["quiz"]
# The learned read-out reaches a high Dice on firing maps. Which comparison shows whether
# the linking between neurons contributes?
#
# - [ ] The read-out against a U-Net on the same patients.
# - [x] The read-out against the same read-out on plain thresholds.
# - [ ] The read-out against Otsu thresholding on the same slices.
# - [ ] The read-out against the Dice that the paper reports.
#
# An ablation changes one component and keeps everything else. The other comparisons change
# several things at once.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: a test image without leakage
#
# Each slice has nine versions, which are assigned to five folds at random. What is the
# probability that none of a test image's eight other versions is in the training set? How many
# such images do you expect among the paper's 1,665? Would more copies improve the evaluation?

# %% [markdown] tags=["solution"]
# Each other version is in the test image's fold with a probability of about 1/5, so all
# eight are there with a probability of $5^{-8}$, or 1 in 390,625. Among 1,665 images we
# expect 0.004 such cases. If the paper split its images in this way, its test sets almost
# certainly contained no new slice. More copies would raise the score and make the test set
# look larger, but it would still consist of 185 slices that were all seen in training.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: count the parameters
#
# Write `count_unit_parameters(in_channels, out_channels, kernel_size)`, which returns the
# number of trainable parameters in one unit. The convolution has a bias for each filter.
# What does batch normalisation add? The paper's Table 3 also lists 1,504 non-trainable
# parameters. What are they?


# %% tags=["solution"]
def count_unit_parameters(in_channels, out_channels, kernel_size):
    # BEGIN SOLUTION
    # Batch norm learns γ and ξ. Its running μ and σ² are the 1,504 non-trainable values.
    return out_channels * (in_channels * kernel_size**2 + 1) + 2 * out_channels
    # END SOLUTION


# %% tags=["check"]
units = [(3, 32, 5)]
for in_channels, channels in [(32, 48), (48, 64), (64, 128)]:
    units += [
        (in_channels, channels, 3),
        (channels, channels, 3),
        (channels, channels, 1),
    ]
assert sum(count_unit_parameters(*unit) for unit in units) + 2 * 128 + 2 == 347_954
sizes = np.random.default_rng(seed).integers(2, 9, 3).tolist()
expected = count_parameters(reddy.build_convolution_unit(*sizes))
assert count_unit_parameters(*sizes) == expected

# %% [markdown] tags=["exercise"]
# ### Exercise 3: train the CNN with two optimisers
#
# A quick test of a network and its optimiser is whether they can overfit one mini-batch.
# Write `fit_mini_batch(optimiser_class)`. It should call `torch.manual_seed(seed)`, create
# a `reddy.LightweightCNN`, and minimise the cross-entropy on `batch_images` and
# `batch_labels` for ten steps at a learning rate of 0.001. Return the list of the ten
# losses. How do `torch.optim.Adam` and `torch.optim.Adadelta` compare?

# %% tags=["solution"]
batch_cohort = cohort[cohort.table.groupby("label").sample(3, random_state=seed).index]
batch_images = torch.tensor(batch_cohort.images(144))[:, None] / 255
batch_labels = torch.tensor(batch_cohort.labels == "tumour").long()


def fit_mini_batch(optimiser_class):
    # BEGIN SOLUTION
    torch.manual_seed(seed)
    network, losses = reddy.LightweightCNN(), []
    optimiser = optimiser_class(network.parameters(), lr=0.001)
    for _ in range(10):
        loss = torch.nn.functional.cross_entropy(network(batch_images), batch_labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


adam_losses = fit_mini_batch(torch.optim.Adam)
adadelta_losses = fit_mini_batch(torch.optim.Adadelta)
# BEGIN SOLUTION
say(
    f"Both start from a loss of {adam_losses[0]:.2f}. Adam reduces it to "
    f"{adam_losses[-1]:.2f}, and Adadelta to {adadelta_losses[-1]:.2f}. Adam's first steps "
    "change each weight by about the learning rate, whereas Adadelta's are several "
    "hundred times smaller."
)
# END SOLUTION

# %% tags=["check"]
assert len(adam_losses) == len(adadelta_losses) == 10
assert np.isclose(adam_losses[0], adadelta_losses[0])
assert adam_losses[-1] < 0.7 * adam_losses[0]
assert adam_losses[-1] < adadelta_losses[-1] < adadelta_losses[0]

# %% [markdown] tags=["exercise"]
# ### Exercise 4: implement Otsu's method
#
# Write `compute_otsu_threshold(image)` for an 8-bit image. It should return the intensity
# $t$ that maximises the between-class variance $w_1 w_2 (m_1 - m_2)^2$, where the dark
# class consists of the pixels with an intensity of at most $t$. Neither class may be empty.


# %% tags=["solution"]
def compute_otsu_threshold(image):
    # BEGIN SOLUTION
    def compute_between_class_variance(threshold):
        is_dark = image <= threshold
        mean_difference = image[is_dark].mean() - image[~is_dark].mean()
        return is_dark.mean() * (1 - is_dark.mean()) * mean_difference**2

    return max(np.unique(image)[:-1], key=compute_between_class_variance)
    # END SOLUTION


# %% tags=["check"]
rng = np.random.default_rng(seed)
class_means = rng.choice([60, rng.uniform(130, 160)], (64, 64), p=[0.8, 0.2])
test_image = rng.normal(class_means, 20).clip(0, 255).astype(np.uint8)
for image in (test_image, 255 - test_image):
    assert abs(int(compute_otsu_threshold(image)) - int(threshold_otsu(image))) <= 2

# %% [markdown] tags=["exercise"]
# ### Exercise 5: how far does a wave propagate?
#
# A wave starts where pixels of intensity $S_0$ just reach the threshold without linking.
# Next to a straight boundary of firing pixels, $L$ is about 0.3. With $\beta = 0.5$, what
# is the lowest intensity at which such a neighbour fires, as a fraction of $S_0$? What
# follows for a tumour that is 10% brighter than the surrounding tissue, and why does
# intensity clipping help?

# %% [markdown] tags=["solution"]
# The neighbour fires if $S (1 + 0.5 \times 0.3) > S_0$, which holds down to 87% of $S_0$.
# It then excites its own neighbours, so the wave propagates through all connected tissue of
# at least that intensity. A tumour that is only 10% brighter fires in the same wave as its
# surroundings, and no candidate matches it. Subtracting a constant increases the ratio. If
# we subtract 0.8, the intensities 1.1 and 1.0 become 0.3 and 0.2, and the wave stops at the
# tumour's boundary.

# %% [markdown] tags=["exercise"]
# ### Exercise 6: an oracle upper bound
#
# Write `compute_oracle_dice(image, mask)`, which returns the highest Dice of any candidate. The
# variable `read_out` holds the live run's read-out, and `test` holds its test set.
# `read_out.extract_candidates(image)` returns a pair `(regions, features)`, and
# `regions.compute_dice(mask)` scores all the regions. If there is no candidate,
# `extract_candidates` returns `None`, and the Dice is 0. Average your function over
# `subset = test[test.labels == "tumour"]`, whose images are
# `segmenter.preprocess_images(subset)` and whose masks are `subset.load_masks(256)`. Why must
# this mean not be reported as the method's Dice?


# %% tags=["solution"]
def compute_oracle_dice(image, mask):
    # BEGIN SOLUTION
    candidates = read_out.extract_candidates(image)
    return candidates.regions.compute_dice(mask).max() if candidates else 0
    # END SOLUTION


# BEGIN SOLUTION
subset = test[live_tumour_predictions.index]
images, masks = segmenter.preprocess_images(subset), subset.load_masks(256)
predictions = live_tumour_predictions.assign(
    dice_oracle=list(map(compute_oracle_dice, images, masks))
)
oracle_dice, read_out_dice = (
    estimate(predictions, metrics.make_mean_metric(column))
    for column in ("dice_oracle", "dice_alone")
)
say(
    f"On {live_segmentation_record.source}, the oracle scores {oracle_dice:.2f} and the "
    f"read-out {read_out_dice:.2f}. The oracle needs the ground-truth mask, which does not "
    "exist for a new patient. Its use is diagnostic: it shows how much a better selection "
    "of one candidate could gain."
)
# END SOLUTION

# %% tags=["check"]
assert compute_oracle_dice(np.zeros_like(stripped), ground_truth_mask) == 0
region_masks = read_out.extract_candidates(stripped).regions.masks
candidate_mask = region_masks[[seed % region_masks.shape[0]]].toarray() > 0
assert np.isclose(compute_oracle_dice(stripped, candidate_mask.reshape(256, 256)), 1)

# %% [markdown] tags=["exercise"]
# ### Exercise 7: a gate without the CNN
#
# The record's column `confidence_alone` holds the highest Dice that the ranker predicted
# for a slice. The ranker was trained only on tumour slices, but its predictions may still
# be lower on tumour-free ones. Write `compute_detection_auc(predictions, column)`, which
# uses scikit-learn to compute the ROC AUC of a column for detecting tumour slices. A slice
# contains tumour if its `tumour_share` is above 0. On `segmentation_record.predictions`,
# how does the ranker compare with the CNN's `score_tumour`?

# %% tags=["solution"]
from sklearn.metrics import roc_auc_score


def compute_detection_auc(predictions, column):
    # BEGIN SOLUTION
    return roc_auc_score(predictions["tumour_share"] > 0, predictions[column])
    # END SOLUTION


# BEGIN SOLUTION
predictions = segmentation_record.predictions
ranker_predictions = predictions.assign(score_tumour=predictions["confidence_alone"])
difference = bootstrap_paired_difference(
    ranker_predictions, predictions, paper_metrics["ROC AUC"]
)
say(
    f"On {segmentation_record.source}, the ranker has an AUC of "
    f"{compute_detection_auc(predictions, 'confidence_alone'):.3f} and the CNN "
    f"{compute_detection_auc(predictions, 'score_tumour'):.3f}, a difference of "
    f"{difference:+.3f}. To use the ranker as a gate, you would have to select its "
    "threshold on validation patients."
)
# END SOLUTION

# %% tags=["check"]
predictions = pd.DataFrame({"tumour_share": [0, 0, 0.1, 0.2], "score": [1, 3, 2, 4]})
assert compute_detection_auc(predictions, "score") == 0.75
predictions = segmentation_record.predictions.sample(200, random_state=seed)
expected = estimate(predictions, paper_metrics["ROC AUC"]).value
assert np.isclose(compute_detection_auc(predictions, "score_tumour"), expected)

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
