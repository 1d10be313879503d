# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Rani: wireframes, patterns and a 3D AlexNet
#
# A convolutional network usually learns its features from the pixels. {cite:t}`rani2022`
# design theirs by hand instead. They reduce a scan to its edges, count 256 small patterns
# among those edges, and train a three-dimensional network on the counts. Such a compact
# representation is attractive when data is scarce, provided that it keeps the information
# that the task needs. This chapter tests whether it does. It is also the only paper in
# the book that trains on whole volumes, which raises a new problem: volumes from
# different sources can be told apart without looking at a tumour.
#
# By the end of this chapter you can:
#
# - implement an adaptive median filter and an edge detector that work in 2D and in 3D;
# - compute a handcrafted feature vector, and identify the information that it discards;
# - compare edge detectors fairly, and explain how the ground truth can determine the
#   ranking;
# - test a network against logistic regression on the same features;
# - detect that the source of the scans is a confounder.
#
# **You need** [Preprocessing MRI](preprocessing), for volumes and resampling, and
# [Evaluation and data leakage](measuring). **Allow** three hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare and volumes
protocol = "patient"  # "patient", "published" or, on real data, "official"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the live runs and the exercises' inputs

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from brainmri_lib.evaluation import bootstrap_paired_difference, estimate, metrics
from brainmri_lib.plots import (
    Panel,
    build_ablation_table,
    build_metric_table,
    build_settings_table,
    build_validation_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_confusion_matrices,
    plot_estimates_against_claim,
    plot_flowchart,
    plot_image_grid,
    plot_network_diagram,
    plot_training_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

say_which_data(
    data, "Jun Cheng's Figshare dataset (CC BY 4.0) and, where it says so, IXI"
)

# %% [markdown] tags=["slide"]
# ### The hypothesis: local shape identifies the tumour type
#
# - A meningioma tends to have a sharp boundary, and a glioma an irregular one.
# - The paper keeps only edges, and counts 256 small patterns among them.
# - It claims 99.04% on Figshare, 99.17% on a Kaggle dataset and 96.91% on BraTS 2019.
#
# Notes: These figures are the authors' claims. Ask the class what else a radiologist uses
# besides shape, and keep the list for later.

# %% [markdown]
# ## The question and the claim
#
# The type of a tumour determines its treatment, and a radiologist infers the type partly
# from shape. A meningioma tends to be round with a sharp boundary, whereas a glioma
# infiltrates the brain and has an irregular one. The paper's hypothesis is that shape is
# sufficient. It follows the tradition of *syntactic pattern recognition*, which describes
# an object by a small vocabulary of elementary patterns, as a sentence is described by
# its words.
#
# The paper claims an accuracy of **99.04%** for three tumour types on Figshare,
# **99.17%** for normal against tumour on a Kaggle dataset, and **96.91%** for glioma
# grade on BraTS 2019. A fourth dataset is private, so that result cannot be reproduced.
# The paper also claims that its edge detector has an accuracy of **0.99**, where three
# classical detectors reach 0.81 to 0.85.
#
# The diagram shows the steps of the method, which we implement in order.

# %% [markdown] tags=["slide"]
# ### The pipeline reduces a scan to 256 counts
#
# - Only the last step has learned parameters.
#
# Notes: Follow the arrows, and ask at each step whether it can be inverted. Information
# that an early step discards is unavailable to the network.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Input": "A slice or a volume, with 8-bit intensities",
    "Denoise": "Adaptive median filter",
    "Stretch": "Rescale the intensities to 0–255",
    "Wireframe": "CLAP sets uniform regions to 0",
    "Rotate": "3 to 30 orientations, as augmentation",
    "Count": "Histogram of 256 binary patterns",
    "Reshape": "To 8 × 8 × 4 (our interpretation)",
    "Classify": "3D AlexNet with a softmax",
}
show(
    plot_flowchart(steps),
    "The paper's pipeline. CLAP stands for cellular logic array processing.",
)

# %% [markdown]
# Our copy of the paper lacks its figures and its algorithm listings, so we reimplement
# the steps from its prose. [The table of departures](#where-we-departed-from-the-paper)
# lists each interpretation that this required.
#
# ## The data
#
# We use three datasets, of which two are the paper's own.
#
# | Dataset | Contents | Used in the paper? |
# |---|---|---|
# | `figshare` {cite:p}`cheng2017` | 3,064 T1-CE slices in 209 patient groups, with three tumour types | Yes |
# | `kaggle253` {cite:p}`chakrabarty` | 253 images, normal or with a tumour. It has no patient IDs, so its split is image-level | Yes |
# | `volumes` | 28 glioma patients of BraTS 2018, and 20 healthy volunteers of IXI {cite:p}`ixi` | No. It is a small substitute for BraTS 2019 |
#
# BraTS is described by {cite:t}`menze2015`, {cite:t}`bakas2017` and {cite:t}`bakas2018`.
# The images of `kaggle253` and of BraTS may not be published, so this page shows only
# their scores. We start with slices, and turn to [volumes](#volumes) later. The next cell
# loads Figshare, downloading it on first use, or its synthetic substitute. It then
# selects two examples of each class.

# %%
from brainmri_lib import load_cohort

cohort = load_cohort("figshare" if data == "real" else "practice")
examples = cohort[cohort.table.groupby("label").sample(2, random_state=3).index]
example_images, example_masks = examples.images(256), examples.load_masks(256)

# %% tags=["hide-input"]
panels = list(map(Panel, example_images, examples.labels, example_masks))
show(
    plot_image_grid(panels[::2] + panels[1::2], cohort.title, column_count=3),
    "Two random slices of each class, with their ground-truth masks.",
)

# %% [markdown] tags=["slide"]
# ### An adaptive median filter replaces only suspected noise
#
# - The window grows until its median is not an extreme.
# - A pixel is replaced only if it is an extreme.
#
# Notes: Compare the four panels and their errors. The small median leaves noise behind,
# and the large one blurs the anatomy. Point out that we added this noise, and that MRI
# noise is different.

# %% [markdown]
# ## Preprocessing
#
# ### The adaptive median filter
#
# An edge detector responds to every abrupt change of intensity, including noise, so the
# first step is denoising. A *median filter* replaces each pixel with the median of the
# window around it. This removes *salt-and-pepper noise*, in which isolated pixels are set
# to black or white, but it also removes fine detail. The *adaptive median filter*
# replaces only the pixels that may be noise. For a pixel of intensity $z$, it computes
# the minimum, the median and the maximum of the window, and applies two tests:
#
# 1. If $z_\text{min} < z_\text{median} < z_\text{max}$, go to the second test. Otherwise
#    the median may itself be noise, so enlarge the window from 3 to 5 to 7 pixels and
#    repeat. If the largest window also fails, output its median.
# 2. If $z_\text{min} < z < z_\text{max}$, keep $z$. Otherwise output the median.
#
# The noise in an MR image is a fine grain, and not salt-and-pepper noise. To see the
# filter on the problem for which it was designed, we corrupt 30% of the pixels of a
# slice, and compare it with two ordinary median filters.

# %%
from scipy import ndimage

from brainmri_lib.imaging import apply_adaptive_median_filter

original, rng = example_images[2], np.random.default_rng(seed)
impulses = rng.choice([0, 255], original.shape)
noisy = np.where(rng.random(original.shape) < 0.3, impulses, original).astype(np.uint8)
filtered_images = {
    "30% salt-and-pepper": noisy,
    "median of 3 × 3": ndimage.median_filter(noisy, 3),
    "median of 7 × 7": ndimage.median_filter(noisy, 7),
    "adaptive median": apply_adaptive_median_filter(noisy),
}

# %% tags=["hide-input", "slide-output"]
panels = [
    Panel(image, f"{name}\nMAE {np.abs(image - original.astype(int)).mean():.1f}")
    for name, image in filtered_images.items()
]
show(
    plot_image_grid(panels, cohort.title),
    "Added salt-and-pepper noise and the results of three filters, each with its mean "
    "absolute error (MAE) in intensity levels.",
)

# %% [markdown]
# A lower error means that the result is closer to the uncorrupted slice. The small window
# leaves clusters of noise, and the large window blurs the anatomy. The adaptive filter
# enlarges its window only where that is necessary.

# %% [markdown] tags=["optional"]
# ### Implementation: a fast adaptive median filter
#
# A volume can have nine million voxels, and computing a median for each is slow. However,
# the first test needs no median, because the median equals the minimum exactly when more
# than half of the window has that value. The library therefore counts values, and
# computes a median only for the pixels that it replaces.
#
# The image is flattened to one dimension, in which each neighbour lies at a fixed offset,
# so the same loops serve slices and volumes. Numba compiles the loops to machine code.
# [The speed page](../book/speed.md#against-peers) has the timings.

# %% tags=["optional"]
from brainmri_lib.imaging import (
    compute_window_median,
    count_values_up_to,
    filter_flattened_image,
)

show_source(apply_adaptive_median_filter, filter_flattened_image.py_func)
show_source(compute_window_median.py_func, count_values_up_to.py_func)

# %% [markdown] tags=["slide"]
# ### The wireframe keeps pixels where the intensity changes
#
# - A pixel survives if its window's range exceeds θ.
# - The paper's text gives no value for θ.
#
# Notes: Read the bottom row from left to right as the threshold rises. Ask which of the
# surviving edges belong to the tumour.

# %% [markdown]
# ### Contrast stretching and the wireframe
#
# *Contrast stretching* is the paper's name for min-max normalisation to the range from 0
# to 255. It gives a threshold on the intensity a similar meaning in every scan.
#
# The paper then detects edges by *cellular logic array processing* (CLAP), which applies
# one local rule at every pixel. In our interpretation, the rule examines the 3 × 3 window
# around a pixel, or the 3 × 3 × 3 window around a voxel. It sets the centre to 0 if the
# window's intensity range is at most a threshold $\theta$. The stretched intensity $s$
# uses the minimum and the maximum of the whole image, whereas $s_\text{min}$ and
# $s_\text{max}$ are those of the window. The output $w$ is
#
# $$
# s = 255 \, \frac{z - \min z}{\max z - \min z}, \qquad
# w = \begin{cases} 0 & \text{if } s_\text{max} - s_\text{min} \le \theta \\
# s & \text{otherwise.} \end{cases}
# $$
#
# The remaining pixels form the *wireframe*. In the code, `compute_local_range` returns
# $s_\text{max} - s_\text{min}$ for every window. Our copy of the paper gives no value for
# $\theta$, so the figure shows three. The option `direct_neighbours` is
# [another interpretation](#is-the-gap-our-mistake), which we test later.

# %%
from brainmri_lib.papers import rani

show_source(rani.denoise_and_stretch, rani.extract_wireframe)

# %% tags=["hide-input", "slide-output"]
preprocessed = rani.denoise_and_stretch(original)
steps = {
    "original": original,
    "denoised": apply_adaptive_median_filter(original),
    "contrast-stretched": preprocessed,
}
for threshold in (8, 32, 64):
    steps[f"wireframe, θ = {threshold}"] = rani.extract_wireframe(
        preprocessed, threshold
    )
panels = [Panel(image, name) for name, image in steps.items()]
show(
    plot_image_grid(panels, cohort.title, column_count=3),
    "Each step, and the wireframe at three thresholds. On a scan without "
    "salt-and-pepper noise, the first two steps change little.",
)

# %% [markdown]
# A low threshold keeps much of the head, and a high threshold keeps only the strongest
# edges. Nothing in the rule distinguishes the tumour's boundary from that of the skull.

# %% [markdown] tags=["slide"]
# ### Eight corners define 256 patterns
#
# - Each corner of a window is present or missing.
# - The letter gives the number of missing corners.
#
# Notes: Have the class name one cube from its missing corners. For a slice, the eight
# neighbours of the centre replace the corners.

# %% [markdown]
# ## The 256 patterns
#
# A classifier needs an input of fixed length, so the paper summarises the wireframe by
# its local patterns. Number the 27 positions of a 3 × 3 × 3 window from 1, row by row and
# layer by layer. The eight corners are then 1, 3, 7, 9, 19, 21, 25 and 27. Each corner is
# either in the wireframe or missing, which gives $2^8 = 256$ patterns.
#
# A pattern's name starts with a letter for the number of missing corners, from P for none
# to X for all eight, and continues with their positions. For example, R1,3 lacks corners
# 1 and 3. The one pattern that lacks no corner is called P1. In a slice, the eight
# neighbours of the centre replace the corners, and we name the patterns in the same way.
# The next cell lists all the names, and selects five to draw.

# %%
pattern_names = rani.list_pattern_names(dimension_count=3)
example_names = ["P1", "Q1", "R1,3", "T1,3,7,9", "V3,7,9,19,21,25"]

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(1, len(example_names), height=1.9)
positions = np.array(rani.PATTERN_POSITIONS[3])
layer, row, column = np.unravel_index(positions - 1, (3, 3, 3))
x, y = column + 0.4 * layer, -row + 0.35 * layer
cube_edges = [[corner, corner ^ bit] for corner in range(8) for bit in (1, 2, 4)]
for ax, name in zip(axes, example_names, strict=True):
    for corners in cube_edges:
        ax.plot(x[corners], y[corners], color="0.75", zorder=0)
    for corner, position in enumerate(positions):
        is_missing = corner in rani.PATTERNS[pattern_names.index(name)]
        text_colour, fill_colour = ("0.4", "white") if is_missing else ("white", "C0")
        circle = {"boxstyle": "circle", "fc": fill_colour, "ec": "C0"}
        style = {"color": text_colour, "size": "x-small", "bbox": circle}
        ax.text(
            x[corner], y[corner], f"{position:^2}", ha="center", va="center", **style
        )
    ax.set(title=name, aspect="equal", xlim=(-0.4, 3.2), ylim=(-2.4, 1.1))
    ax.set_axis_off()
show(figure, "Five of the 256 patterns. A filled corner is in the wireframe.")

# %% [markdown] tags=["slide"]
# ### The pattern vector is a histogram of 8-bit codes
#
# - Windows do not overlap, and each contributes one count.
#
# Notes: Each iteration of the loop sets one bit in every window at once. The last line
# counts the codes and puts them into the paper's order.

# %% [markdown]
# The window moves with a stride of three, so no two windows overlap. Its eight binary
# values are the bits of a code between 0 and 255, and the histogram of these codes is the
# *pattern vector*. The library computes one bit of every window's code at a time.

# %% tags=["slide-output"]
show_source(rani.compute_pattern_vector)

# %% [markdown] tags=["slide"]
# ### The vector discards position and intensity
#
# - Most windows lie outside the tumour.
#
# Notes: Point out the logarithmic axis and the two outer bars. Return to the class's list
# of what a radiologist uses, and cross out what the vector has lost.

# %% [markdown]
# We now chain the steps, and compute the vector of one slice of each class.


# %%
def convert_to_wireframe(image, threshold):
    return rani.extract_wireframe(rani.denoise_and_stretch(image), threshold)


wireframes = [convert_to_wireframe(image, 16) for image in example_images[::2]]
vectors = [rani.compute_pattern_vector(wireframe) for wireframe in wireframes]

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(3, 1, height=4.2, title=f"{cohort.title}, θ = 16")
letters = [name[0] for name in rani.list_pattern_names(2)]
for ax, vector, label in zip(axes, vectors, examples.labels[::2], strict=True):
    ax.bar(range(256), vector, width=1, linewidth=0, log=True)
    ax.set_xticks([letters.index(letter) for letter in "PRSTUVX"], list("PRSTUVX"))
    ax.set(ylabel=f"{label}\ncount", ylim=(0.7, 10_000))
    ax.yaxis.set_major_formatter("{x:,.0f}")
show(
    figure,
    "The pattern vectors of three slices. A letter marks where its group starts.",
)

# %% [markdown]
# The vertical axis is logarithmic. Two patterns dominate: the empty window X at the
# right, and the full window P at the left.
#
# The vector has two limitations. First, it contains neither intensities nor positions,
# although the position under the brain is the clearest sign of a pituitary tumour.
# Second, it describes the whole head, of which the tumour is a small part. To measure how
# small, we erase the tumour from the wireframes of about 200 slices, and count the
# windows that move to another bin. Each such window lowers one count and raises another,
# so we halve the summed differences.

# %%
sample = cohort[:: len(cohort) // 200]
wireframes = [convert_to_wireframe(image, 16) for image in sample.images(256)]
masked_wireframes = wireframes * ~sample.load_masks(256)
full_vectors = np.array(list(map(rani.compute_pattern_vector, wireframes)))
masked_vectors = np.array(list(map(rani.compute_pattern_vector, masked_wireframes)))
changed_counts = np.abs(full_vectors - masked_vectors).sum(axis=1) / 2
changed_fractions = changed_counts / full_vectors[:, :-1].sum(axis=1)

# %% tags=["remove-input"]
table = sample.table.assign(changed_fraction=changed_fractions)
fraction = estimate(table, metrics.make_mean_metric("changed_fraction"))
say(
    f"In {len(sample)} slices of {cohort.title}, the tumour accounts for {fraction:.1%} "
    "of the windows that are not empty."
)

# %% [markdown] tags=["slide"]
# ### The 3D AlexNet receives the counts as an 8 × 8 × 4 array
#
# - Reshaping the vector is our interpretation.
# - Adjacent entries are not adjacent in the head.
#
# Notes: Follow the shapes down to a single position, and find the layer with most of the
# parameters. Ask what a convolution assumes about its input, and whether a histogram
# satisfies that.

# %% [markdown]
# ## The 3D AlexNet
#
# *AlexNet* is an image classifier from 2012. It has five convolutional layers, with max
# pooling after the first, second and fifth, and then three fully connected layers. The
# paper replaces its filters with *3D convolutions*, whose kernels slide along three
# spatial axes. With input channels $c$, output channel $o$ and a kernel of 3 × 3 × 3, one
# layer computes
#
# $$
# y_o(u, v, w) = \text{ReLU}\Big( b_o + \sum_c \sum_{i, j, k = -1}^{1}
# K_{oc}(i, j, k) \, x_c(u + i, v + j, w + k) \Big) .
# $$
#
# The paper states that the network's input is the pattern vector. A 3D convolution needs
# three spatial axes, however, and a vector has one. We therefore implement three
# interpretations, which the `feed` setting selects.
#
# | `feed` | The network's input | Reason |
# |---|---|---|
# | `counts` | The 256 counts, reshaped to 8 × 8 × 4 | The paper says that the counts are passed as integers. This is our main result |
# | `scaled` | Their standardised logarithms, in the same shape | Inputs that range from 0 to thousands make optimisation difficult |
# | `wireframe` | The wireframe itself. A slice is a volume that is one voxel thick | A 3D convolution is designed for spatial data |
#
# The diagram shows the network for the first two, at AlexNet's full width.


# %% tags=["hide-input", "slide-output"]
def plot_alexnet(input_shape):
    with torch.device("meta"):  # computes shapes without allocating memory
        network = rani.build_alexnet3d(input_shape, class_count=3)
    layers = {}
    for name, layer in network.named_children():
        if isinstance(layer, torch.nn.Conv3d):
            kernel = " × ".join(map(str, layer.kernel_size))
            layers[name] = f"{kernel} convolution, stride {layer.stride[0]}, ReLU"
        elif isinstance(layer, torch.nn.MaxPool3d):
            layers[name] = "Max pooling, stride 2"
    layers["14"] = "Flatten, fully connected, ReLU, dropout"
    layers["17"] = "Fully connected, ReLU, dropout"
    layers["20"] = "Fully connected: class logits"
    return plot_network_diagram(network, input_shape, layers)


show(
    plot_alexnet((1, 8, 8, 4)),
    "The 3D AlexNet on a reshaped pattern vector. Each shape lists the channels first.",
)

# %% [markdown]
# The three pooling layers reduce the array to a single position. Once an axis has length
# 1, we also reduce the kernel to 1 along it, since a larger kernel would cover only
# padding. Most of the parameters are in the fully connected layers. The function below
# builds the network for any input shape. Its `width` argument multiplies every layer's
# number of channels or units, so that the smaller profiles can train on a CPU.
# `SmallMapConv3d` is a subclass of `nn.Conv3d` that computes the same result, but skips the
# multiplications by padding on the smallest feature maps.

# %%
show_source(rani.build_alexnet3d)

# %% [markdown] tags=["optional"]
# ### Variant: the network on a whole wireframe
#
# A wireframe volume is much larger than a reshaped vector. For such an input, the first
# convolution has a kernel size of 7 and a stride of 4, which keeps the later feature maps
# small.

# %% tags=["hide-input", "optional"]
show(
    plot_alexnet((1, 96, 96, 96)),
    "The 3D AlexNet on a wireframe volume, at full width.",
)

# %% [markdown] tags=["slide"]
# ### Logistic regression shows what the network adds
#
# - It receives the same pattern vectors.
# - It has one linear layer and a softmax.
#
# Notes: If a linear model matches the network, the features are the likely limit.
# Recommend this baseline for every paper that combines handcrafted features with a deep
# network.

# %% [markdown]
# ### A linear baseline
#
# A convolution applies the same weights at every position, which assumes that
# neighbouring entries are related in the same way everywhere. That holds for an image. In
# the reshaped vector, neighbours are merely patterns that are close in the paper's list,
# so the convolutions may offer no advantage.
#
# Every run therefore also fits *logistic regression*, a single linear layer followed by a
# softmax, to the `scaled` vector. If this baseline matches the network, the features are
# more likely to limit the accuracy than the classifier is.

# %% tags=["slide-output"]
show_source(rani.build_logistic_regression)

# %% [markdown]
# ## Training
#
# The paper augments its data by rotating each "3D model" to between 3 and 30
# orientations, separately in the training and test sets. We take the 3D model to be the
# wireframe, and rotate it in equal steps: a slice within its plane, and a volume about
# the vertical axis. Each rotated wireframe yields its own pattern vector.

# %%
wireframe = rani.extract_wireframe(preprocessed, 32)
orientations = rani.generate_orientations(wireframe, orientation_count=3)

# %% tags=["hide-input"]
panels = [Panel(image, f"{120 * index}°") for index, image in enumerate(orientations)]
show(
    plot_image_grid(panels, cohort.title, column_count=3),
    "Three orientations of one wireframe.",
)

# %% [markdown]
# The paper's Table 3 specifies 65 epochs, mini-batches of 128, a learning rate of 0.001
# and a dropout probability of 0.2. It names no optimiser or loss, so we use Adam and the
# cross-entropy. We apply early stopping: training ends after four epochs without a lower
# validation loss.
#
# The threshold $\theta$ is a hyperparameter, so it must be selected without the test set.
# In each fold we try 2, 4, 8 and so on up to 128, and keep the value that gives logistic
# regression its lowest validation loss. The table lists the other hyperparameters for
# each profile.

# %% tags=["hide-input"]
table = build_settings_table(rani.CLASSIFICATION, profile)
names = ["size", "voxel", "orientations", "width", "epochs", "patience", "batch_size"]
styled(
    table.loc[names],
    "The hyperparameters. The size is in pixels, and the voxel spacing in mm",
)

# %% [markdown] tags=["optional"]
# ### Implementation: the training procedure
#
# The `fit` method performs every step that learns from data. It selects the threshold,
# extracts the features of each orientation, fits the baseline, and trains the network. It
# receives only the training and validation sets.

# %% tags=["optional"]
show_source(rani.WireframeClassifier.fit)

# %% [markdown] tags=["slide"]
# ### The network underfits the pattern vectors
#
# - Even the recorded training accuracy stays low.
#
# Notes: Compare the training and validation curves of the recorded runs. Overfitting
# would show as a wide gap between them. Ask what a low training accuracy suggests about
# the features or the training time.

# %% [markdown]
# The paper tests once, on a random tenth of the slices. Our `published` protocol repeats
# that slice-level split ten times, so that every slice is tested once. The `patient`
# protocol uses five patient-level folds.
#
# A `Run` trains and tests a method under one protocol. The next cell trains one fold now,
# which we call the *live* run. It then loads the *recorded* runs, which cover all the
# folds of the real data. Our analyses use the `course` profile, at which the variants were run
# too. The comparisons with the claim use the largest profile that is recorded under both protocols.

# %%
from brainmri_lib import Run
from brainmri_lib.results import recorded

run = Run(rani.CLASSIFICATION, cohort, protocol, profile, seed=seed)
classifier, live_record = run.fit_fold(1)
load_figshare_record = partial(recorded, "rani", "figshare", profile="course")
load_kaggle_record = partial(recorded, "rani", "kaggle253", profile="course")
published_record = load_figshare_record("published")
patient_record = load_figshare_record("patient")
main_records = {
    "As published": recorded("rani", "figshare", "published"),
    "Unseen patients": recorded("rani", "figshare", "patient"),
}

# %% tags=["hide-input", "slide-output"]
show(
    plot_training_curves([live_record, published_record, patient_record], "accuracy"),
    "Training on the reshaped counts: the live run, then the recorded runs with a line "
    "for each fold.",
)
thresholds = sorted({fold.details["threshold"] for fold in patient_record.info.folds})
alternatives = " or ".join(map(str, thresholds))
say(f"The recorded folds on unseen patients selected θ = {alternatives}.")

# %% [markdown]
# These thresholds are a warning sign. So low a value keeps nearly every pixel of the
# head, and some of the background noise. The features that help the classifier most are
# evidently not the boundary of any structure.
#
# The recorded networks also underfit: they misclassify about a quarter of their own
# training slices. The loss is still falling when a few noisy epochs trigger early
# stopping, so an optional ablation below trains without it. That gains only a few points.

# %% [markdown] tags=["slide"]
# ### A fair comparison tunes every edge detector equally
#
# - Each detector selects its threshold on separate images.
#
# Notes: The rows go from trivial to realistic. In the last row, ask how a detector could
# know which edge is the tumour's.

# %% [markdown]
# ## Does the wireframe find the tumour's boundary?
#
# The method produces no segmentation mask, but the paper claims that its wireframe traces
# a tumour better than three classical *edge detectors*. Each of those estimates the
# spatial gradient of the intensity, and thresholds its magnitude. The *Roberts* detector
# takes differences along the diagonals of a 2 × 2 window. The *Prewitt* and *Sobel*
# detectors take horizontal and vertical differences across a 3 × 3 window, and Sobel
# gives the central row or column twice the weight.
#
# We infer that the paper's Table 6 scores the detectors pixel by pixel. Our copy lacks
# its test images, which were views of a 3D tumour, and gives neither the ground truth nor
# the thresholds. We therefore use three 2D datasets whose edges are known: bright shapes
# on black, the same shapes on a noisy grey background, and tumours with their masks. The
# ground-truth edge consists of the object's outermost pixels. We crop each tumour with a
# margin, so that the skull's edges do not count against every detector.

# %% tags=["hide-input"]
from brainmri_lib.data import split_cohort
from brainmri_lib.imaging import compute_bounding_box


def crop_tumours(cohort):
    """Return the images and masks of one tumour crop each from up to 60 patients."""
    shuffled = cohort.table.sample(frac=1, random_state=0)
    subset = cohort[shuffled.drop_duplicates("patient").index[:60]]
    images, masks = [], []
    for image, mask in zip(subset.images(256), subset.load_masks(256), strict=True):
        box = compute_bounding_box(mask, margin=0.5)
        images.append(rani.denoise_and_stretch(image)[box])
        masks.append(mask[box])
    return images, masks


# %%
split = split_cohort(cohort, "patient", fold=1)
edge_datasets = {  # each is a tuning set and a test set
    "Shapes on black": [rani.generate_shape_images(20, 0, 0, seed) for seed in (0, 1)],
    "Shapes in noise": [
        rani.generate_shape_images(20, 60, 20, seed) for seed in (0, 1)
    ],
    "Tumours": [crop_tumours(split.train), crop_tumours(split.test)],
}

# %% [markdown]
# A comparison is fair only if every method is tuned with the same effort. Each detector
# tries 30 thresholds on the tuning set, and is then scored with the best of them on the
# test set.
#
# We tune by a *tolerant F-score*, which forgives a displacement of one pixel. Its
# precision is the fraction of predicted edge pixels that lie within one pixel of a
# ground-truth edge. Its recall is the fraction of ground-truth edge pixels that lie
# within one pixel of a predicted edge. The score is their harmonic mean, like the $F_1$
# score.

# %%
show_source(rani.score_edges)
edge_thresholds = {
    (title, name): rani.tune_edge_threshold(name, *tuning_set)
    for title, (tuning_set, _) in edge_datasets.items()
    for name in rani.EDGE_DETECTORS
}

# %% tags=["hide-input", "slide-output"]
panels = []
for title, (_, (images, masks)) in edge_datasets.items():
    index = np.argsort([mask.sum() for mask in masks])[len(masks) * 3 // 4]
    image, edges = images[index], rani.compute_ground_truth_edges(masks[index])
    panels += [Panel(image, title), Panel(edges, "ground truth")]
    for name, compute_strengths in rani.EDGE_DETECTORS.items():
        panels.append(
            Panel(compute_strengths(image) > edge_thresholds[title, name], name)
        )
show(
    plot_image_grid(
        panels, f"Synthetic shapes, and a tumour from {cohort.title}", column_count=6
    ),
    "The paper's Table 5: each detector at its tuned threshold.",
)

# %% tags=["hide-input"]
metric_names = ["accuracy", "sensitivity", "specificity", "tolerant F"]
table = {
    ("Claimed", name): dict(
        zip(metric_names, map("{:.2f}".format, claim), strict=False)
    )
    for name, claim in rani.EDGE_CLAIMS.items()
}
for title, (_, test_set) in edge_datasets.items():
    detectors = {
        name: (name, edge_thresholds[title, name]) for name in rani.EDGE_DETECTORS
    }
    for name, detector in (detectors | {"No edges at all": ("CLAP", np.inf)}).items():
        scores = rani.evaluate_edge_detector(*detector, *test_set)
        scores = scores.rename_axis("patient").reset_index()
        table[title, name] = {
            column: format_estimate(
                estimate(scores, metrics.make_mean_metric(column)), ".2f"
            )
            for column in metric_names
        }
styled(
    pd.DataFrame(table).T,
    f"The paper's Table 6. The tumours are one slice each of {len(scores)} patient groups of "
    f"{cohort.title}",
)

# %% [markdown] tags=["slide"]
# ### The ground truth and the metric can decide the ranking
#
# - On black, CLAP's output coincides with our definition of an edge.
# - With a tolerance of one pixel, the other detectors match it.
# - Predicting no edges at all has a high accuracy, because edge pixels are rare.
#
# Notes: The first result follows from a convention, and not from a better detector. We
# cannot tell whether the paper's comparison has the same cause. Relate the last point to
# class imbalance in segmentation.

# %% [markdown]
# The first four rows are the paper's, and the others are ours. They support three
# conclusions.
#
# **The definition of the ground truth can determine the ranking.** On black, CLAP is
# perfect and the others are not. CLAP marks both sides of an edge, but the outer side is
# already 0, so exactly the object's outermost pixels remain. That happens to be our
# ground truth. Sobel and Prewitt keep both sides, and Roberts is displaced by half a
# pixel. With a tolerance of one pixel, all four are perfect. We cannot tell whether the
# paper's ranking arose in the same way, and its three baselines have far lower
# sensitivities than ours.
#
# **No detector is best on realistic images.** In noise, CLAP draws the thickest lines and
# has the highest sensitivity, while Sobel and Prewitt have a slightly higher tolerant
# F-score. On real tumours all four are similar and poor, because an edge detector cannot
# know which edges belong to the tumour.
#
# **Accuracy is uninformative under this class imbalance.** Only a few per cent of the
# pixels are edges, so predicting no edges at all exceeds the accuracies that the paper
# reports for the three classical detectors.

# %% [markdown] tags=["slide"]
# ### One-vs-rest accuracy hides a third of the errors
#
# $$
# \text{mean one-vs-rest accuracy} = 1 - \tfrac{2}{3} \, (1 - \text{accuracy})
# $$
#
# - With three classes, an error affects only the true class and the predicted class.
# - We infer that the paper's headline figure is this mean.
#
# Notes: Work through one glioma that is predicted as a meningioma. The pituitary class
# counts it as a true negative. Always check a paper's definition of accuracy before
# comparing.

# %% [markdown]
# ## Reproducing the paper's tables
#
# ### Tables 9 and 10: Figshare and Kaggle
#
# Table 9 reports an accuracy for each class. We interpret it as the *one-vs-rest
# accuracy*, which is the accuracy of the binary decision between that class and the other
# two. The mean of the three is 99.05%, so we infer that the headline of 99.04% is this
# mean. If so, it is higher than the overall accuracy. A misclassified slice counts
# against its true class and its predicted class, but is a true negative for the third, so
# the mean shows only two thirds of the error rate.

# %% tags=["hide-input"]
records = main_records | {"Live": live_record}
class_metrics = {
    "accuracy": metrics.compute_one_vs_rest_accuracy,
    "sensitivity": metrics.compute_sensitivity,
    "specificity": metrics.compute_specificity,
    "F1": metrics.compute_f1,
}
tables = {}
for label, claims in rani.CLASS_CLAIMS.items():
    tables[label] = build_metric_table(
        records, {name: partial(m, label=label) for name, m in class_metrics.items()}
    )
    tables[label].insert(0, "Claimed", [f"{claim:.2f}%" for claim in claims])
overall_metrics = {
    "mean one-vs-rest accuracy": metrics.compute_one_vs_rest_accuracy,
    "overall accuracy": metrics.accuracy,
}
tables["all"] = build_metric_table(records, overall_metrics)
tables["all"]["Claimed"] = ["99.04%", None]
styled(pd.concat(tables), "The paper's Table 9")

# %% [markdown]
# Compare the first two columns, which use the same dataset and the same kind of split.
# Our results are far below the claims, especially the sensitivity for meningioma. The
# claims also do not fit our interpretation exactly. A one-vs-rest accuracy is a weighted
# mean of the sensitivity and the specificity, yet for two classes the claimed accuracy
# exceeds both.
#
# The next table makes the same comparison on `kaggle253`.

# %% tags=["hide-input"]
kaggle_records = {
    "As published": recorded("rani", "kaggle253", "published"),
    "Image-level": recorded("rani", "kaggle253", "patient"),
}
class_metrics = {
    "Accuracy": metrics.compute_one_vs_rest_accuracy,
    "Precision": metrics.compute_precision,
    "Recall": metrics.compute_sensitivity,
    "F1": metrics.compute_f1,
}
table = build_metric_table(
    kaggle_records,
    {name: partial(m, label="tumour") for name, m in class_metrics.items()},
)
table.insert(0, "Claimed", ["99.17%", "97%", "94%", "91%"])
styled(table, "The paper's Table 10, with tumour as the positive class")

# %% [markdown]
# The claimed column cannot describe one set of predictions. The F1 score always lies
# between the precision and the recall, and 91% is below both.

# %% [markdown] tags=["slide"]
# ### Table 8 compares the method with object detectors
#
# - All rows but the last are the authors' figures.
# - The text gives no common split or hardware.
#
# Notes: Ask what must be equal before two rows can be compared. Mean average precision
# normally scores bounding boxes, and this method predicts none.

# %% [markdown]
# ### Table 8: the comparison with object detectors
#
# The paper's Table 7 lists sixteen earlier accuracies on Figshare, from 82% to 98.69%,
# all below its own. Its Table 8 adds four methods based on the *region-based CNN*
# (R-CNN), an object detector that proposes bounding boxes and classifies their contents.
# Detectors are scored by *mean average precision* (mAP). For each class, precision is
# plotted against recall as the confidence threshold varies, and mAP is the mean area
# under these curves. We copy that table as the authors report it, with their
# attributions, and append our reimplementation. We have not run the four detectors.

# %% tags=["hide-input", "slide-output"]
reported_rows = {
    "R-CNN (Rayahan et al.)": ["0.920", "0.910", "0.950", "0.47"],
    "Faster R-CNN (Ren et al.)": ["0.940", "0.940", "0.940", "0.25"],
    "ResNet-50 (Masood et al.)": ["0.959", "0.946", "0.953", "0.20"],
    "DenseNet-41 (Masood et al.)": ["0.963", "0.949", "0.953", "0.20"],
    "The paper's method": ["0.990", "0.958", "0.985", "0.13"],
}
table = pd.DataFrame(reported_rows, ["Accuracy", "mAP", "Sensitivity", "Time (s)"]).T
accuracy_text, sensitivity_text = (
    format_estimate(estimate(published_record.predictions, metric), ".3f")
    for metric in (metrics.accuracy, metrics.compute_sensitivity)
)
table.loc["Our run, as published"] = [accuracy_text, None, sensitivity_text, None]
styled(
    table,
    "The paper's Table 8, with its authors' figures. The last row is ours, with overall "
    f"accuracy and macro-averaged sensitivity: {published_record.source}",
)

# %% [markdown]
# Such a table is a summary of the literature, and not a controlled experiment. The text
# does not say that the rows share a split or a computer, or what the time measures. It
# also does not explain how mAP was computed for a method that predicts no bounding boxes.

# %% [markdown] tags=["optional"]
# ### Ablation: other inputs, thresholds and training schedules
#
# Our low scores could result from a wrong interpretation of the paper, so we recorded the
# alternatives. Each row changes one thing relative to the first. Figshare is scored on
# unseen patients, and `kaggle253` on an image-level split. The last three variants were
# run only on `kaggle253`.


# %% tags=["hide-input", "optional"]
def select_variant(record, name):
    return record.predictions.assign(predicted=record.predictions[f"predicted_{name}"])


def predict_majority_class(record):
    return record.predictions.assign(predicted=record.predictions["label"].mode()[0])


def compare_variants(load_record, changes_by_name):
    record = load_record()
    variants = {
        "Network on the counts": record.predictions,
        "Majority class": predict_majority_class(record),
        "Logistic regression": select_variant(record, "logistic"),
    }
    for name, changes in changes_by_name.items():
        variants[name] = load_record(**changes).predictions
    return build_ablation_table(variants)


shared_changes = {
    "Network on the scaled vector": {"feed": "scaled"},
    "Network on the wireframe": {"feed": "wireframe"},
    "No early stopping": {"patience": 65},
    "θ fixed at 32": {"threshold": 32},
}
kaggle_changes = shared_changes | {
    "One orientation": {"orientations": 1},
    "Twelve orientations": {"orientations": 12},
    "Eight convolutions": {"convolutions": 8},
}
tables = {
    patient_record.source: compare_variants(load_figshare_record, shared_changes),
    load_kaggle_record().source: compare_variants(load_kaggle_record, kaggle_changes),
}
styled(pd.concat(tables, axis=1), "The variants that we evaluated")

# %% tags=["remove-input", "optional"]
scaled_record = load_figshare_record(feed="scaled")
parameter_count = scaled_record.info.folds[0].details["parameters"]
difference = bootstrap_paired_difference(
    scaled_record.predictions,
    select_variant(scaled_record, "logistic"),
    metrics.accuracy,
)
say(
    f"On the same scaled vectors of Figshare, the network has {parameter_count:,} "
    "parameters, and its accuracy differs from that of logistic regression by "
    f"**{format_percentage_points(difference)}** percentage points."
)

# %% [markdown] tags=["optional"]
# On Figshare, the network ties with logistic regression when it receives the raw counts,
# and is worse with the scaled counts. It is a few points better if it trains for all 65
# epochs. On `kaggle253`, no variant that uses the vector is far above the majority class.
# A threshold of 32, which yields a visible wireframe, does not help.

# %% [markdown] tags=["slide"]
# ### The best variant omits the pattern vector
#
# - The network on the counts is no better than logistic regression.
#
# Notes: Read the paired differences and their confidence intervals. At the selected
# thresholds the wireframe is almost the original scan, so the best variant is nearly an
# ordinary CNN.

# %% [markdown]
# ### What does the network add?
#
# Two comparisons show where the method loses accuracy. Logistic regression keeps the
# features and replaces the classifier. The `wireframe` variant keeps the classifier and
# omits the pattern counts.

# %% tags=["hide-input", "slide-output"]
variants = {
    "Network on the counts": patient_record.predictions,
    "Logistic regression": select_variant(patient_record, "logistic"),
    "Network on the wireframe": load_figshare_record(feed="wireframe").predictions,
}
styled(build_ablation_table(variants), patient_record.source)

# %% [markdown]
# On the pattern vector, the network is about as accurate as logistic regression. The
# network does better on the wireframe, as it also does on `kaggle253` in the optional
# ablation above. Because the selected thresholds are mostly low, that wireframe is close
# to the original scan, including its intensities. Our reimplementation therefore improves
# when we omit the pattern counts, which are the paper's novel step.

# %% [markdown] tags=["slide"]
# ### Volumes from two sources need a common grid
#
# - Datasets can store their axes in different orders.
# - We resample each volume according to its affine.
#
# Notes: Each orientation code gives the directions of the three array axes. Ask what a
# network could learn if the healthy scans alone had another orientation.

# %% [markdown]
# ## Volumes
#
# The same code accepts volumes. Ours have three labels: *HGG* and *LGG*, for high-grade
# and low-grade glioma, and *healthy*. BraTS requires users to register, so the library
# cannot download it. [The data page](../book/data.md#ixi-and-volumes) shows how to import
# BraTS and IXI, and how to combine them as `volumes`. Without that dataset, this
# section's live results use synthetic volumes.
#
# Because the volumes come from two sources, we first compare their geometry. As in
# [Preprocessing MRI](preprocessing), a code such as RAS gives the anatomical direction of
# each array axis, according to the file's affine.

# %%
import nibabel

from brainmri_lib.data import is_fetched

uses_real_volumes = data == "real" and is_fetched("volumes")
volumes = load_cohort("volumes" if uses_real_volumes else "practice_volumes")
nifti_images = [nibabel.load(path) for path in volumes.get_paths()]
geometry = volumes.table.assign(
    orientation=["".join(nibabel.aff2axcodes(image.affine)) for image in nifti_images],
    shape=[" × ".join(map(str, image.shape)) for image in nifti_images],
)

# %% tags=["hide-input", "slide-output"]
if not uses_real_volumes:
    say("**This section's figures and live runs use synthetic volumes.**")
counts = geometry.groupby(["label", "orientation"]).agg(
    patients=("id", "size"), shape=("shape", lambda shapes: shapes.mode()[0])
)
counts = counts.reset_index(1).rename_axis(None)
styled(
    counts, f"The files of {volumes.title}: their axis order and most frequent shape"
)

# %% [markdown]
# In the recorded dataset, BraTS is stored as LPS and IXI as PSR. A network that received
# the raw arrays could identify the source from the orientation of the head. We therefore
# resample every volume to one grid: a cube of 192 mm around the brain, in RAS
# orientation. The next cell stores a healthy volume as PSR, and then resamples it.

# %%
from nibabel.orientations import axcodes2ornt, ornt_transform

from brainmri_lib.data import read_volume
from brainmri_lib.imaging import rescale_to_uint8

volume = read_volume(volumes[volumes.labels == "healthy"].get_paths()[0])
ras_to_psr = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt("PSR"))
psr_volume = volume.as_reoriented(ras_to_psr)  # the axis order of IXI's files
stored_voxels = rescale_to_uint8(psr_volume.get_fdata())
resampled_voxels = rescale_to_uint8(rani.resample_to_cube([psr_volume], 2)[0])

# %% tags=["hide-input"]
from brainmri_lib.plots import build_orthogonal_panels, show_in_3d

wireframe_voxels = convert_to_wireframe(resampled_voxels, 64)
panels = [
    *build_orthogonal_panels(stored_voxels, "as stored"),
    *build_orthogonal_panels(resampled_voxels, "resampled"),
    *build_orthogonal_panels(wireframe_voxels, "wireframe, θ = 64"),
]
source = "IXI (CC BY-SA 3.0)" if uses_real_volumes else volumes.title
show(
    plot_image_grid(panels, f"A healthy volume of {source}", column_count=3),
    "Three planes of one volume. The first row misinterprets a PSR array as RAS, the "
    "second follows the affine, and the third is the wireframe.",
)

# %% tags=["hide-input"]
from brainmri_lib.imaging import view_as_slices
from brainmri_lib.plots import show_slider

slice_stacks = [
    view_as_slices(voxels, "axial")[16:82:2]
    for voxels in (resampled_voxels, wireframe_voxels)
]
frames = list(np.concatenate(slice_stacks, axis=2))
show_slider(
    frames,
    [f"{4 * index} mm above the first slice" for index in range(len(frames))],
    f"A healthy volume of {source}",
    "Drag the slider up through the volume (left) and its wireframe (right).",
)

# %% [markdown]
# The wireframe of a solid object is its surface. We show it for a synthetic glioma, since
# BraTS may not be shown. The colours mark the voxels inside the ground-truth mask, which
# the method itself does not receive.

# %%
from brainmri_lib.data import Patient

sequences, _ = Patient("glioma IV", seed=3).simulate_volumes(voxel_spacing=2)
is_edge = convert_to_wireframe(rescale_to_uint8(sequences["t1ce"]), threshold=96) > 0
tumour_mask = sequences["seg"] > 0

# %% tags=["hide-input"]
show_in_3d(
    is_edge & tumour_mask,
    is_edge & ~tumour_mask,
    ("in the tumour", "elsewhere"),
    "The wireframe of a synthetic T1-CE volume at θ = 96, subsampled for display. Drag "
    "to rotate it.",
)

# %% [markdown] tags=["optional"]
# ### Implementation: resampling to a cube
#
# The cube is centred on the foreground of the patient's first MRI sequence. Every
# sequence is interpolated linearly onto that grid, so the sequences remain aligned.

# %% tags=["optional"]
show_source(rani.resample_to_cube)

# %% [markdown]
# ### Tables 11 and 12: glioma grade and three classes
#
# The paper's Table 11 classifies HGG against LGG from four MRI sequences: T1, T1-CE, T2
# and FLAIR. This is our `grading` task. Each sequence has its own wireframe and pattern
# vector, and forms one input channel of the network.
#
# Table 12 adds healthy subjects, whom BraTS does not contain. Ours come from IXI and have
# only T1, so our three-class task uses T1 alone. We train one live fold of each task, and
# load the recorded runs.

# %%
t1_volumes = replace(volumes, table=volumes.table.drop(columns=["t1ce", "t2", "flair"]))
run = Run(rani.CLASSIFICATION, t1_volumes, "patient", profile, seed=seed)
_, live_three_class_record = run.fit_fold(1)
run = Run(rani.CLASSIFICATION, volumes, "patient", profile, task="grading", seed=seed)
_, live_grading_record = run.fit_fold(1)
three_class_record = recorded("rani", "volumes", profile="course")
grading_record = recorded("rani", "volumes", task="grading", profile="course")

# %% tags=["hide-input"]
table = {}
for title, task, live_task_record in [
    ("HGG against LGG", "grading", live_grading_record),
    ("Three classes", None, live_three_class_record),
]:
    load_record = partial(recorded, "rani", "volumes", task=task, profile="course")
    record, paper_record = load_record(), load_record(profile="paper")
    variants = {
        "Network on the counts": record.predictions,
        "Network on the scaled vector": load_record(feed="scaled").predictions,
        "Network on the wireframe": load_record(feed="wireframe").predictions,
        "Network on the counts, at the paper profile": paper_record.predictions,
        "Logistic regression": select_variant(record, "logistic"),
        "Majority class": predict_majority_class(record),
        "Live network, on one fold": live_task_record.predictions,
    }
    for name, predictions in variants.items():
        accuracy = format_estimate(estimate(predictions, metrics.accuracy), ".0%")
        table[title, name] = {"Accuracy": accuracy} | {
            f"{label} correct": f"{(group['predicted'] == label).sum()} of {len(group)}"
            for label, group in predictions.groupby("label")
        }
styled(
    pd.DataFrame(table).T,
    "Tables 11 and 12, where the paper claims 96.91% for the grades. Recorded: "
    f"{three_class_record.source}. Live: {live_three_class_record.source}",
)

# %% [markdown]
# For grading, no recorded variant exceeds the majority class, and hardly any LGG patient
# is identified. With three classes, the correct predictions come from separating healthy
# volunteers from patients, and logistic regression does that at least as well as any
# network. These networks learned from about twenty gliomas, so the result says little
# about a claim that rests on a far larger dataset.

# %% [markdown] tags=["optional"]
# ### Digression: a confidence interval for seven patients
#
# With seven LGG patients, one prediction changes the sensitivity by 14 percentage points.
# If a method identifies none or all of them, every bootstrap resample gives the same
# value, and the confidence interval has zero width. The *exact binomial interval* remains
# valid. It contains every sensitivity under which the observed count would be plausible.

# %% tags=["optional"]
from scipy.stats import binomtest

lgg_count = int((grading_record.predictions["label"] == "LGG").sum())
confidence_intervals = {
    correct_count: binomtest(correct_count, lgg_count).proportion_ci()
    for correct_count in (0, lgg_count // 2, lgg_count)
}

# %% tags=["remove-input", "optional"]
phrases = [
    f"{interval.low:.0%} to {interval.high:.0%} for {correct_count} of {lgg_count}"
    for correct_count, interval in confidence_intervals.items()
]
say(
    f"The 95% confidence interval of the sensitivity is {phrases[0]} correct, "
    f"{phrases[1]}, and {phrases[2]}."
)

# %% [markdown] tags=["slide"]
# ### The site almost determines the label
#
# - A classifier can score well without opening a scan.
# - A patient-level split does not remove this confounder.
#
# Notes: Ask the class to predict the label from the column heading. Scanners leave traces
# in the pixels, so a network can learn the same rule. Only different data can fix this.

# %% [markdown]
# ### The site is a confounder
#
# A confounder is a variable that is associated with both the image and the label. Here
# the candidate is the *site*, the collection from which a scan came, which is part of
# each BraTS file name. To test it, we build a classifier that never opens a scan. For
# each test patient, it predicts the majority class among the training patients of the
# same site.

# %%
predictions = three_class_record.predictions
sites = predictions["id"].str.extract(r"_([^_]+)_")[0].fillna("IXI")
predictions = predictions.assign(site=sites)


def predict_from_site(table):
    def predict_label(row):
        train = table[table["fold"] != row["fold"]]
        same_site = train[train["site"] == row["site"]]
        return (same_site if len(same_site) else train)["label"].mode()[0]

    return table.assign(predicted=table.apply(predict_label, axis=1))


# %% tags=["hide-input", "slide-output"]
counts = pd.crosstab(predictions["label"], predictions["site"])
styled(counts.rename_axis(index=None, columns=None), "The recorded volumes, by site")

# %% tags=["remove-input"]
grading_predictions = grading_record.predictions.merge(predictions[["id", "site"]])
three_class_accuracy = estimate(predict_from_site(predictions), metrics.accuracy)
grading_accuracy = estimate(predict_from_site(grading_predictions), metrics.accuracy)
say(
    f"On the recorded folds, the site alone scores **{three_class_accuracy:.0%}** on the "
    f"three classes, and **{grading_accuracy:.0%}** on the grades. Only "
    f"{(counts.gt(0).sum() > 1).sum()} of the {counts.shape[1]} sites has more than one "
    "class."
)

# %% [markdown]
# Compare these accuracies with those of the networks. A network is not given the site,
# but scanners and preprocessing software leave traces in the pixels from which it may
# infer the site. A patient-level split cannot remove such a shortcut, because the test
# patients have it too. The remedies are a dataset in which every site supplies every
# class, or a test on a new site.

# %% [markdown] tags=["optional"]
# ### Experiment: does the pattern vector reveal the source?
#
# To find out whether the vector carries traces of the source, we remove the tumour. We
# keep one hemisphere of each patient, provided that it contains under 1% of the tumour,
# and a random hemisphere of each volunteer.


# %% tags=["optional"]
def compute_hemisphere_vector(row):
    """Return the vector of a hemisphere with under 1% of the tumour, or None."""
    paths = [volumes.root / name for name in (row.image, row.mask) if name]
    voxels, *masks = rani.resample_to_cube([read_volume(path) for path in paths], 3)
    if row.label != "healthy" and not masks:
        return None
    mask = masks[0] > 0.5 if masks else np.zeros(voxels.shape, bool)
    left_fraction = mask[:32].sum() / mask.sum() if mask.any() else rng.integers(2)
    if min(left_fraction, 1 - left_fraction) >= 0.01:
        return None
    # The right hemisphere is flipped, so that it has the orientation of the left.
    hemisphere = voxels[:32] if left_fraction < 0.5 else voxels[:31:-1]
    wireframe = convert_to_wireframe(rescale_to_uint8(hemisphere), 32)
    return rani.compute_pattern_vector(wireframe)


# %% [markdown] tags=["optional"]
# We then cross-validate logistic regression on these hemispheres. If the vector described
# only the tumour, it could not separate patients from volunteers.

# %% tags=["optional"]
from sklearn.model_selection import cross_val_predict

table = volumes.table.groupby("label").head(30)
vectors = list(map(compute_hemisphere_vector, table.itertuples()))
table = table.assign(vector=vectors).dropna()
table["label"] = np.where(table["label"] == "healthy", "healthy", "tumour")
model = rani.build_logistic_regression()
table["predicted"] = cross_val_predict(model, np.stack(table["vector"]), table["label"])
balanced_accuracy = estimate(table, metrics.compute_sensitivity)

# %% tags=["remove-input", "optional"]
if not uses_real_volumes:
    conclusion = (
        "All synthetic volumes come from one generator, so they have no such "
        "confounder. Build the page with `volumes` to see the real result."
    )
elif balanced_accuracy.low > 0.5:
    conclusion = (
        "A tumour does compress the other hemisphere, and patients may be older. But "
        "the likeliest cause is that the two groups were scanned and preprocessed "
        "differently."
    )
else:
    conclusion = "That is no clear evidence that the source is a confounder."
say(
    f"In {volumes.title}, {(table['label'] == 'tumour').sum()} patients have a hemisphere "
    f"with under 1% of their tumour. Against {(table['label'] == 'healthy').sum()} "
    f"healthy hemispheres, the balanced accuracy is **{balanced_accuracy:.0%}**, where "
    f"chance is 50%. {conclusion}"
)

# %% [markdown] tags=["slide"]
# ### We cannot reproduce the claim, even with the paper's split
#
# - Data leakage explains little of the difference.
# - Our wireframe is an interpretation of incomplete text.
#
# Notes: Compare the claim with the as-published rows first, and then with unseen
# patients. Stress that a failed reproduction does not show that the claim is false.

# %% [markdown]
# ## Claimed, as published, and on unseen patients
#
# We can now compare the three numbers: the paper's claim, our result with the paper's
# slice-level split, and our result with a patient-level split. The distance between the
# first two measures how well we reproduced the paper. The distance between the last two
# estimates the effect of data leakage.

# %% tags=["hide-input", "slide-output"]
wireframe_record = load_figshare_record(feed="wireframe")
published_predictions, patient_predictions = (
    record.predictions for record in main_records.values()
)
one_vs_rest_accuracy = estimate(
    published_predictions, metrics.compute_one_vs_rest_accuracy
)
published_accuracy, patient_accuracy, wireframe_accuracy = (
    estimate(record.predictions, metrics.accuracy)
    for record in (*main_records.values(), wireframe_record)
)
accuracies = {
    "As published, the paper's metric": one_vs_rest_accuracy,
    "As published": published_accuracy,
    "Unseen patients": patient_accuracy,
    "Unseen patients, wireframe input (course)": wireframe_accuracy,
}
title = f"{patient_record.data}, {main_records['As published'].info.profile}"
show(
    plot_estimates_against_claim(
        accuracies, rani.CLAIMS["figshare"]["accuracy"], title
    ),
    "Tumour type. The last three rows are overall accuracy.",
)
leakage_gain = bootstrap_paired_difference(
    published_predictions, patient_predictions, metrics.accuracy
)
say(
    "On Figshare the paper claims **99.04%**. With its split we reach "
    f"**{published_accuracy:.1%}**, or {one_vs_rest_accuracy:.1%} by the metric that it "
    f"seems to use, and on unseen patients **{patient_accuracy:.1%}**. The slice-level "
    "split, which also trains on 90% of the slices instead of 80%, adds "
    f"{format_percentage_points(leakage_gain)} percentage points."
)
kaggle_accuracy, image_level_accuracy = (
    estimate(record.predictions, metrics.accuracy) for record in kaggle_records.values()
)
predictions = kaggle_records["As published"].predictions
is_correct = predictions["label"] == predictions["predicted"]
fold_accuracies = is_correct.groupby(predictions["fold"]).mean()
say(
    f"On `kaggle253` it claims **99.17%**. We reach **{kaggle_accuracy:.1%}** as "
    f"published and **{image_level_accuracy:.1%}** on an image-level split. A tenth of "
    "that dataset is about 25 images, and our ten splits range from "
    f"{fold_accuracies.min():.0%} to {fold_accuracies.max():.0%}."
)

# %% [markdown]
# This is the only paper in the book whose claim we cannot approach even with its own data
# and its own split. Data leakage explains little of the difference. To benefit from a
# slice-level split, a method must be able to recognise a patient, and the pattern vector
# may retain too little information even for that.
#
# ### Is the gap our mistake?
#
# Before we doubt a claim, we should suspect our own implementation. The paper's text allows
# several other interpretations, and a setting selects each of them.
#
# | The text | Another interpretation | Setting |
# |---|---|---|
# | It gives the window a stride of 3, but also mentions a stride of 1 | Count every overlapping window | `stride=1` |
# | CLAP tests for convex polyhedra around a pixel | Compare only the smallest one, which consists of the direct neighbours | `direct_neighbours=true` |
# | The network's input is "column stacked" | Keep the counts as a 256 × 1 × 1 array | `feed=column` |
# | It rotates the training and test sets separately, but also lets Keras split the samples | Split after rotating, which is data leakage | `rotate_before_split=true` |
# | Training stops if the metrics are "constant" | They never are, so train for all 65 epochs | `patience=65` |
#
# Choosing among these by their test accuracy would bias our result, so the table has only
# training and validation accuracies, over all orientations. The first four were run on one fold of the
# published protocol. The last was run with a patient-level split, like the two other inputs
# from above. One row combines the last two with the paper's largest number of orientations, 30.
# The first row and the patient-level runs were trained in bfloat16, and the others in float32,
# which [may be worth a few points](../book/speed.md#does-bfloat16-cost-accuracy).

# %% tags=["hide-input"]
load_published_record = partial(load_figshare_record, "published")
leaky_record = load_published_record(
    rotate_before_split=True, orientations=30, patience=65
)
tables = {
    "As published": {
        "Our main interpretation": published_record.select_fold(1),
        "A stride of 1": load_published_record(stride=1),
        "Direct neighbours": load_published_record(direct_neighbours=True),
        "Counts as a column": load_published_record(feed="column"),
        "Rotated before the split": load_published_record(rotate_before_split=True),
        "The same, with 30 orientations and 65 epochs": leaky_record,
    },
    "Unseen patients": {
        "Our main interpretation": patient_record,
        "No early stopping": load_figshare_record(patience=65),
        "Scaled counts": load_figshare_record(feed="scaled"),
        "The wireframe as input": wireframe_record,
    },
}
validation_count = published_record.info.folds[0].images["validation"]
styled(
    pd.concat({name: build_validation_table(rows) for name, rows in tables.items()}),
    f"Other interpretations on {published_record.data}, after the last epoch. The published "
    f"fold has {validation_count} validation slices. Parentheses give the range over folds",
)

# %% tags=["remove-input"]
rotated_predictions = [select_variant(leaky_record, f"turn_{n}") for n in range(1, 30)]
accuracy = estimate(
    pd.concat([leaky_record.predictions, *rotated_predictions]), metrics.accuracy
)
say(
    f"With 30 orientations ({leaky_record.source}), the leaky validation accuracy is "
    f"**{leaky_record.history['validation_accuracy'].iloc[-1]:.1%}**. The same network "
    f"scores **{accuracy:.1%}** on the 30 orientations of its test slices, none of which "
    "it has seen in any rotation."
)

# %% [markdown]
# No interpretation comes near the claim. The first five rows lie within a few points of each
# other, which one validation set of this size cannot resolve, so we keep our main
# interpretation. With three orientations, even data leakage does not help. With 30, a validation
# sample has near copies in the training set, rotated by only 12°, and leakage inflates its score.
# The wireframe input is better without leakage, but it contradicts the paper's statement that
# the network receives the counts.
#
# We have thus found no mistake, but cannot exclude one, since our copy lacks the algorithm
# listings. The leaky run's training accuracy was still rising at its last epoch, and the `paper` profile's wider
# network could memorise more. That is one way in which a far higher figure could arise, although
# the paper says that it rotates each set separately. Without leakage, a linear model comes within
# a few points of our network, which suggests that our features are the limit. The authors'
# features may contain more information.

# %% [markdown] tags=["slide"]
# ### The errors are between glioma and meningioma
#
# - We expected shape to separate these two classes.
#
# Notes: Find the largest cells off the diagonal in the recorded runs. Ask why a pituitary
# slice could be recognised without its tumour.

# %% [markdown]
# ## Error analysis
#
# The confusion matrices show which classes the method confuses.

# %% tags=["hide-input", "slide-output"]
show(
    plot_confusion_matrices([live_record, published_record, patient_record]),
    "Confusion matrices of the live and the recorded runs.",
)

# %% [markdown]
# In the recorded runs, most pituitary tumours are classified correctly, while gliomas and
# meningiomas are often confused. Those are the two classes that we expected shape to
# separate. Our hypothesis is that the vector recognises the level of the slice, because a
# slice through the pituitary gland also shows the face and the base of the skull.
# Exercise 6 measures how much the tumour itself contributes.
#
# A classifier of shape should also be *invariant* to rotation, which means that rotating
# the input should not change the prediction.

# %% tags=["remove-input"]
predictions = patient_record.predictions
rotated_predictions = [select_variant(patient_record, f"turn_{n}") for n in (1, 2)]
accuracy = estimate(pd.concat([predictions, *rotated_predictions]), metrics.accuracy)
is_inconsistent = predictions.filter(regex="^predicted(_turn|$)").nunique(axis=1) > 1
table = predictions.assign(is_inconsistent=is_inconsistent)
fraction = estimate(table, metrics.make_mean_metric("is_inconsistent"))
say(
    "The paper also tests on the rotated samples. Over all three orientations, the recorded "
    f"run on unseen patients scores {accuracy:.1%}. The method is not invariant: "
    f"a rotation changes the prediction for {fraction:.0%} of the slices."
)

# %% [markdown]
# Finally, we inspect the most confident errors beside the binary images from which their
# patterns were counted. Try to locate each tumour from the lower row alone.

# %% tags=["hide-input"]
is_recorded_cohort = cohort.compute_fingerprint() == patient_record.info.fingerprint
record = patient_record if is_recorded_cohort else live_record
errors = record.predictions.query("label != predicted")
errors = errors.assign(confidence=errors.filter(like="score_").max(axis=1))
errors = (
    errors.sort_values("confidence").drop_duplicates("patient", keep="last").tail(4)
)
subset, size = cohort.select_ids(errors["id"]), record.info.settings["size"]
fold_thresholds = {fold.fold: fold.details["threshold"] for fold in record.info.folds}
titles = errors["label"] + ",\npredicted " + errors["predicted"]
panels = list(map(Panel, subset.images(256), titles, subset.load_masks(256)))
for image, fold in zip(subset.images(size), errors["fold"], strict=True):
    threshold = fold_thresholds[fold]
    panels.append(Panel(convert_to_wireframe(image, threshold) > 0, f"θ = {threshold}"))
if panels:
    show(
        plot_image_grid(panels, record.source),
        "The most confident errors of different patients (top), and the non-zero pixels "
        "of their wireframes (bottom).",
    )

# %% [markdown]
# ## Where we departed from the paper
#
# | The paper says | We do | Why |
# |---|---|---|
# | An adaptive median filter, in a listing that our copy lacks | The standard two-stage rule, with windows from 3 to 7 | The prose is consistent with that rule |
# | Contrast stretching between the histogram's limits | Use the minimum and maximum intensity | It says that a full-range image needs no stretching |
# | CLAP clears a pixel where the intensity does not change, by a test for "convex polyhedrons" | Set it to 0 where the window's range is at most $\theta$, selected on the validation set | Our copy does not define the test |
# | Nothing on the image size or voxel spacing | 256 px, and a cube of 2 mm voxels | This book stores its data at these sizes |
# | A stride of 3, and in one sentence a stride of 1 | A stride of 3, and 1 as a variant | The section's title and its description of the window both give 3 |
# | Directions such as "up left" for a slice's neighbours | Number them, like the corners | One naming scheme serves 2D and 3D |
# | The 256 counts are the input of a 3D network | Reshape them to 8 × 8 × 4. Scaled counts and the wireframe are variants | A 3D convolution needs three axes |
# | Five convolutions in the text, and eight in Table 3 | Five, and eight as a variant | AlexNet has eight layers in total, which may explain the table |
# | No sizes for the kernels or layers | AlexNet's numbers of filters and units, or a quarter of them at `course`. Kernels of size 3, except for a first kernel of 7 with a stride of 4 on a wireframe | AlexNet's kernel of 11 is larger than the reshaped vector |
# | No optimiser or loss | Adam and the cross-entropy | They are usual with Keras and that learning rate |
# | Mini-batches of 128, and four steps per epoch | An epoch covers all the data. A small dataset uses smaller mini-batches, to reach four steps | Four steps would cover only 512 images per epoch |
# | Stop when the accuracy and loss are "constant" for four epochs | Stop after four epochs without a lower validation loss, and keep the last weights. A variant never stops early | This is the usual meaning of early stopping |
# | The learning rate depends on the validation loss "for every 5 to 10 epochs" | A constant learning rate | It gives no rule, and stops after four such epochs |
# | 3 to 30 orientations of each "3D model", at "depths" 4 and 7 | Rotate the wireframe, also of slices. 3 orientations at `course`, with 1 and 12 as variants. No depths | It neither says which number gave its result nor defines a depth |
# | Test images are rotated too | The main result scores the unrotated images | The error analysis scores all three orientations |
# | One 90:10 split, whose tenth is both the validation and the test set | Ten such splits, each with a separate validation set | A test set must not decide when training stops |
# | Specificity is $TN / (TN + TP)$ | $TN / (TN + FP)$ | The formula is misprinted |
# | BraTS 2019, and healthy subjects from an unnamed source | 28 patients of BraTS 2018, and 20 volunteers of IXI | These were available to us |
#
# The range of thresholds and the minimum of four steps were selected in about a dozen
# short trials on the validation patients of fold 1, who are test patients in other folds.
# No hyperparameter was selected by a test score. The recorded `volumes` were already
# skull-stripped when we obtained them, so your own import will give different figures.
#
# The `paper` profile [has records only for the volumes](../book/paper_scale.md). On Figshare, an epoch
# takes about 9 minutes on one thread of a 2 GHz Xeon, extrapolated from timed steps. These commands repeat the recorded runs on unseen
# patients:
#
# ```bash
# brainmri run rani --data figshare --profile course --out runs/rani
# brainmri run rani --data volumes --profile course --task grading --out runs/grades
# ```

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Handcrafted features limit what any classifier can learn.
# - Compare a network with a linear model on the same features.
# - Tune every baseline equally, and examine the ground truth.
# - Check whether the source of a scan predicts its label.
# - A failed reproduction does not refute a claim.
#
# Notes: Ask each student for one check that they would request as a reviewer of this
# paper. Then continue with the quiz.

# %% [markdown]
# ## Summary
#
# - The method denoises a scan, keeps the pixels at which the intensity changes, and
#   counts 256 binary patterns. The counts discard position and intensity, and mostly
#   describe tissue outside the tumour.
# - A convolution assumes spatial structure, which a reshaped histogram lacks. In our
#   reimplementation, logistic regression on the same features is about as accurate as the
#   3D AlexNet.
# - A comparison of edge detectors depends on their tuning, the definition of the ground
#   truth and the metric. Accuracy is misleading when edge pixels are rare.
# - When each class comes from a different site, the site is a confounder, and a
#   patient-level split does not remove it.
# - Our results are far below the claims under both splits. Because we had to interpret
#   the central step, this does not show that the claims are false.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Which change to a wireframe is certain to leave its pattern vector unchanged?
#
# - [ ] Rotating the image by 45°.
# - [x] Exchanging two of its non-overlapping windows.
# - [ ] Shifting the image by one pixel.
# - [ ] Erasing the tumour.
#
# The vector is a histogram of the windows, so it does not depend on their order. A
# rotation or a shift of one pixel changes which pixels share a window, and therefore
# changes the patterns.

# %% [markdown] tags=["quiz"]
# Logistic regression matches a deep network on the same features, and both are
# inaccurate. What should you suspect first?
#
# - [ ] The network needs more dropout.
# - [ ] The test set has leaked into the training set.
# - [x] The features lack the necessary information.
#
# Two very different classifiers reach the same limit, so the input that they share is the
# likely cause. Data leakage would raise the scores, and more dropout would not help a
# network that underfits.

# %% [markdown] tags=["quiz"]
# An edge detector has an accuracy of 97% on images in which 3% of the pixels are edges.
# What follows?
#
# - [x] It may have found no edges at all.
# - [ ] It has found about 97% of the edges.
# - [ ] About 97% of its predicted edges are correct.
#
# Predicting background everywhere gives exactly this accuracy. The other two options
# describe sensitivity and precision, which must be reported separately.

# %% [markdown] tags=["quiz"]
# A three-class classifier has an overall accuracy of 70%. What is its mean one-vs-rest
# accuracy?
#
# - [ ] 70%, because the two metrics are equal.
# - [ ] 90%, because each error affects one class.
# - [x] 80%, because each error affects two classes.
# - [ ] It depends on the proportions of the classes.
#
# Each error is a false negative for one class, a false positive for another and a true
# negative for the third. The mean error rate is therefore two thirds of 30%, whatever the
# class proportions.

# %% [markdown] tags=["quiz"]
# All healthy volumes come from one hospital, and all tumours from another. What would
# show that a classifier detects tumours?
#
# - [ ] A high accuracy with a patient-level split.
# - [x] A high accuracy on both classes from a third hospital.
# - [ ] A narrow confidence interval around the accuracy.
#
# In the original data the hospital predicts the label perfectly, in the test set as well
# as in the training set. Only data in which the hospital and the label are independent
# can distinguish the two explanations.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: is 99.17% possible?
#
# The paper tests on a tenth of 253 images. Which accuracies near 99% are possible with 25
# or 26 images? What is the smallest test set on which 99.17% is possible, and how might
# the paper have obtained one of that size?

# %% [markdown] tags=["solution"]
# The possible accuracies are 100% without an error, and about 96% with one. The smallest
# fraction that rounds to 99.17% is 119 of 120. Either the test set was larger than a
# tenth of the images, or the figure is a mean of several results. Rotated samples could
# explain it. They would enlarge the test set, although it would still contain only about
# 25 independent images.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: filter one pixel
#
# Write `filter_pixel(image, row, column)` directly from the two tests of the adaptive
# median filter, with `np.median` and windows of 3, 5 and 7 pixels. You may assume that
# the pixel is at least three pixels from the border.


# %% tags=["solution"]
def filter_pixel(image, row, column):
    # BEGIN SOLUTION
    intensity = image[row, column]
    for radius in (1, 2, 3):
        rows = slice(row - radius, row + radius + 1)
        window = image[rows, column - radius : column + radius + 1]
        low, median, high = window.min(), np.median(window), window.max()
        if low < median < high:
            return intensity if low < intensity < high else median
    return median
    # END SOLUTION


# %% tags=["check"]
expected = filtered_images["adaptive median"]
for row, column in rng.integers(3, 253, (300, 2)):
    assert filter_pixel(noisy, row, column) == expected[row, column]

# %% [markdown] tags=["exercise"]
# ### Exercise 3: name a pattern
#
# Write `get_pattern_name(window)` for a 3 × 3 × 3 array in which 0 marks a missing voxel.
# It returns a string such as `"R1,3"`. The pattern with no missing corner is called
# `"P1"`.


# %% tags=["solution"]
def get_pattern_name(window):
    # BEGIN SOLUTION
    corners = (1, 3, 7, 9, 19, 21, 25, 27)
    missing = [str(corner) for corner in corners if not window.ravel()[corner - 1]]
    return "PQRSTUVWX"[len(missing)] + (",".join(missing) or "1")
    # END SOLUTION


# %% tags=["check"]
for window in [np.ones((3, 3, 3)), *rng.integers(0, 2, (50, 3, 3, 3))]:
    expected = pattern_names[rani.compute_pattern_vector(window).argmax()]
    assert get_pattern_name(window) == expected

# %% [markdown] tags=["exercise"]
# ### Exercise 4: what the vector discards
#
# Write `shuffle_windows(wireframe)`, which divides a wireframe of 255 × 255 pixels into 3
# × 3 windows and reassembles them in a random order. Display the result. How does the
# classifier's prediction change, and why?


# %% tags=["solution"]
def shuffle_windows(wireframe):
    # BEGIN SOLUTION
    windows = wireframe.reshape(85, 3, 85, 3).swapaxes(1, 2).reshape(-1, 3, 3)
    shuffled = np.random.default_rng(0).permutation(windows)
    return shuffled.reshape(85, 85, 3, 3).swapaxes(1, 2).reshape(255, 255)
    # END SOLUTION


wireframe = rani.extract_wireframe(preprocessed, 32)[:255, :255]
# BEGIN SOLUTION
panels = [Panel(wireframe, "original"), Panel(shuffle_windows(wireframe), "shuffled")]
show(
    plot_image_grid(panels, cohort.title, column_count=2),
    "These two have the same pattern vector, so any classifier of that vector makes "
    "the same prediction for both.",
)
# END SOLUTION

# %% tags=["check"]
assert (shuffle_windows(wireframe) != wireframe).any()
for image in (wireframe, np.random.default_rng(seed).integers(0, 2, (255, 255))):
    expected = rani.compute_pattern_vector(image)
    assert (rani.compute_pattern_vector(shuffle_windows(image)) == expected).all()

# %% [markdown] tags=["exercise"]
# ### Exercise 5: orientation from an affine
#
# A file's affine has the rows (0, 0, 2, −90), (−2, 0, 0, 120), (0, 2, 0, −70) and (0, 0,
# 0, 1). Without using nibabel, write `get_axis_codes(affine)`, which returns the
# anatomical directions of the three array axes, such as `"RAS"`. What is this file's
# orientation?


# %% tags=["solution"]
def get_axis_codes(affine):
    # BEGIN SOLUTION
    # Each column is one array axis's direction: here posterior, superior, right (PSR).
    axis_codes = ""
    for direction in affine[:3, :3].T:
        world_axis = np.abs(direction).argmax()
        axis_codes += ("RAS" if direction[world_axis] > 0 else "LPI")[world_axis]
    return axis_codes
    # END SOLUTION


# %% tags=["check"]
for _ in range(10):
    directions = rng.permutation(np.eye(3)) * rng.choice([-2, -1, 1, 3], 3)
    affine = nibabel.affines.from_matvec(directions + rng.uniform(-0.1, 0.1, (3, 3)))
    assert get_axis_codes(affine) == "".join(nibabel.aff2axcodes(affine))

# %% [markdown] tags=["exercise"]
# ### Exercise 6: does the classifier need the tumour?
#
# The arrays `full_vectors` and `masked_vectors` hold the pattern vectors of `sample`,
# with the tumour and with the tumour erased. Write `predict_out_of_fold(vectors)`, which
# cross-validates `rani.build_logistic_regression()` with five patient-level folds, and
# returns each row's prediction from the fold in which that row was tested. Use
# `sample.labels` and `sample.patients`. How much accuracy does the tumour add?

# %% tags=["solution"]
from sklearn.model_selection import GroupKFold, cross_val_predict


def predict_out_of_fold(vectors):
    # BEGIN SOLUTION
    model = rani.build_logistic_regression()
    return cross_val_predict(
        model, vectors, sample.labels, groups=sample.patients, cv=GroupKFold(5)
    )
    # END SOLUTION


# BEGIN SOLUTION
full_predictions = sample.table.assign(predicted=predict_out_of_fold(full_vectors))
masked_predictions = sample.table.assign(predicted=predict_out_of_fold(masked_vectors))
difference = bootstrap_paired_difference(
    full_predictions, masked_predictions, metrics.accuracy
)
majority_fraction = sample.table["label"].value_counts(normalize=True).max()
say(
    f"On {len(sample)} slices of {cohort.title}, the model scores "
    f"{estimate(masked_predictions, metrics.accuracy):.0%} without the tumour, and the "
    f"tumour adds {format_percentage_points(difference)} percentage points. Always "
    f"predicting the majority class scores {majority_fraction:.0%}. Anything above that "
    "comes from the rest of the head, or from the size and shape of the masked region. "
    "That region is the ground-truth mask, so it can even raise the score: removing a "
    "tumour without a trace is hard."
)
# END SOLUTION

# %% tags=["check"]
one_hot_vectors = 100 * (sample.labels[:, None] == np.array(sample.classes))
assert (predict_out_of_fold(one_hot_vectors) == sample.labels).all()
random_vectors = np.random.default_rng(seed).integers(0, 100, (len(sample), 256))
assert (predict_out_of_fold(random_vectors) == sample.labels).mean() < 0.7

# %% [markdown] tags=["exercise"]
# ### Exercise 7: add batch normalisation to AlexNet
#
# AlexNet predates batch normalisation, which could help with inputs that range from 0 to
# thousands. Write `add_batch_norm(network)`, which returns an `nn.Sequential` with an
# `nn.BatchNorm3d` after every convolution.
#
# Then write `train_network(network, inputs, targets)`. It takes 40 steps of Adam with a
# learning rate of 0.003, each on 32 random examples, and returns the list of
# cross-entropy losses. Train a narrow AlexNet on `count_volumes` with and without batch
# normalisation. Which has the lower training loss, and what does that say about unseen
# patients?

# %% tags=["solution"]
from torch import nn

count_volumes = torch.tensor(full_vectors).float().reshape(-1, 1, 8, 8, 4)
targets = torch.tensor(np.searchsorted(sample.classes, sample.labels))


def build_narrow_alexnet():
    torch.manual_seed(seed)
    return rani.build_alexnet3d((1, 8, 8, 4), class_count=3, width=1 / 16)


def add_batch_norm(network):
    # BEGIN SOLUTION
    modified_network = nn.Sequential()
    for layer in network:
        modified_network.append(layer)
        if isinstance(layer, nn.Conv3d):
            modified_network.append(nn.BatchNorm3d(layer.out_channels))
    return modified_network
    # END SOLUTION


def train_network(network, inputs, targets):
    # BEGIN SOLUTION
    optimiser, losses = torch.optim.Adam(network.parameters(), lr=0.003), []
    for _ in range(40):
        indices = torch.randperm(len(inputs))[:32]
        loss = nn.functional.cross_entropy(network(inputs[indices]), targets[indices])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


# BEGIN SOLUTION
plain_loss, normalised_loss = (
    np.mean(train_network(network, count_volumes, targets)[-10:])
    for network in (build_narrow_alexnet(), add_batch_norm(build_narrow_alexnet()))
)
say(
    f"Over the last ten steps, the mean training loss is {plain_loss:.2f} without batch "
    f"normalisation and {normalised_loss:.2f} with it. A lower training loss shows only "
    "that optimisation is easier. The network may be memorising these slices, so "
    "generalisation must be measured on other patients."
)
# END SOLUTION

# %% tags=["check"]
network = add_batch_norm(build_narrow_alexnet())
assert len(network) == len(build_narrow_alexnet()) + 5
for index, layer in enumerate(network):
    if isinstance(layer, nn.Conv3d):
        assert isinstance(network[index + 1], nn.BatchNorm3d)
separable_targets = torch.arange(48) % 3
separable_inputs = torch.randn(48, 1, 8, 8, 4) + separable_targets.view(-1, 1, 1, 1, 1)
assert len(train_network(network, separable_inputs, separable_targets)) == 40
is_correct = network(separable_inputs).argmax(dim=1) == separable_targets
assert is_correct.float().mean() > 0.8

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
