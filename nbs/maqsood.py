# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Maqsood: a 17-layer segmenter, MobileNetV2 and an SVM
#
# Medical imaging datasets rarely have more than a few hundred patients, which is little for
# training a deep network. Many papers therefore adapt a network that was trained on
# photographs, and pass its features to a classical classifier. {cite:t}`maqsood2022` classify
# brain tumours in this way, and segment them with a second network. Their method combines
# several of the field's standard tools, so it is a good first paper to reproduce.
#
# By the end of this chapter you can:
#
# - build MobileNetV2's block from a depthwise separable convolution and a residual connection;
# - fine-tune a pretrained network on MRI, and classify its embeddings with an SVM;
# - test whether a saliency map localises the tumour better than a control does;
# - use an ablation to find out which parts of a method matter;
# - measure how much of a published accuracy is due to data leakage.
#
# **You need** [Evaluation and data leakage](measuring) and [Segmentation with a U-Net](unet).
# **Allow** an hour to read the chapter, and two more for the optional sections and the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare
protocol = "patient"  # "patient", "published" or, with real data, "official"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the live runs and the exercises' inputs

# %% tags=["hide-input"]
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib.evaluation import bootstrap_paired_difference, estimate, metrics
from brainmri_lib.models import count_parameters, trace_shapes
from brainmri_lib.papers import maqsood
from brainmri_lib.plots import (
    Panel,
    build_ablation_table,
    build_metric_table,
    build_segmenter_table,
    build_settings_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_block_diagram,
    plot_confusion_matrices,
    plot_estimates_against_claim,
    plot_image_grid,
    plot_network_diagram,
    plot_recorded_masks,
    plot_roc_curves,
    plot_training_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown]
# ## The clinical question and the claim
#
# A patient has a brain tumour, and a contrast-enhanced T1 (T1-CE) scan. The treatment depends
# on the [type of the tumour](mri) and on its extent. The paper therefore addresses two tasks:
# classifying a slice as glioma, meningioma or pituitary tumour, and segmenting the tumour. The
# diagram shows its five steps.

# %% [markdown] tags=["slide"]
# ### One network segments, and another classifies
#
# - As we read the paper, the classifier sees the whole slice.
#
# Notes: Follow the two branches from the stretched slice. Ask which steps learn from data, because those steps must never see the test patients.

# %% tags=["hide-input", "slide-output"]
nodes = {
    "slice": (0, 0, "T1-CE slice"),
    "stretch": (0, 1, "1. Contrast\nstretching"),
    "segmenter": (1, 0, "2. Segmenter\n(17 layers)"),
    "morphology": (2, 0, "Morphological\npost-processing"),
    "mask": (3, 0, "Segmentation\nmask"),
    "backbone": (1, 1, "3. Fine-tuned\nMobileNetV2"),
    "selection": (2, 1, "4. Feature\nselection"),
    "svm": (3, 1, "5. Multiclass\nSVM"),
    "type": (3, 2, "Tumour type"),
}
edges = [
    *pairwise(["slice", "stretch", "segmenter", "morphology", "mask"]),
    *pairwise(["stretch", "backbone", "selection", "svm", "type"]),
]
show(
    plot_block_diagram(nodes, edges, dashed_edges=[("morphology", "backbone")]),
    "The paper's pipeline. The dashed arrow is an alternative reading, in which the "
    "classifier receives only the segmented region.",
)

# %% [markdown]
# Our copy of the paper lacks its figures, and its text does not say whether the classifier uses the
# mask. We assume that it does not, so the two branches are independent, and we test the alternative
# later. The paper reports these classification results on two datasets. We return to its Dice
# coefficient index when we reproduce its tables.

# %% [markdown] tags=["slide"]
# ### The paper claims high accuracy on two datasets
#
# - It does not say that its split keeps each patient in one fold.
#
# Notes: Ask what else the class needs to know before believing these figures. Collect the answers, and return to them at the end.

# %% tags=["hide-input", "slide-output"]
claims = pd.DataFrame(maqsood.CLAIMS).T
table = claims.rename(columns={"F1": "Dice coefficient index"})
styled(table.map("{:.2%}".format), "The paper's claims, from its Tables 5 and 3")

# %% [markdown]
# ## The data
#
# The Figshare dataset {cite:p}`cheng2017` consists of T1-CE slices, each with a tumour type and
# a ground-truth mask. On first use, `load_cohort` downloads it (880 MB), verifies its checksums
# and converts it to 256 px images. The dataset's author counts 233 patient IDs. We merge the IDs
# that appear to be repeat scans of one person, which leaves 209 patient groups. The synthetic
# dataset has the same structure and needs no download.

# %%
from brainmri_lib import Run, load_cohort

cohort = load_cohort("figshare" if data == "real" else data)

# %% tags=["hide-input"]
samples = cohort[cohort.table.groupby("label").sample(4, random_state=3).index]
panels = list(map(Panel, samples.images(256), samples.labels, samples.load_masks(256)))
show(
    plot_image_grid(panels, cohort.title),
    "Four random slices of each type, with their ground-truth masks.",
)

# %% [markdown]
# Each patient contributes many slices. The paper reports five-fold cross-validation without
# mentioning patients, so we infer that it used a slice-level split, which causes
# [data leakage](measuring). We call that the `published` protocol. The `patient` protocol keeps
# all the slices of a patient in one fold.
#
# An *experiment*, such as `maqsood.CLASSIFICATION`, is a method together with its hyperparameters.
# A `Run` combines an experiment with a cohort, a protocol and a profile, and provides the split of
# each fold. The `quick` profile uses only some of the patients of a large cohort.

# %%
run = Run(maqsood.CLASSIFICATION, cohort, protocol, profile, seed=seed)
split = run.split(fold=1)

# %% tags=["hide-input"]
subset_sizes = {
    name: [len(subset), len(set(subset.patients))]
    for name, subset in vars(split).items()
}
caption = f"Fold 1: {cohort.title}, {protocol}, {profile}"
styled(pd.DataFrame(subset_sizes, index=["slices", "patient groups"]), caption)

# %% [markdown]
# ## Preprocessing: contrast stretching
#
# MRI intensities have no unit, and a small amount of very bright fat can confine the whole brain
# to the dark end of the range. *Contrast stretching* remaps the intensities so that the tissue of
# interest occupies more of that range. The paper's equation 1 is a piecewise linear function,
# which maps each input intensity $i_n$ to an output intensity $j_n$ and interpolates in between:
#
# $$
# \zeta_{cs}(x) = \frac{j_n - j_{n-1}}{i_n - i_{n-1}}\,(x - i_{n-1}) + j_{n-1}
# \qquad \text{for } i_{n-1} \le x \le i_n .
# $$
#
# The paper does not give these intensities. We map a slice's minimum to 0, its 99th percentile
# to 0.9 and its maximum to 1. We do not clip, because an enhancing tumour is often among the
# brightest structures. Equation 2 then takes a logarithm, $\zeta_{ce} = \phi \log(\zeta_{cs} + r)$.
# With $r = 1$ and $\phi = 1 / \log 2$, the result again lies between 0 and 1.

# %%
show_source(maqsood.apply_linear_stretch, maqsood.apply_log_stretch)

# %% [markdown] tags=["slide"]
# ### Contrast stretching spreads out the brain's intensities
#
# - Each slice uses only its own histogram, so there is no data leakage.
#
# Notes: Compare the three histograms. Ask why clipping the brightest pixels would be a poor choice for an enhancing tumour.

# %% tags=["hide-input", "slide-output"]
original = samples.images(256)[0]
stretched = maqsood.apply_linear_stretch(original)
step_images = {
    "original": original / 255,
    "linear stretch": stretched,
    "logarithmic stretch": maqsood.apply_log_stretch(stretched),
}
figure, axes = create_figure(2, 3, height=4.6, title=cohort.title)
for (image_ax, histogram_ax), (name, image) in zip(
    axes.reshape(2, 3).T, step_images.items(), strict=True
):
    image_ax.imshow(image, cmap="gray", vmin=0, vmax=1)
    image_ax.set(title=name, xticks=[], yticks=[])
    histogram_ax.hist(image.ravel(), bins=32, range=(0, 1), log=True)
    histogram_ax.set(xlabel="intensity", ylim=(1, image.size), box_aspect=0.7)
    histogram_ax.yaxis.set_major_formatter("{x:,.0f}")
axes[3].set_ylabel("pixels")
show(figure, "One slice and its histogram after each step of the stretch.")

# %% [markdown]
# Each step moves the bulk of the histogram to the right. A slice is stretched according to its
# own intensities alone, so this preprocessing cannot cause data leakage.
#
# ## The model
#
# ### The 17-layer segmenter
#
# The paper describes its segmenter twice, and the descriptions disagree. The network of its
# Table 2 cannot produce a mask: the feature maps shrink although the stride is 1, and the last
# convolution has an output of 16 × 16 × 1024. We therefore follow the text. Five convolutions and
# two pooling layers form an encoder, one transposed convolution restores the resolution, and a
# last convolution gives each pixel a logit for background and a logit for tumour. MATLAB, which
# the authors used, also counts the input, the five ReLUs, the softmax and the loss as layers,
# which makes 17.

# %% [markdown] tags=["slide"]
# ### The segmenter is an encoder with one upsampling layer
#
# - Unlike a U-Net, it has no skip connections.
#
# Notes: Read the shapes from top to bottom, and point out that the resolution falls only to a quarter. Ask how much of the head one output pixel can depend on.

# %% tags=["hide-input", "slide-output"]
segmenter_layers = maqsood.Segmenter17().layers
descriptions = {
    nn.Conv2d: "3 × 3 convolution, ReLU",
    nn.MaxPool2d: "5 × 5 max pooling, stride 2",
    nn.ConvTranspose2d: "4 × 4 transposed convolution, stride 4",
}
layers = {
    name: descriptions[type(layer)]
    for name, layer in segmenter_layers.named_children()
    if type(layer) in descriptions
}
layers[list(layers)[-1]] = "3 × 3 convolution: two logits per pixel"
show(
    plot_network_diagram(segmenter_layers, (1, 256, 256), layers),
    "The segmenter at the paper's size. Shapes are channels × height × width.",
)

# %% [markdown] tags=["optional"]
# ### The segmenter's code
#
# The weights start from *He initialisation* (`kaiming_normal_`), which scales the random weights
# so that the variance of the activations stays constant from layer to layer. There is no
# activation function between the last two layers, so together they are one linear map.
# `forward` merges them into a single transposed convolution. The logits and the gradients are
# unchanged, and the large feature map between the two layers is never stored.

# %% tags=["optional"]
show_source(maqsood.Segmenter17, maqsood.build_convolution_block)

# %% [markdown]
# ### Transfer learning
#
# The classifier uses *transfer learning*: it starts from a network that was *pretrained* on another
# task, here the classification of ImageNet's photographs. The early layers of such a network detect
# edges and textures, which are also useful in MRI. We keep the *backbone*, which is all the layers
# that compute features, and replace the *head*, the final layer that computes the logits, by a new
# one with three outputs.
#
# There are then two options. We can *freeze* the backbone, which means that its weights stay
# fixed, or we can continue to train it on our slices, which is called *fine-tuning*. The paper
# fine-tunes MobileNetV2 {cite:p}`sandler2018`, a backbone that was designed for mobile phones.

# %% [markdown] tags=["slide"]
# ### Transfer learning reuses a pretrained backbone
#
# - The backbone has learned edges and textures from ImageNet.
# - A new head replaces the ImageNet classifier.
# - A frozen backbone keeps its weights.
# - Fine-tuning continues to train the backbone on our slices.
#
# Notes: Ask why features from photographs should help with MRI at all. Let the class predict how much fine-tuning adds to a frozen backbone, which an ablation will measure.

# %% [markdown] tags=["slide"]
# ### A depthwise separable convolution needs fewer weights
#
# $$
# \underbrace{9 \, C_\text{in} C_\text{out}}_\text{standard} \qquad \text{against} \qquad \underbrace{9 \, C_\text{in}}_\text{depthwise} + \underbrace{C_\text{in} C_\text{out}}_\text{pointwise}
# $$
#
# - The depthwise convolution filters each channel separately.
# - The pointwise convolution mixes the channels.
#
# Notes: Have the class compute both counts for 128 input and 128 output channels. The saving approaches a factor of nine.

# %% [markdown]
# ### MobileNetV2's building block
#
# A standard 3 × 3 convolution filters in space and mixes channels at the same time, and needs
# $9 \, C_\text{in} C_\text{out}$ weights. A *depthwise separable convolution* does the two jobs in
# turn. Its *depthwise* convolution applies one 3 × 3 filter to each channel separately, which
# PyTorch expresses with the argument `groups`. Its *pointwise* convolution, of size 1 × 1, then
# mixes the channels. Together they need only $9 \, C_\text{in} + C_\text{in} C_\text{out}$ weights.

# %%
standard = nn.Conv2d(128, 128, 3, bias=False)
separable = nn.Sequential(
    nn.Conv2d(128, 128, 3, groups=128, bias=False),
    nn.Conv2d(128, 128, 1, bias=False),
)
print(f"{count_parameters(standard):,} against {count_parameters(separable):,} weights")

# %% [markdown]
# The second idea is the *residual connection*, which adds a block's input to its output:
# $y = x + g(x)$. The layers $g$ then have to learn only a correction to $x$. The sum also passes
# the gradient to earlier layers unchanged, which makes deep networks much easier to train. A
# U-Net's skip connection concatenates two tensors, whereas a residual connection adds them, so
# their shapes must be equal.
#
# MobileNetV2's *inverted residual block* combines both ideas. It expands the channels sixfold with
# a pointwise convolution, filters them with a depthwise convolution, and projects them back to a
# few channels. It is called inverted because the block of ResNet, the network that introduced
# residual connections, is narrow in the middle and wide at the ends.

# %% [markdown] tags=["slide"]
# ### The inverted residual block expands, filters and projects
#
# - The residual connection adds the input to the output.
#
# Notes: Follow the channel count around the block. Ask why a block with a stride of 2 cannot have a residual connection.

# %% tags=["hide-input", "slide-output"]
mobilenet = maqsood.TransferNetwork("mobilenetv2_100.ra_in1k", 3, pretrained=False)
block_name = "backbone.blocks.2.1"
names = ["backbone.blocks.2.0", block_name]
names += [f"{block_name}.{name}" for name in ("conv_pw", "conv_dw", "conv_pwl")]
input_shape, output_shape, expanded_shape, filtered_shape, projected_shape = (
    " × ".join(map(str, shape))
    for shape in trace_shapes(mobilenet, (1, 224, 224), names).values()
)
nodes = {
    "input": (0, 0, f"Input x\n{input_shape}"),
    "expand": (0, 1.2, f"1 × 1 expansion\nbatch norm, ReLU6\n{expanded_shape}"),
    "filter": (1, 1.2, f"3 × 3 depthwise\nbatch norm, ReLU6\n{filtered_shape}"),
    "project": (2, 1.2, f"1 × 1 projection\nbatch norm\n{projected_shape}"),
    "sum": (2, 0, f"Sum x + g(x)\n{output_shape}"),
}
show(
    plot_block_diagram(nodes, list(pairwise(nodes)), [("input", "sum")]),
    "One of MobileNetV2's inverted residual blocks. The dashed arrow is the residual "
    "connection.",
)

# %% [markdown]
# The code follows the diagram. ReLU6 is a ReLU whose output is capped at 6. The projection has no
# activation function, because a ReLU would discard information from its few channels. The assertion
# checks that our block has as many parameters as the corresponding one of the real network.

# %% [markdown] tags=["slide"]
# ### The block in PyTorch
#
# Notes: Point at the argument groups, which makes the middle convolution depthwise. Then point at the last line, where the residual connection is a single addition.


# %% tags=["slide-code"]
class InvertedResidual(nn.Module):
    def __init__(self, in_channels, out_channels, stride=1):
        super().__init__()
        width = 6 * in_channels
        expand = nn.Conv2d(in_channels, width, 1, bias=False)
        depthwise = nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False)
        project = nn.Conv2d(width, out_channels, 1, bias=False)
        self.layers = nn.Sequential(
            *(expand, nn.BatchNorm2d(width), nn.ReLU6()),
            *(depthwise, nn.BatchNorm2d(width), nn.ReLU6()),
            *(project, nn.BatchNorm2d(out_channels)),
        )
        self.has_residual = stride == 1 and in_channels == out_channels

    def forward(self, x):
        return x + self.layers(x) if self.has_residual else self.layers(x)


# %%
library_block = mobilenet.backbone.blocks[2][1]
assert count_parameters(InvertedResidual(32, 32)) == count_parameters(library_block)

# %% [markdown]
# ### From a slice to an embedding
#
# MobileNetV2 stacks these blocks in stages. The first block of a stage changes the channel count,
# and may halve the resolution. Our slices have one channel, so we sum the red, green and blue
# filters of the first layer.

# %% [markdown] tags=["slide"]
# ### MobileNetV2 maps a slice to an embedding
#
# - Global average pooling leaves one number per channel.
#
# Notes: Show that the resolution falls as the channel count rises. The head is needed only for fine-tuning, and the SVM uses the row above it.

# %% tags=["hide-input", "slide-output"]
layers = {"backbone.conv_stem": "3 × 3 convolution, stride 2"}
for index, stage in enumerate(mobilenet.backbone.blocks):
    block_type = "inverted residual" if index else "depthwise separable"
    stride = ", stride 2" if stage[0].conv_dw.stride[0] == 2 else ""
    layers[f"backbone.blocks.{index}"] = f"{len(stage)} × {block_type}{stride}"
layers |= {
    "backbone.conv_head": "1 × 1 convolution: feature map A",
    "pool": "Global average pooling: embedding f",
    "head": "Linear head: logits y",
}
show(
    plot_network_diagram(mobilenet, (1, 224, 224), layers),
    "MobileNetV2 with a new head, at the paper's size. The batch normalisation and "
    "ReLU6 after the two single convolutions are not drawn.",
)

# %% [markdown]
# The backbone ends in a feature map $A$ with 1,280 channels. *Global average pooling* averages
# each channel $k$ over its $Z$ positions $(u, v)$, and the head computes a logit for each class $c$:
#
# $$
# f_k = \frac{1}{Z} \sum_{u,v} A_{kuv}, \qquad y_c = b_c + \sum_k w_{ck} f_k .
# $$
#
# The vector $f$ is the slice's *embedding*, or *feature vector*: a learned description of fixed
# length, in which similar images lie close together. The head is needed for fine-tuning.
# Afterwards, as we read the paper, it is discarded, and the remaining steps use the embedding.

# %% [markdown] tags=["optional"]
# ### The transfer network's code
#
# `load_backbone` obtains the architecture and its ImageNet weights from the timm library, and
# `normalise_input` standardises the intensities as they were standardised in pretraining. The
# LSTM is an alternative to average pooling, which we try in an ablation.

# %% tags=["optional"]
show_source(maqsood.TransferNetwork)

# %% [markdown]
# ### Feature selection by entropy
#
# *Feature selection* keeps a subset of the features and discards the others. The paper selects
# by *entropy*, which measures how evenly a feature's values are distributed. A feature that is
# zero for almost every slice has a low entropy, and distinguishes few slices. We divide the range
# of feature $k$ on the training set into 32 equal bins. If $p_{kb}$ is the fraction of the slices
# in bin $b$, the entropy in bits is
#
# $$
# H_k = -\sum_b p_{kb} \log_2 p_{kb} .
# $$
#
# The paper's equations 7 to 9 keep the features whose entropy exceeds a threshold, but specify
# neither how to estimate $p$ nor a usable threshold. The bins are our choice, and so is the
# threshold, which is the mean of all the $H_k$.

# %% [markdown] tags=["slide"]
# ### Entropy-based selection ignores the labels
#
# - It keeps the features whose values are spread evenly.
#
# Notes: Ask what this rule does with pure noise, and with a feature that takes one value per class. It keeps the noise and may discard the perfect feature.

# %% tags=["slide-output"]
show_source(maqsood.EntropySelector.fit)

# %% [markdown]
# Notice that `fit` does not use the labels `y`. Pure noise has a high entropy and is kept. A
# perfect feature, with one value for each of the three types, has at most $\log_2 3 \approx 1.6$
# bits and may be discarded. We shall therefore test whether this step helps.
#
# ### The support vector machine
#
# A *support vector machine* (SVM) separates two classes by the boundary with the widest *margin*,
# which is the distance from the boundary to the nearest training examples. The boundary depends
# only on the examples that lie on the margin or violate it, the *support vectors*. With support
# vectors $f^{(i)}$ and their classes $t_i = \pm 1$, the SVM classifies an embedding $f$ by the sign
# of its *decision value*
#
# $$
# s(f) = b + \sum_i \alpha_i \, t_i \, K\big(f^{(i)}, f\big),
# \qquad 0 \le \alpha_i \le C .
# $$
#
# Training finds the coefficients $\alpha_i$ and the bias $b$. The hyperparameter $C$ is the cost of
# violating the margin, so a larger $C$ fits the training set more closely. The *kernel* $K$ is a
# function that measures the similarity of two vectors, and is unrelated to a convolution's kernel.
# The linear kernel gives a flat boundary. The polynomial kernel and the Gaussian kernel, also
# called the radial basis function (RBF), give curved ones. For two embeddings $f$ and $g$, and a
# scale factor $\gamma$, the three kernels are
#
# $$
# \underbrace{f \cdot g}_\text{linear} \qquad
# \underbrace{(1 + \gamma \, f \cdot g)^2}_\text{quadratic (poly)} \qquad
# \underbrace{e^{-\gamma \lVert f - g \rVert^2}}_\text{Gaussian (rbf)}
# $$
#
# The figure shows their effect on artificial data with two features.

# %% [markdown] tags=["slide"]
# ### An SVM maximises the margin, and its kernel sets the shape
#
# - Only the support vectors determine the boundary.
#
# Notes: The solid line is the boundary, and the dashed lines are the margin. Ask what would change if we deleted a point that is not circled.

# %% tags=["hide-input", "slide-output"]
from sklearn.datasets import make_circles

points, point_labels = make_circles(60, noise=0.1, factor=0.45, random_state=0)
grid = np.stack(np.meshgrid(*[np.linspace(-1.4, 1.4, 80)] * 2))
figure, axes = create_figure(1, 3, height=2.8, title="Artificial data")
for ax, kernel in zip(axes, ("linear", "poly", "rbf"), strict=True):
    example_svm = maqsood.make_svm(kernel, C=10).fit(points, point_labels)
    scores = example_svm.decision_function(grid.reshape(2, -1).T).reshape(80, 80)
    line_styles = ["--", "-", "--"]
    ax.contour(*grid, scores, [-1, 0, 1], colors="0.3", linestyles=line_styles)
    for label, marker in enumerate("o^"):
        ax.scatter(*points[point_labels == label].T, s=14, marker=marker)
    ax.scatter(*example_svm.support_vectors_.T, s=70, fc="none", ec="black", lw=0.6)
    ax.set(title=kernel, xticks=[], yticks=[], aspect="equal")
show(
    figure,
    "SVMs with three kernels: the boundary (solid), the margin (dashed) and the "
    "support vectors (circled).",
)

# %% [markdown]
# No straight line separates these classes, but both non-linear kernels do. Kernels depend on the
# scale of the features, so we standardise each feature to a mean of 0 and a standard deviation of
# 1, and set $\gamma$ to one over the number of features. For three classes we train one SVM for each
# pair of classes and let them vote, which is called *one-versus-one*. The paper names neither a
# kernel nor a cost, so each fold selects among the three kernels, with $C$ = 1 or 10, on its
# validation set.
#
# ## Training the classifier
#
# In the library, a *pipeline* is an object whose `fit` method contains every step that learns from
# data. This pipeline fine-tunes the network with the cross-entropy and the
# [usual training loop](first_network), computes the embeddings, selects the SVM's hyperparameters,
# and fits the SVM. `fit_fold` trains it live on fold 1, and returns it with a record of its test
# predictions. We also load the recorded runs on Figshare under both protocols. `recorded` selects
# the largest profile that has all its folds, and every figure and table names that profile.

# %%
from brainmri_lib.results import align_profiles, recorded

classifier, live_record = run.fit_fold(1)
published_record = recorded("maqsood", "figshare", "published")
patient_record = recorded("maqsood", "figshare", "patient")

# %% [markdown] tags=["optional"]
# ### The classifier's training code and hyperparameters
#
# `fit` receives the training and validation sets, and never the test set. The table gives the
# hyperparameters of each profile. The augmentation is the training loop's default: a horizontal
# flip, and small changes of angle, scale, position and intensity.

# %% tags=["optional"]
show_source(
    maqsood.TumourClassifier.fit,
    maqsood.select_svm_parameters,
    maqsood.make_selection_pipeline,
    maqsood.make_svm,
)

# %% tags=["hide-input", "optional"]
unused_settings = ["momentum", "epsilon", "weight_decay"]
table = build_settings_table(
    maqsood.CLASSIFICATION, profile, [*unused_settings, "backbone", "pretrained"]
)
styled(table, "The classifier's hyperparameters")

# %% [markdown] tags=["slide"]
# ### Data leakage hides overfitting in the learning curves
#
# - Middle: a slice-level split. Right: a patient-level split.
#
# Notes: The training curves of the two recorded runs are alike. Ask why only the validation curves differ.

# %% tags=["hide-input", "slide-output"]
show(
    plot_training_curves([live_record, published_record, patient_record], "accuracy"),
    "Fine-tuning: the live run, then the recorded runs with a line for each fold.",
)

# %% [markdown]
# The recorded training curves look the same under both protocols, but the validation curves do
# not. When the validation slices come from training patients (middle), they follow the training
# curves. When they come from other patients (right), they level off early and vary widely between
# folds.
#
# Everything after fine-tuning is plain scikit-learn, so we can repeat it step by step. First we
# compute the embeddings. The hyperparameters have been selected by now, so the final SVM may
# also learn from the validation set.

# %%
fitted_subsets = (split.train, split.validation)
features = np.vstack(
    [
        classifier.extract_features(classifier.preprocess_images(subset))
        for subset in fitted_subsets
    ]
)
labels = np.concatenate([subset.labels for subset in fitted_subsets])
test_images = classifier.preprocess_images(split.test)
test_features = classifier.extract_features(test_images)
print(features.shape)

# %% [markdown]
# Then we select features, standardise them and fit the SVM. The assertion confirms that these
# lines reproduce the pipeline's predictions.

# %% [markdown] tags=["slide"]
# ### After fine-tuning, the pipeline is plain scikit-learn
#
# - No step is fitted on the test set.
#
# Notes: Point at each call of fit and ask which data it receives. The test embeddings pass only through transform and predict.

# %% tags=["slide-code"]
from sklearn.preprocessing import StandardScaler

selector = maqsood.EntropySelector().fit(features)
scaler = StandardScaler().fit(selector.transform(features))
svm = maqsood.make_svm(classifier.details["kernel"], classifier.details["C"])
svm.fit(scaler.transform(selector.transform(features)), labels)

predicted_labels = svm.predict(scaler.transform(selector.transform(test_features)))
assert (predicted_labels == live_record.predictions["predicted"]).all()

# %% [markdown] tags=["optional"]
# ### Which features were selected?
#
# The left histogram shows the entropies of all the features, with the threshold as a dashed line.
# The other two show the values of the features with the lowest and the highest entropy.

# %% tags=["hide-input", "optional"]
figure, axes = create_figure(1, 3, height=2.6, title=live_record.source)
axes[0].hist(selector.entropies_, bins=30)
axes[0].axvline(selector.entropies_.mean(), color="black", linestyle="--")
axes[0].set(
    xlabel="entropy (bits)", ylabel="features", title="selected: above the mean"
)
extreme_indices = {
    "lowest": selector.entropies_.argmin(),
    "highest": selector.entropies_.argmax(),
}
for ax, (name, index) in zip(axes[1:], extreme_indices.items(), strict=True):
    ax.hist(features[:, index], bins=32, color="grey")
    title = f"{name}: {selector.entropies_[index]:.1f} bits"
    ax.set(xlabel=f"value of feature {index}", ylabel="slices", title=title)
show(figure, "The features' entropies, and the two features at the extremes.")
say(
    f"The live run selected {selector.get_support().sum()} of {features.shape[1]:,} "
    f"features, and the `{svm.kernel}` kernel with C = {svm.C}."
)

# %% [markdown]
# ## Segmentation
#
# ### The loss and class imbalance
#
# The paper trains its segmenter with the cross-entropy, averaged over the $W$ pixels (its
# equation 4). Here $q_i$ is the probability that the network assigns to the true class of pixel $i$:
#
# $$
# L_\text{CE} = -\frac{1}{W} \sum_{i=1}^{W} \ln q_i .
# $$

# %% tags=["remove-input"]
segmentation_record = recorded("maqsood-segmentation", "figshare")
mean_tumour_fraction = metrics.make_mean_metric("tumour_share")
tumour_fraction = estimate(segmentation_record.predictions, mean_tumour_fraction)
say(
    f"Only {tumour_fraction:.1%} of Figshare's pixels are tumour. A network that "
    f"predicts background everywhere classifies {1 - tumour_fraction.value:.1%} of the "
    "pixels correctly, so its loss is already small."
)

# %% [markdown]
# The remedy for this class imbalance is to add the Dice loss, as we did for the [U-Net](unet). We
# train the segmenter live on fold 1, and load two recorded runs that differ only in their loss.

# %%
changes = {"loss": "cross_entropy_and_dice"}
segmentation_run = Run(
    maqsood.SEGMENTATION, cohort, protocol, profile, seed=seed, changes=changes
)
segmenter, live_dice_record = segmentation_run.fit_fold(1)
loss_records = {
    "cross-entropy": recorded("maqsood-segmentation", "figshare", loss="cross_entropy"),
    "with Dice loss": segmentation_record,
}
loss_records = align_profiles(loss_records)

# %% [markdown] tags=["slide"]
# ### A low cross-entropy does not imply a good mask
#
# - Left: cross-entropy alone. Middle and right: with the Dice loss.
#
# Notes: Look at the first two epochs on the left, where the loss has fallen and the Dice has not risen. Ask what the network predicts at that point.

# %% tags=["hide-input", "slide-output"]
records = {
    f"Recorded, {name}": record.select_fold(1) for name, record in loss_records.items()
} | {"Live, with Dice loss": live_dice_record}
show(
    plot_training_curves(list(records.values()), "dice"),
    "The segmenter with cross-entropy alone (left), and with the Dice loss added "
    "(middle, and live on the right).",
)


# %% tags=["hide-input"]
def compute_empty_fraction(predictions, weights):
    return weights @ (predictions["outlined_share"] == 0) / weights.sum(axis=1)


mean_dice = metrics.make_mean_metric("dice")
dice_table = build_metric_table(records, {"Dice": mean_dice}, ".3f").T
empty_table = build_metric_table(records, {"Empty masks": compute_empty_fraction}).T
source = loss_records["cross-entropy"].source
styled(dice_table.join(empty_table), f"The two losses. Recorded: {source}")

# %% [markdown]
# In the recorded run with cross-entropy alone, the loss becomes small within two epochs while
# Dice stays near zero, because the network predicts background everywhere. It finds tumours
# later, but still leaves far more masks empty. Our `quick` and `course` profiles therefore use the
# combined loss. The `paper` profile keeps the paper's loss, and trains for longer on larger images,
# where cross-entropy alone may catch up.

# %% [markdown] tags=["optional"]
# ### The segmenter's hyperparameters
#
# The last column holds the paper's values. `width` multiplies the channel count of every layer.

# %% tags=["hide-input", "optional"]
table = build_settings_table(maqsood.SEGMENTATION, profile, [*unused_settings, "loss"])
styled(table, "The segmenter's hyperparameters")

# %% [markdown]
# ### Post-processing
#
# A pixel is labelled as tumour if its tumour logit exceeds its background logit. The paper then
# applies *morphological operations* to the mask. *Erosion* shrinks a mask by the radius of a small
# disc, and *dilation* grows it by that radius. An erosion followed by a dilation is an *opening*,
# which removes structures that are thinner than the disc. The reverse order is a *closing*, which
# fills narrow gaps. We apply an opening and then a closing.

# %%
raw_masks = segmenter.predict_raw_masks(split.test)
cleaned_masks = segmenter.postprocess_masks(raw_masks)

# %% [markdown] tags=["optional"]
# ### What the post-processing changes
#
# The code thresholds the difference between the two logits, which is the *log-odds* of tumour.
# The figure shows the four live masks that the opening and the closing change most.

# %% tags=["optional"]
from brainmri_lib.imaging import clean_mask

show_source(maqsood.TumourSegmenter.predict_raw_masks, clean_mask)

# %% tags=["hide-input", "optional"]
most_changed_rows = np.argsort((raw_masks != cleaned_masks).sum(axis=(1, 2)))[-4:]
predictions, examples = live_dice_record.predictions, split.test[most_changed_rows]
images, ground_truth_masks = examples.images(256), examples.load_masks(256)
stages = {"raw": (raw_masks, "dice_raw"), "cleaned": (cleaned_masks, "dice")}
panels = [
    Panel(
        image,
        f"{predictions['label'][row]}, {stage}: {predictions[column][row]:.2f}",
        ground_truth_mask,
        masks[row],
    )
    for stage, (masks, column) in stages.items()
    for row, image, ground_truth_mask in zip(
        most_changed_rows, images, ground_truth_masks, strict=True
    )
]
show(
    plot_image_grid(panels, live_dice_record.source),
    "The live masks that post-processing changes most, with their Dice before and after.",
)

# %% [markdown]
# ### How accurate are the masks?
#
# The paper shows example masks, but reports no score that we can identify as an overlap, so there
# is no claim to compare with. We compute Dice at the resolution of the ground-truth mask, and
# average it over the slices. Every slice contains a tumour, so an empty mask scores 0.

# %% tags=["hide-input"]
table = {}
for name, record in {"Live": live_dice_record, "Recorded": segmentation_record}.items():
    predictions = record.predictions
    groups = {**dict(list(predictions.groupby("label"))), "all": predictions}
    groups["all, before post-processing"] = predictions.assign(
        dice=predictions["dice_raw"]
    )
    table[f"{name}: {record.source}"] = {
        group_name: format_estimate(estimate(group, mean_dice), ".3f")
        for group_name, group in groups.items()
    }
styled(pd.DataFrame(table), "Mean Dice of the 17-layer segmenter")

# %% tags=["remove-input"]
predictions = segmentation_record.predictions
dice_by_type = predictions.groupby("label")["dice"].mean()
say(
    f"In the recorded run, the type with the best masks is {dice_by_type.idxmax()}, and "
    f"that with the worst is {dice_by_type.idxmin()}. Post-processing changes the mean "
    f"Dice from {predictions['dice_raw'].mean():.3f} to {predictions['dice'].mean():.3f}."
)

# %% tags=["hide-input"]
show(*plot_recorded_masks(segmentation_record, cohort))

# %% [markdown]
# Meningiomas are usually bright and sharply bounded, whereas a glioma can be faint. To judge
# these scores we need a baseline, so we compare the segmenter with the U-Net on the slices that
# both records have tested.

# %% [markdown] tags=["slide"]
# ### The U-Net baseline segments more accurately
#
# - Both networks are scored on the same patients.
#
# Notes: Read the paired difference and its confidence interval. Ask for explanations: the receptive field, skip connections, pretraining and the training all differ.

# %% tags=["hide-input", "slide-output"]
segmenters = {
    "17-layer segmenter": segmentation_record,
    "U-Net": recorded("unet", "figshare"),
}
styled(*build_segmenter_table(segmenters))

# %% [markdown]
# Other authors report a Dice of 0.772 for a U-Net with a patient-level split, and 0.815 with a
# slice-level split {cite:p}`supti`. {cite:t}`diazpernas2021` are reported to reach 0.828 with a
# multiscale CNN on the dataset's official folds, but we have both that score and that split
# second-hand. We have rerun neither study.

# %% [markdown] tags=["optional"]
# ### Why is the segmenter weaker than the U-Net?
#
# We see four possible reasons, and have not measured the contribution of each. The first is the
# receptive field. A layer with a window of $k$ pixels widens it by $k - 1$ times the product of the
# preceding strides, which we can accumulate over the encoder.

# %% tags=["optional"]
receptive_field, total_stride = 1, 1
for layer in segmenter_layers[:-2]:
    if isinstance(layer, nn.Conv2d | nn.MaxPool2d):
        receptive_field += (np.max(layer.kernel_size) - 1) * total_stride
        total_stride *= np.max(layer.stride)

# %% tags=["remove-input", "optional"]
predictions = segmentation_record.predictions
# The diameter of a disc with the same area, in pixels of a 256 px slice.
diameters = 512 * np.sqrt(predictions["tumour_share"] / np.pi)
size = segmentation_record.info.settings["size"]
say(
    "**Its receptive field is small.** Each of the encoder's features depends on a "
    f"patch {receptive_field} px wide, which is {receptive_field / size:.0%} of the "
    f"width at the recorded run's {size} px. The network never sees the whole head, so "
    "it cannot compare the two hemispheres, which is how a faint glioma is "
    "distinguished from normal brain. At the paper's 256 px the patch is only "
    f"about as wide as the median tumour ({diameters.median():.0f} px)."
)

# %% [markdown] tags=["optional"]
# **It has no skip connections.** A U-Net can downsample four or five times, because its skip
# connections restore the detail. This network must reconstruct the boundary from its coarsest
# feature map, so more pooling would enlarge its receptive field but blur its masks.
#
# **It is not pretrained.** Our U-Net's encoder starts from ImageNet weights.
#
# **It is trained differently.** The `course` profile has smaller images, half the channels and fewer
# epochs than the paper specifies, which is due to us and not to the method. The `paper` profile has
# the full size, but neither augmentation nor the Dice loss.
#
# The figure shows where the recorded segmenter fails. The points at a Dice of zero are tumours
# that it missed entirely. For each type, check whether only small tumours are missed, or large ones
# too.

# %% tags=["hide-input", "optional"]
figure, axes = create_figure(1, 3, height=2.8, title=segmentation_record.source)
for ax, (label, group) in zip(axes, predictions.groupby("label"), strict=True):
    ax.scatter(diameters[group.index], group["dice"], s=5, alpha=0.4, linewidths=0)
    ax.set(title=label, xlabel="tumour diameter (px of 256)")
    ax.set(xlim=(0, 95), ylim=(-0.03, 1))
axes[0].set_ylabel("Dice")
show(figure, "Each recorded slice's Dice against the size of its tumour.")

# %% [markdown]
# ### Cropping a region of interest
#
# In the alternative reading of the paper, the classifier receives only a region of interest (ROI),
# the *ROI crop*, instead of the whole slice. We take the predicted mask's bounding box, make it
# square, and add a quarter of its width on each side. An empty mask keeps the whole slice. The crop
# must come from the predicted mask, because a new patient has no ground-truth mask.

# %%
from brainmri_lib.imaging import compute_bounding_box

example_rows = split.test.table.groupby("label").sample(1, random_state=0).index
images, masks = split.test[example_rows].images(256), cleaned_masks[example_rows]
crops = [
    image[compute_bounding_box(mask)] for image, mask in zip(images, masks, strict=True)
]

# %% [markdown] tags=["slide"]
# ### An ROI crop magnifies the tumour and removes its context
#
# - The crop follows the predicted mask, never the ground truth.
#
# Notes: Ask what information the lower row has lost. Then ask what happens to the classifier when the segmenter is wrong.

# %% tags=["hide-input", "slide-output"]
examples = split.test[example_rows]
panels = list(map(Panel, images, examples.labels, examples.load_masks(256), masks))
panels += [Panel(crop, "ROI crop") for crop in crops]
show(
    plot_image_grid(panels, live_dice_record.source, column_count=len(crops)),
    "A random test slice of each type, and the crop around its predicted mask.",
)

# %% [markdown]
# Each crop is then resized to the network's input size. This magnifies the tumour, but hides its
# position in the head, and a wrong mask can exclude the tumour altogether.
# We measure the net effect in the ablations below.
#
# ## Saliency maps
#
# A *saliency map* assigns each pixel a value for its influence on a prediction. The paper shows
# saliency maps as evidence that its classifier locates the tumour. It computes them with
# *Grad-CAM* (gradient-weighted class activation mapping) {cite:p}`selvaraju2017`. Grad-CAM weights
# each channel of the last feature map by the mean gradient of the predicted class's logit $y_c$,
# sums the channels, and keeps the positive part:
#
# $$
# a_k = \frac{1}{Z} \sum_{u,v} \frac{\partial y_c}{\partial A_{kuv}},
# \qquad M_{uv} = \max\Big(0, \sum_k a_k A_{kuv}\Big).
# $$
#
# The map $M$ is then upsampled to the size of the slice. scikit-learn's SVM provides no gradients,
# so our maps explain the network's own head. Some saliency methods give plausible maps even for a
# network with random weights {cite:p}`adebayo2018`. We understand second-hand that Grad-CAM itself
# passed that study's checks, and that its variant Guided Grad-CAM failed. We make a similar check,
# with an untrained network as a control.

# %%
from brainmri_lib.training import compute_grad_cam

example_rows = split.test.table.groupby("label").sample(2, random_state=0).index
control_network = classifier.create_control_network()
saliency_maps = {
    "trained": compute_grad_cam(classifier.network, test_images[example_rows]),
    "untrained": compute_grad_cam(control_network, test_images[example_rows]),
}

# %% [markdown] tags=["slide"]
# ### Grad-CAM shows which regions raise a class's logit
#
# - An untrained network is the control.
#
# Notes: Cover the titles and ask which row comes from the trained network. Then ask how we could replace this impression by a measurement.

# %% tags=["hide-input", "slide-output"]
examples = split.test[example_rows]
images, ground_truth_masks = examples.images(256), examples.load_masks(256)
panels = [
    Panel(image, f"{label}\n{name}", ground_truth_mask, saliency_map=saliency_map)
    for name, maps in saliency_maps.items()
    for image, label, ground_truth_mask, saliency_map in zip(
        images, examples.labels, ground_truth_masks, maps, strict=True
    )
]
show(
    plot_image_grid(panels, live_record.source, column_count=len(examples)),
    "Grad-CAM of random test slices, from the trained and the untrained network.",
)

# %% [markdown]
# A few examples prove little, but the ground-truth masks allow a measurement over all the test
# slices. We record how often the map's maximum lies in the tumour, and what fraction of the map's
# sum lies there. We add two controls that ignore the image: a fixed blob at the centre of the
# slice, and a uniform map, which gives the chance level.

# %% [markdown] tags=["slide"]
# ### A saliency map must beat a control that ignores the image
#
# Notes: In the recorded column, compare the trained network first with the untrained one, and then with the central blob. Tumours tend to lie near the centre, so the blob is the harder baseline.

# %% tags=["hide-input", "slide-output"]
map_names = {
    "trained": "Trained network",
    "untrained": "Untrained network",
    "centre": "Fixed central blob",
}
score_names = {
    "hit": "Peak saliency in the tumour",
    "heat": "Fraction of saliency in the tumour",
}
tables = {
    score_name: build_metric_table(
        {"Live": live_record, "Recorded": patient_record},
        {
            name: metrics.make_mean_metric(f"{score}_{key}")
            for key, name in map_names.items()
        }
        | {"Chance": mean_tumour_fraction},
    )
    for score, score_name in score_names.items()
}
styled(pd.concat(tables), "Does Grad-CAM localise the tumour?")

# %% tags=["remove-input"]
hit_gain, heat_gain = (
    format_percentage_points(
        bootstrap_paired_difference(
            patient_record.predictions.eval(f"score = {score}_trained"),
            patient_record.predictions.eval(f"score = {score}_centre"),
            metrics.make_mean_metric("score"),
        )
    )
    for score in score_names
)
say(
    f"On {patient_record.source}, the trained network differs from the central blob by "
    f"{hit_gain} percentage points in the first score, and by {heat_gain} in the second."
)

# %% [markdown]
# In the recorded run, the trained network's maps beat those of the untrained network, which are at
# chance level. However, they peak in the tumour no more often than the central blob does, and most
# of their sum lies outside it. The feature map has only one
# position for every 32 × 32 pixels, and maps this coarse can show neither that the classifier uses
# the tumour nor that it does not. A few selected examples would have suggested much more.

# %% [markdown] tags=["optional"]
# ### What would a perfect saliency map score?
#
# To see how much the coarse resolution costs, we downsample each ground-truth mask to the size of
# the feature map, and score it as if it were a saliency map. Its maximum often lies beside a
# small tumour.

# %% tags=["optional"]
from brainmri_lib.evaluation import compute_pointing_scores
from brainmri_lib.imaging import resize_image

grid_shape = (patient_record.info.settings["size"] // 32,) * 2
hits = [
    compute_pointing_scores(resize_image(mask.astype("float32"), grid_shape), mask)[0]
    for mask in cohort.load_masks(256)
]
best_hit_rate = estimate(cohort.table.assign(hit=hits), metrics.make_mean_metric("hit"))

# %% tags=["remove-input", "optional"]
say(
    f"On the recorded run's {grid_shape[0]} × {grid_shape[1]} grid, the ground-truth "
    f"masks of {cohort.title} peak in their own tumour {best_hit_rate:.0%} of the time."
)

# %% [markdown]
# ## Reproducing the paper's tables
#
# The paper's equations 10 to 13 define [accuracy, sensitivity, specificity and $F_1$](measuring). It
# calls the last of these the Dice coefficient index. That formula uses the same counts as the
# accuracy, so we read it as the classifier's $F_1$. This is an inference, since section 5.3 of the
# paper does link the index to locating tumour pixels. If it is an overlap of masks, it is far above
# the Dice of both the 17-layer segmenter and our U-Net.
#
# The formulas assume two classes, so we treat each type in turn as positive, and take the macro
# average. This *one-versus-rest* average inflates the accuracy, because confusing two types still
# counts as a true negative for the third. The table gives both versions. Elsewhere, accuracy means
# the fraction of slices that are classified correctly.

# %% tags=["hide-input"]
paper_metrics = {
    "accuracy": metrics.accuracy,
    "one-vs-rest accuracy": metrics.compute_one_vs_rest_accuracy,
    "sensitivity": metrics.compute_sensitivity,
    "specificity": metrics.compute_specificity,
    "F1": metrics.compute_f1,
}
records = {
    "As published": published_record,
    "Unseen patients": patient_record,
    "Live": live_record,
}
table = build_metric_table(records, paper_metrics)
table.insert(0, "Claimed", claims.loc["figshare"].map("{:.2%}".format))
styled(table, "The paper's Table 5: tumour type")

# %% tags=["hide-input"]
show(
    plot_confusion_matrices([live_record, published_record, patient_record]),
    "Confusion matrices of the live and the recorded runs (the paper's Figure 8).",
)

# %% [markdown]
# In the table, compare the claim with the column "As published", which uses the split that we
# attribute to the paper. The confusion matrices show that most recorded errors involve meningioma.

# %% [markdown] tags=["optional"]
# ### ROC curves
#
# A ROC curve needs a continuous score. For each type we use its number of votes from the pairwise
# SVMs, plus a fraction that grows with their decision values.

# %% tags=["hide-input", "optional"]
figure = plot_roc_curves([live_record, published_record, patient_record])
show(figure, "One-vs-rest ROC curves of each type (the paper's Figure 9).")

# %% [markdown] tags=["optional"]
# ### The second dataset: BraTS 2018
#
# The paper also reports results on BraTS 2018, without naming the classes. BraTS is described by
# {cite:t}`menze2015`, {cite:t}`bakas2017` and {cite:t}`bakas2018`. It contains only gliomas,
# labelled as high grade (HGG) or low grade (LGG), so we infer those two classes and take HGG as
# positive. BraTS requires registration, and its scans may not be shown here, so this table uses
# recorded runs. Once you have [imported the dataset](../book/data.md), you can run the experiment
# on it:
#
# ```bash
# brainmri run maqsood --data brats2018_slices --profile course --out runs/maqsood-brats
# ```

# %% tags=["hide-input", "optional"]
grading_records = {
    "As published": recorded("maqsood", "brats2018_slices", "published"),
    "Unseen patients": recorded("maqsood", "brats2018_slices", "patient"),
}
hgg_metrics = {
    name: partial(paper_metrics[name], label="HGG")
    for name in ("sensitivity", "specificity", "F1")
}
table = build_metric_table(
    grading_records, {"accuracy": metrics.accuracy} | hgg_metrics
)
table.insert(0, "Claimed", claims.loc["brats2018_slices"].map("{:.2%}".format))
styled(table, "The paper's Table 3: glioma grade")

# %% tags=["remove-input", "optional"]
record = grading_records["As published"]
predictions = grading_records["Unseen patients"].predictions
difference = bootstrap_paired_difference(
    record.predictions, predictions, metrics.accuracy
)
say(
    f"The recorded runs use {len(predictions)} slices of "
    f"{predictions['patient'].nunique()} patients, one in each plane. "
    f"{record.info.notes[0]} Always predicting the majority class, HGG, would score "
    f"{(predictions['label'] == 'HGG').mean():.0%}. We fall well short of the claim "
    "under both protocols, and find no measurable data leakage: they differ by "
    f"{format_percentage_points(difference)} points. The paper does not say which "
    "slices or MRI sequences it used. Many neighbouring slices of each volume would "
    "cause far more leakage than three orthogonal ones, so this table is a weak test "
    "of its claim."
)

# %% [markdown]
# ## Ablations: which parts matter?
#
# An *ablation* removes or replaces one part of a method and keeps the rest unchanged, so that the
# change in the score can be attributed to that part. Our ablations are recorded runs on unseen
# Figshare patients. Each row is compared with the first row on the same patients. If the 95%
# confidence interval of a difference includes zero, the data do not distinguish the two variants.
# Each variant was trained with one seed, so the intervals omit the training variance. All the rows of
# a table have the same profile, which is the largest at which they were all recorded.
#
# We begin with two choices that change the embeddings. Each needs a separate run, so this table
# uses fold 1 only.

# %% [markdown] tags=["slide"]
# ### An ablation changes one part and keeps the rest
#
# - Read the paired differences and their confidence intervals.
#
# Notes: Return to the predictions that the class made about fine-tuning. Ask which of the two differences the data can distinguish from zero.

# %% tags=["hide-input", "slide-output"]
load_figshare_record = partial(recorded, "maqsood", "figshare")


def tabulate_ablation(variants):
    """Return a table of fold 1 at one profile, and the source of its first row."""
    records = [record.select_fold(1) for record in align_profiles(variants).values()]
    predictions = [record.predictions for record in records]
    table = build_ablation_table(dict(zip(variants, predictions, strict=True)))
    return table, records[0].source


variants = {
    "Fine-tuned, whole slice": patient_record,
    "Frozen, whole slice": load_figshare_record(epochs=0),
    "Fine-tuned, ROI crop": recorded("maqsood-region", "figshare"),
}
table, source = tabulate_ablation(variants)
styled(table, f"Two ablations: {source}")

# %% [markdown]
# Freezing the backbone clearly lowers the accuracy, so fine-tuning matters. The ROI crop brings no
# measurable gain.
#
# The next table keeps the embeddings and replaces the steps after them, in all five folds. The
# paper's Table 10 compares the SVM with three classifiers whose names are presets in MATLAB. For
# them we use a decision tree with 100 splits ("fine tree"), 30 boosted trees (AdaBoost, in which
# each tree concentrates on the errors of its predecessors), and the label of the nearest training
# embedding. As far as we can tell, the claims do not come from unseen patients, so compare their
# order and not their level.

# %% tags=["hide-input"]
classifier_names = {
    "predicted": "SVM on selected features",
    "predicted_all_features": "SVM on all features",
    "predicted_tree": "Fine tree",
    "predicted_boosted": "Boosted trees",
    "predicted_knn": "Nearest neighbour",
    "predicted_softmax": "The network's own head",
}
predictions = patient_record.predictions
table = build_ablation_table(
    {
        name: predictions.assign(predicted=predictions[column])
        for column, name in classifier_names.items()
    }
)
table_10_claims = {
    "SVM on selected features": "98.92%",
    "Fine tree": "89.2%",
    "Boosted trees": "96.4%",
    "Nearest neighbour": "97.7%",
}
table.insert(0, "Claimed", pd.Series(table_10_claims))
styled(table, f"The paper's Table 10: {patient_record.source}")

# %% [markdown]
# Entropy-based selection does not improve the accuracy. Its only benefit is that the SVM has about
# half as many inputs. As in the paper, the SVM beats the single tree, and no alternative is clearly
# better than the SVM. With fine-tuned embeddings, however, the choice of classifier changes the
# accuracy by only one or two percentage points.

# %% [markdown] tags=["optional"]
# ### Ablation: other optimisers, and an LSTM
#
# The paper's Table 8 compares three optimisers. RMSprop scales each update as Adam does, but
# without averaging the gradients, and we give it Adam's learning rate. Stochastic gradient descent
# (SGD) with momentum follows a decaying sum of past gradients. It needs a much larger learning
# rate, for which we use 0.03.
#
# Section 3.3 of the paper also describes a *long short-term memory* (LSTM) network, a recurrent
# network that processes a sequence one element at a time, but gives no sizes and no result. Ours
# has 256 units and replaces the average pooling. It reads the rows of the last feature map from top
# to bottom.

# %% tags=["hide-input", "optional"]
variants = {
    "Adam, average pooling": patient_record,
    "RMSprop": load_figshare_record(optimiser="rmsprop"),
    "SGD with momentum": load_figshare_record(optimiser="sgdm", learning_rate=0.03),
    "LSTM": load_figshare_record(pooling="lstm"),
}
table, source = tabulate_ablation(variants)
table.insert(0, "Claimed", ["99.31%", "98.78%", "98.16%", None])
styled(table, f"The paper's Table 8, and the LSTM: {source}")

# %% [markdown] tags=["optional"]
# We do not reproduce the paper's ranking. Both alternatives score about one point above Adam, but
# one fold and one seed are too little evidence to rank optimisers. The LSTM has no measurable effect.

# %% [markdown] tags=["optional"]
# ### Ablation: other backbones
#
# The paper's Table 7 compares six backbones. We freeze each backbone, so that only the feature
# selection and the SVM learn. This is cheap, but the ranking might change after fine-tuning. timm
# has neither SqueezeNet nor DarkNet19, so we substitute two newer networks.

# %% tags=["hide-input", "optional"]
backbones = {
    "ResNet18": "resnet18.a1_in1k",
    "DenseNet201": "densenet201.tv_in1k",
    "InceptionV3": "inception_v3.tv_in1k",
    "EfficientNet-B0": "efficientnet_b0.ra_in1k",
    "MobileNetV3": "mobilenetv3_large_100.ra_in1k",
}
variants = {"MobileNetV2": load_figshare_record(epochs=0)}
for name, backbone in backbones.items():
    variants[name] = load_figshare_record(epochs=0, backbone=backbone)
variants["MobileNetV2, fine-tuned"] = patient_record
table, source = tabulate_ablation(variants)
parameter_counts = [
    record.info.folds[0].details["parameters"] for record in variants.values()
]
table.insert(0, "Parameters", [f"{count / 1e6:.1f} M" for count in parameter_counts])
table_7_claims = ["98.8%", "90.3%", "91.5%", "95.3%", None, None, None]
table.insert(1, "Claimed (training accuracy)", table_7_claims)
styled(table, f"The paper's Table 7, frozen: {source}")

# %% [markdown] tags=["optional"]
# No frozen backbone is clearly better than MobileNetV2, even with many times as many parameters,
# so it is a sound choice. Fine-tuning gains more than any change of backbone.

# %% [markdown]
# ## Claimed, as published, and on unseen patients
#
# We can now give the paper its three numbers: the accuracy that it claims, the accuracy that we
# obtain with its protocol, and the accuracy of the same code on unseen patients.

# %% [markdown] tags=["slide"]
# ### Claimed, as published, and on unseen patients
#
# - Our two runs differ only in their split.
#
# Notes: The gap between our two estimates is the effect of data leakage. Ask the class to restate it as a ratio of error rates, and which number a hospital needs.

# %% tags=["hide-input", "slide-output"]
published_accuracy = estimate(published_record.predictions, metrics.accuracy)
patient_accuracy = estimate(patient_record.predictions, metrics.accuracy)
accuracies = {
    "As published (data leakage)": published_accuracy,
    "Unseen patients": patient_accuracy,
}
claim = claims.at["figshare", "accuracy"]
title = f"{patient_record.data}, {patient_record.info.profile}, {patient_record.folds_title}"
show(
    plot_estimates_against_claim(accuracies, claim, title),
    "The claim and the two recorded runs.",
)

# %% tags=["remove-input"]
leakage_effect = bootstrap_paired_difference(
    published_record.predictions, patient_record.predictions, metrics.accuracy
)
error_ratio = (1 - patient_accuracy.value) / (1 - published_accuracy.value)
say(
    f"The paper claims **{claim:.2%}**. With a slice-level split, we reach "
    f"**{published_accuracy:.1%}** at the `{published_record.info.profile}` profile. "
    f"That confidence interval {'excludes' if claim > published_accuracy.high else 'includes'} the claim. On unseen "
    f"patients the same code reaches **{patient_accuracy:.1%}**. Only the split "
    f"differs, so data leakage accounts for {format_percentage_points(leakage_effect)} "
    f"points. The error rate is {error_ratio:.1f} times as high on unseen patients."
)

# %% [markdown]
# With the paper's protocol we come close to the claim, and most of that accuracy generalises to new
# patients. If we have inferred the split
# correctly, the claim describes further slices of known patients, whereas a hospital needs the
# accuracy for the next patient. Even our estimate for unseen patients is optimistic: they were
# scanned at the same hospitals as the training patients, and each is known to have one of the three
# tumours.
#
# Other people's results on Figshare provide a check on ours. We have not rerun them, and their
# preprocessing and folds differ from ours, so they allow no paired comparison.
#
# | Reported by | Model | Slice-level split | Patient-level split |
# |---|---|---|---|
# | A public repository {cite:p}`samsondare` | Fine-tuned MobileNetV2 | 97.7% | 93.6% |
# | The same repository | Fine-tuned DenseNet121 | 98.2% | 95.3%, on the official folds |
# | {cite:t}`diazpernas2021` | Multiscale CNN | – | 97.3%, on the official folds (the split is second-hand) |
#
# ## Error analysis
#
# An accuracy does not say which cases fail. We count the recorded errors on unseen patients for
# each patient group, and list the groups with the most.

# %% [markdown] tags=["slide"]
# ### The errors are concentrated in a few patients
#
# Notes: Some patients have most of their slices misclassified. Ask what this implies for the width of a confidence interval, and for a majority vote over a patient's slices.

# %% tags=["hide-input", "slide-output"]
predictions = patient_record.predictions.eval("is_error = label != predicted")
patients = predictions.groupby("patient").agg(
    type=("label", "first"), slices=("is_error", "size"), errors=("is_error", "sum")
)
worst_patients = patients.sort_values("errors", ascending=False, kind="stable").head(8)
errors = predictions[predictions["is_error"]]
modal_errors = errors.groupby("patient")["predicted"].agg(
    lambda labels: labels.mode()[0]
)
say(
    f"In {(patients['errors'] == 0).sum()} of the {len(patients)} patient groups, every "
    f"slice is classified correctly. The {len(worst_patients)} below account for "
    f"{worst_patients['errors'].sum()} of the {len(errors)} errors. That is why the "
    "confidence intervals are wide: the accuracy depends on how many such patients a "
    "cohort happens to include."
)
worst_patients = worst_patients.assign(
    **{"misclassified as": modal_errors}
).reset_index()
styled(worst_patients, f"The patients with most errors: {patient_record.source}").hide()


# %% tags=["hide-input"]
def plot_predictions(subset, predictions, source):
    titles = predictions["label"] + ",\npredicted " + predictions["predicted"]
    panels = list(map(Panel, subset.images(256), titles, subset.load_masks(256)))
    return plot_image_grid(panels, source)


if cohort.compute_fingerprint() == patient_record.info.fingerprint:
    largest_tumours = errors.sort_values("tumour_share").groupby("patient").last()
    largest_tumours = largest_tumours.loc[worst_patients["patient"]]
    examples = cohort.select_ids(largest_tumours["id"])
    caption = "A misclassified slice of each of those patients, in the table's order."
    show(plot_predictions(examples, largest_tumours, patient_record.source), caption)

# %% [markdown]
# In the recorded confusion matrices, gliomas and pituitary tumours are seldom confused with each
# other, which suggests that the classifier relies on a tumour's location. A glioma lies within the
# brain and a pituitary tumour below it, whereas a meningioma can arise wherever there is dura,
# including beside the pituitary gland. This is only a hypothesis, and we have not shown whether the
# accuracy comes from the tumour or from its surroundings. The [Qureshi chapter](qureshi) tests such
# a question by occluding the tumour.

# %% [markdown] tags=["optional"]
# ### The live run's hardest slices
#
# We rank the live test slices by the score of the true class minus the highest score of another
# class. This difference is negative for an error, and small for a narrowly correct prediction.

# %% tags=["optional"]
predictions = live_record.predictions
scores = predictions.filter(like="score_").to_numpy()
is_true_class = predictions[["label"]].to_numpy() == classifier.classes
margins = scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)
sorted_predictions = predictions.assign(margin=margins).sort_values("margin")
hardest_cases = sorted_predictions.drop_duplicates("patient").head(4)

# %% tags=["hide-input", "optional"]
show(
    plot_predictions(
        split.test[hardest_cases.index], hardest_cases, live_record.source
    ),
    "The hardest slice of each of the live run's four hardest patients.",
)

# %% [markdown]
# ## Departures from the paper
#
# The paper leaves some details open and contradicts itself on others. The table lists every choice
# that we made as a result, and every change that we made to save computation.
#
# | The paper says | We do | Why |
# |---|---|---|
# | Both a 70:30 split and five folds, without mentioning patients | Five slice-level folds (`published`), and five patient-level folds (`patient`) | Its Table 9 attributes the headline result to five folds |
# | Figshare has 233 patients | Merge IDs that differ only in a final letter, such as MR040240 and MR040240B, into 209 patient groups | They appear to be repeat scans. If they are not, merging causes no leakage |
# | Both 96.2% and 98.92% for Figshare, and both 95.41% and 97.47% for BraTS | Compare with the higher figures | The abstract and the tables give those |
# | In some passages the classes are benign and malignant meningioma and non-meningioma, and in others three tumour types | The three types | They are Figshare's only labels |
# | Equation 1 ends in $i_{n-1}$, and gives no intensities | End in $j_{n-1}$, with a breakpoint at the 99th percentile | As printed, the function is discontinuous |
# | Equation 3 defines $\phi$ as a sum, said to lie between 0 and 1 | $\phi = 1/\log 2$ | The sum can exceed 1, and the output should span 0 to 1 |
# | Table 2's layers, which contradict the text | The text's channel counts, with Table 2's order and 5 × 5 pooling, at stride 2 | Table 2 cannot produce a mask |
# | A 3 × 3 transposed convolution | 4 × 4 at stride 4, without a bias | It must upsample by 4, and a 3 × 3 kernel would leave gaps |
# | Three input channels, centred on zero | One channel, minus the slice's own mean | The scans are greyscale |
# | Cross-entropy for the segmenter | Add the Dice loss, except in the `paper` profile, and report both | Class imbalance |
# | The segmenter trains at 256 px for 50 epochs, in mini-batches of 128 | So does the `paper` profile. `course` uses 96 px, half the channels, 18 epochs, mini-batches of 16, augmentation and a one-cycle schedule | The full size needs a GPU |
# | Morphological operations, without sizes | Opening, then closing, with a disc of radius 3 at 256 px | Fixed in advance, and not tuned |
# | MobileNetV2 at 224 px, with Adam but no other training hyperparameters | A one-cycle schedule and mild augmentation; 160 px at `course` | See below |
# | A new convolutional layer for the classes | A linear head after pooling | It is equivalent to a 1 × 1 convolution before pooling |
# | Nothing on the classifier's input | The whole slice, with the ROI crop as an ablation | Its Grad-CAM section locates the tumour within the slice |
# | An LSTM, without sizes or a result | An ablation | The abstract's five steps omit it |
# | Entropy, without an estimate of $p$ or a usable threshold | 32 bins, and the mean entropy | It is the simplest reading |
# | An SVM, without a kernel | Standardise the features, and select the kernel on each fold's validation set | The test set must not influence any choice |
# | Boosted trees | Each split considers a random subset of the features | Speed |
# | BraTS, without classes or slices | HGG against LGG, on three T1-CE slices per patient | Our inference |
#
# We selected the learning rates and the segmenter's image size in five short trials, scored on the
# validation patients of fold 1. Learning rates of 0.0003 and 0.001 performed about equally, so the
# classifier uses a value between them. Those few patients are test patients in other folds, a small
# leak that only a separate search in every fold would remove. The number of epochs was set by the
# available time, and no `course` hyperparameter was selected by a test score.
#
# [Comparing the five papers](comparison) sets the `course` and `paper` profiles side by side.
# This command repeats the smaller run on unseen patients. For the larger, use `--profile paper` on a GPU:
#
# ```bash
# brainmri run maqsood --data figshare --profile course --out runs/maqsood
# ```

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Fine-tuning a pretrained backbone matters more than the choice of classifier.
# - MobileNetV2 combines depthwise separable convolutions with residual connections.
# - An SVM classifies embeddings by their similarity to its support vectors.
# - A saliency map needs a control, and a component needs an ablation.
# - A slice-level split overestimates the accuracy on new patients.
#
# Notes: Return to the questions that the class raised about the claim. Ask which of the paper's five steps they would keep in a method of their own.

# %% [markdown]
# ## Summary
#
# - Transfer learning reuses a pretrained backbone. In our ablations, fine-tuning that backbone
#   mattered more than the choice of backbone, optimiser or classifier.
# - MobileNetV2's inverted residual block saves weights with a depthwise separable convolution, and
#   eases training with a residual connection.
# - Global average pooling turns the last feature map into an embedding. An SVM classifies the
#   embedding by its similarity, under a kernel, to the support vectors.
# - Entropy-based selection ignores the labels, and did not improve the accuracy. Neither did an
#   ROI crop.
# - A saliency map is evidence only if it beats a control. Our Grad-CAM maps peaked in the tumour no
#   more often than a fixed central blob.
# - With a slice-level split we come close to the claim. On unseen patients the error rate is
#   considerably higher.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# What distinguishes fine-tuning from using a frozen backbone?
#
# - [ ] Fine-tuning starts from randomly initialised weights.
# - [x] Fine-tuning updates the pretrained weights on the new data.
# - [ ] Fine-tuning selects hyperparameters on the validation set.
# - [ ] Fine-tuning replaces the network's head by an SVM.
#
# Both start from pretrained weights. A frozen backbone keeps them, so only the classifier after it
# learns. Fine-tuning also adapts the embeddings to the new images.

# %% [markdown] tags=["quiz"]
# Why does a depthwise convolution need a pointwise convolution beside it?
#
# - [ ] It cannot otherwise preserve the height and the width.
# - [ ] It cannot otherwise be trained by backpropagation.
# - [x] It cannot otherwise combine different channels.
#
# A depthwise convolution filters each channel separately. The 1 × 1 convolution mixes the channels,
# and the pair needs far fewer weights than a standard convolution.

# %% [markdown] tags=["quiz"]
# You delete a training example that is not a support vector, and refit the SVM with the same kernel and scaling. What happens?
#
# - [x] The decision boundary stays the same.
# - [ ] The margin becomes wider.
# - [ ] The boundary moves towards that example's class.
#
# Such an example has the coefficient $\alpha_i = 0$, so it contributes nothing to the decision
# function. Only the examples that lie on the margin or violate it determine the boundary.

# %% [markdown] tags=["quiz"]
# A classifier's Grad-CAM maps peak inside the tumour far more often than chance. What can you conclude?
#
# - [ ] The classifier bases its predictions on the tumour.
# - [ ] The classifier could also serve as a segmenter.
# - [ ] The classifier was evaluated without data leakage.
# - [x] The maps may only reflect where tumours usually lie.
#
# Tumours are not distributed uniformly over a slice. A fixed blob at the centre also beats chance by
# a wide margin, although it knows nothing about the image or the classifier.

# %% [markdown] tags=["quiz"]
# A study crops each test slice around its ground-truth mask before classifying it. What is the problem?
#
# - [ ] The crops have too few pixels for a pretrained backbone.
# - [x] The score relies on an annotation that a new patient lacks.
# - [ ] The crops place one patient's slices in several folds.
#
# The score describes a system in which an expert first segments each tumour. An automatic pipeline
# must crop by its own predicted mask, so that the segmenter's errors count too.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: which step causes data leakage?
#
# A colleague stretches the contrast of all the slices and fits the entropy selector on all of
# them, and only then runs cross-validation. Which of the two steps causes data leakage? Would the
# leakage be worse with a selector that ranks features by how well they separate the classes?

# %% [markdown] tags=["solution"]
# Contrast stretching causes no leakage, because it uses only each slice's own pixels. The selector
# does, because the test slices influence which features are kept. The effect is small, since entropy
# ignores the labels. A selector that uses the labels is much worse: among 1,280 features, some
# separate the test slices by chance, and it would favour exactly those.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: fine-tune only the last stage
#
# Between freezing a backbone and fine-tuning all of it lies a cheaper compromise. Write
# `fine_tune_last_stage(network, images, targets)`. It should train only `network.head` and the last
# stage, `network.backbone.blocks[-1]`, for 12 steps on the one mini-batch that it is given. Use
# Adam with a learning rate of 0.001 and the cross-entropy. Everything else must remain unchanged,
# including the running statistics of batch normalisation. A module's method `requires_grad_(False)`
# turns off the gradients of its parameters. Is that sufficient?


# %% tags=["solution"]
def fine_tune_last_stage(network, images, targets):
    # BEGIN SOLUTION
    # requires_grad_ does not freeze the running statistics, but evaluation mode does.
    network.requires_grad_(False).eval()
    trainable = nn.ModuleList([network.backbone.blocks[-1], network.head])
    optimiser = torch.optim.Adam(trainable.requires_grad_().parameters(), lr=0.001)
    for _ in range(12):
        optimiser.zero_grad()
        F.cross_entropy(network(images), targets).backward()
        optimiser.step()
    # END SOLUTION


# %% tags=["check"]
torch.manual_seed(seed)
subset = split.train[np.random.default_rng(seed).permutation(len(split.train))[:32]]
images = torch.tensor(maqsood.enhance_contrast(subset.images(64)))[:, None] / 255
targets = torch.tensor(np.searchsorted(classifier.classes, subset.labels))
network = maqsood.TransferNetwork(run.settings.backbone, class_count=3).eval()
initial_state = {name: value.clone() for name, value in network.state_dict().items()}
initial_loss = F.cross_entropy(network(images), targets).item()

fine_tune_last_stage(network, images, targets)
changed_names = [
    name
    for name, value in network.state_dict().items()
    if not value.equal(initial_state[name])
]
assert {"head.weight", "backbone.blocks.6.0.conv_dw.weight"} <= set(changed_names)
assert all(name.startswith(("head.", "backbone.blocks.6.")) for name in changed_names)
assert F.cross_entropy(network.eval()(images), targets) < 0.8 * initial_loss

# %% [markdown] tags=["exercise"]
# ### Exercise 3: implement the entropy
#
# Write `compute_entropy(values)`, which returns the entropy in bits of a histogram with 32 bins,
# without using SciPy. Take care with empty bins. The result should be 0 when all the values are
# equal, and 5 when they fill the bins evenly.


# %% tags=["solution"]
def compute_entropy(values):
    # BEGIN SOLUTION
    counts, _ = np.histogram(values, bins=32)
    probabilities = counts[counts > 0] / len(values)  # p log p tends to 0 with p
    return -np.sum(probabilities * np.log2(probabilities))
    # END SOLUTION


# %% tags=["check"]
assert np.isclose(compute_entropy(np.ones(100)), 0)
assert np.isclose(compute_entropy(np.arange(320)), 5)
assert np.isclose(compute_entropy(features[:, 7].astype(float)), selector.entropies_[7])

# %% [markdown] tags=["exercise"]
# ### Exercise 4: Grad-CAM without gradients
#
# Substitute the formulas for $f_k$ and $y_c$ into the formula for $a_k$, and show that
# $a_k = w_{ck} / Z$. Then use this result to write `compute_activation_map(feature_map, weights)`.
# The feature map has the shape (channels, height, width), and `weights` is one class's row of the
# head's weight matrix.


# %% tags=["solution"]
def compute_activation_map(feature_map, weights):
    # BEGIN SOLUTION
    # A position of channel k affects y only through its mean, so the gradient is w / Z.
    gradients = weights / feature_map[0].size
    return np.maximum(0, np.einsum("k,kuv->uv", gradients, feature_map))
    # END SOLUTION


# %% tags=["check"]
from brainmri_lib.training import run_inference

network, images = classifier.network, test_images[:1]
predicted_class = run_inference(network, images).argmax()
class_weights = network.head.weight[predicted_class].detach().cpu().numpy()
feature_map = run_inference(network, images, network.compute_feature_map)[0]
activation_map = compute_activation_map(feature_map, class_weights)
assert np.allclose(activation_map, compute_grad_cam(network, images)[0], atol=1e-3)

# %% [markdown] tags=["exercise"]
# ### Exercise 5: is entropy better than random selection?
#
# Write `evaluate_subset(feature_mask)`, where `feature_mask` holds one boolean per feature. It should
# standardise the selected columns of `features`, fit a copy of `svm` to them and `labels`, and return
# the accuracy on `test_features`. Then evaluate ten random permutations of the selector's mask. How
# does entropy-based selection compare with them? Using the test set is acceptable here only because
# we report every score and select nothing.

# %% tags=["solution"]
from sklearn.base import clone
from sklearn.pipeline import make_pipeline


def evaluate_subset(feature_mask):
    # BEGIN SOLUTION
    model = make_pipeline(StandardScaler(), clone(svm))
    model.fit(features[:, feature_mask], labels)
    return model.score(test_features[:, feature_mask], split.test.labels)
    # END SOLUTION


# BEGIN SOLUTION
rng, entropy_mask = np.random.default_rng(seed), selector.get_support()
random_accuracies = [evaluate_subset(rng.permutation(entropy_mask)) for _ in range(10)]
say(
    f"On {live_record.source}, random subsets score {min(random_accuracies):.1%} to "
    f"{max(random_accuracies):.1%}, and entropy {evaluate_subset(entropy_mask):.1%}. "
    "Entropy-based selection is useful only if it lies clearly above that range."
)
# END SOLUTION

# %% tags=["check"]
is_correct = live_record.predictions["label"] == live_record.predictions["predicted"]
assert np.isclose(evaluate_subset(selector.get_support()), is_correct.mean())
assert evaluate_subset(np.arange(features.shape[1]) == 0) < is_correct.mean()

# %% [markdown] tags=["exercise"]
# ### Exercise 6: one prediction per patient
#
# A diagnosis applies to a patient, and not to a slice. Write `aggregate_by_patient(predictions)`,
# which reduces a record's predictions to one row per patient, with the columns `patient`, `label` and
# `predicted`. The prediction is the majority vote of the patient's slices, and a tie goes to the
# alphabetically first type. Does voting correct the recorded run's errors?


# %% tags=["solution"]
def aggregate_by_patient(predictions):
    # BEGIN SOLUTION
    groups = predictions.groupby("patient", as_index=False)[["label", "predicted"]]
    return groups.agg(lambda labels: labels.mode()[0])
    # END SOLUTION


# BEGIN SOLUTION
patient_votes = aggregate_by_patient(patient_record.predictions)
say(
    f"Voting changes little. On {patient_record.source}, the accuracy is "
    f"{estimate(patient_votes, metrics.accuracy):.1%} per patient, against "
    f"{patient_accuracy:.1%} per slice. A majority vote corrects an isolated error, but "
    "not a patient whose slices are mostly misclassified."
)
# END SOLUTION

# %% tags=["check"]
example = pd.DataFrame(
    {"patient": [*"aaab"], "label": [*"xxxy"], "predicted": [*"yxxx"]}
)
expected = [["a", "x", "x"], ["b", "y", "x"]]
assert aggregate_by_patient(example).to_numpy().tolist() == expected
sample = patient_record.predictions.sample(300, random_state=seed)
expected = pd.crosstab(sample["patient"], sample["predicted"]).idxmax(axis=1)
actual = aggregate_by_patient(sample).set_index("patient")["predicted"]
assert actual.to_dict() == expected.to_dict()

# %% [markdown] tags=["exercise"]
# ### Exercise 7: keep the largest connected component
#
# Almost every slice contains a single tumour, but the paper's post-processing does not use this
# fact. Write `select_largest_component(mask)`, which keeps only the largest of the connected
# components that `label_components` finds, and leaves an empty mask empty. `label_components`
# returns an integer array in which the background is 0 and the components are numbered from 1. Does
# your function raise the live segmenter's Dice? You are selecting a method, so which part of the
# split must you use?

# %% tags=["solution"]
from skimage.measure import label as label_components

from brainmri_lib.evaluation import compute_dice


def select_largest_component(mask):
    # BEGIN SOLUTION
    components = label_components(mask)
    areas = np.bincount(components.ravel(), minlength=2)[1:]
    return components == 1 + areas.argmax()
    # END SOLUTION


# BEGIN SOLUTION
masks = segmenter.postprocess_masks(segmenter.predict_raw_masks(split.validation))
filtered_masks = [select_largest_component(mask) for mask in masks]
ground_truth_masks, table = split.validation.load_masks(256), split.validation.table
unfiltered = table.assign(dice=list(map(compute_dice, masks, ground_truth_masks)))
filtered = table.assign(
    dice=list(map(compute_dice, filtered_masks, ground_truth_masks))
)
difference = bootstrap_paired_difference(filtered, unfiltered, mean_dice)
say(
    f"Use the validation set. For {live_dice_record.source}, Dice changes by "
    f"{difference:+.3f}. The rule removes small false positives, but scores zero "
    "whenever the largest connected component is a false positive."
)
# END SOLUTION

# %% tags=["check"]
two_components = np.array([[1, 0, 1, 1], [0, 0, 1, 0]], dtype=bool)
assert select_largest_component(two_components).tolist() == [[0, 0, 1, 1], [0, 0, 1, 0]]
assert not select_largest_component(np.zeros((3, 3), dtype=bool)).any()
noise = np.random.default_rng(seed).random((20, 20)) < 0.3
expected_area = np.bincount(label_components(noise)[noise]).max()
assert select_largest_component(noise).sum() == expected_area

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
