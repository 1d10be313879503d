# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Qureshi: a shallow network, texture features and an SVM
#
# Before deep learning, medical images were classified with features that people designed by hand,
# such as measures of texture. Many papers still combine these with learned features.
# {cite:t}`qureshi2022` train a shallow network from scratch, append 13 texture features to its
# embedding, and classify the result with a support vector machine (SVM). They call the network
# UL-DLA, for ultra-light deep learning architecture, and the whole system UL-BTD, for ultra-light
# brain tumour detection. We reproduce the method, and test what each part contributes.
#
# By the end of this chapter you can:
#
# - compute a grey-level co-occurrence matrix and its Haralick features, as used in radiomics;
# - explain how dropout and weight decay regularise a network;
# - work out from a paper's own counts what it means by "accuracy";
# - measure how a network's size and training time grow with the image size;
# - show that data leakage can make you select the wrong model.
#
# **You need** [the Maqsood chapter](maqsood), which introduces embeddings, the SVM and ablations.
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
from brainmri_lib.imaging import normalise_min_max
from brainmri_lib.models import count_parameters, trace_shapes
from brainmri_lib.papers import qureshi
from brainmri_lib.plots import (
    Panel,
    build_metric_table,
    build_settings_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_block_diagram,
    plot_confusion_matrices,
    plot_estimates_against_claim,
    plot_image_grid,
    plot_network_diagram,
    plot_training_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)
from brainmri_lib.training import run_inference

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown]
# ## The clinical question and the claim
#
# The question is the same as in the Maqsood chapter: does this contrast-enhanced T1 slice show a
# glioma, a meningioma or a pituitary tumour? The authors want an answer fast enough for use during
# surgery, on an ordinary computer. They therefore use neither a pretrained network nor a
# segmentation of the tumour. The diagram shows their method.

# %% [markdown] tags=["slide"]
# ### The method joins learned and handcrafted features
#
# - No pretraining and no segmentation are needed.
#
# Notes: Follow the two branches until they meet. Ask how much influence 13 features can have beside 1,024.

# %% tags=["hide-input", "slide-output"]
nodes = {
    "slice": (0, 0, "T1-CE slice"),
    "preprocessing": (0, 1, "Normalise, resize\nand augment"),
    "network": (1, 0, "UL-DLA:\n1,024 deep features"),
    "texture": (1, 2, "GLCM and histogram:\n13 texture features"),
    "hybrid": (2, 1, "Concatenate:\n1,037 features"),
    "svm": (3, 1, "SVM with a\ncubic kernel"),
    "type": (3, 2, "Tumour type"),
}
edges = [
    *pairwise(["slice", "preprocessing", "network", "hybrid", "svm", "type"]),
    *pairwise(["preprocessing", "texture", "hybrid"]),
]
show(
    plot_block_diagram(nodes, edges),
    "The paper's pipeline. GLCM stands for grey-level co-occurrence matrix.",
)

# %% [markdown]
# The paper claims an accuracy of **99.24%** on slices of 224 px and 97.04% at 64 px, with an
# inference time of 11.69 ms per slice on a laptop's GPU.
#
# ### What the paper means by accuracy
#
# Before reproducing a number, we should know how it is defined. The paper's Table 4 gives each
# class's true positives (TP), false negatives (FN) and false positives (FP). Only one confusion
# matrix is consistent with the counts of its best classifier, so we can recompute the accuracy.

# %% [markdown] tags=["slide"]
# ### The paper's own counts give a lower accuracy
#
# - Divide the diagonal by the total, and compare with the claim.
#
# Notes: Let the class compute the accuracy from this matrix. The result is below the headline figure, so ask what else the authors could have computed.

# %% tags=["slide-output"]
classes = ["glioma", "meningioma", "pituitary"]
table_4 = pd.DataFrame([[283, 2, 0], [3, 137, 2], [0, 0, 186]], classes, classes)
correct_count, slice_count = np.trace(table_4), table_4.sum(axis=None)
say(
    f"That is {correct_count} correct of {slice_count}, an accuracy of "
    f"**{correct_count / slice_count:.2%}**."
)
styled(table_4, "The paper's best result: ground truth in rows, predictions in columns")

# %% [markdown]
# This is lower than the claim. The paper gives no formula for its accuracy, but the following one
# reproduces the figures that it prints beside those counts. For each class $c$, it divides the
# number $R$ of all correct predictions by $R$ plus only those errors that involve $c$. It then
# averages over the three classes:
#
# $$
# A_\text{paper} = \frac{1}{3} \sum_c \frac{R}{R + FN_c + FP_c},
# \qquad R = \sum_c TP_c .
# $$

# %% [markdown] tags=["slide"]
# ### Its accuracy omits about a third of the errors
#
# $$
# A_\text{paper} = \frac{1}{3} \sum_c \frac{R}{R + FN_c + FP_c},
# \qquad R = \sum_c TP_c .
# $$
#
# - Each error involves only two of the three classes.
# - We inferred this formula from the paper's tables.
#
# Notes: Take one glioma that is predicted as meningioma, and ask which of the three terms it lowers. The pituitary term does not count it as an error.

# %%
error_counts = table_4.sum(axis=0) + table_4.sum(axis=1) - 2 * np.diag(table_4)
class_accuracies = correct_count / (correct_count + error_counts)
percentages = ", ".join(map("{:.2%}".format, class_accuracies))
say(
    f"The classes score {percentages}, and their mean is **{class_accuracies.mean():.2%}**."
)

# %% [markdown]
# These are the paper's figures. Each error involves two of the three classes, so it lowers only
# two of the three terms, and the metric in effect omits a third of the errors. We call it *the
# paper's accuracy*. We compute it beside the ordinary accuracy, so that we can compare our results
# with the claims on equal terms.
#
# ## The data
#
# The paper uses the Figshare dataset {cite:p}`cheng2017`, whose 3,064 slices we assign to 209
# patient groups. `load_cohort` downloads it on first use (880 MB). The paper's headline result
# is for 224 px, as is our `paper` profile. The `course` profile uses the smallest of its four image sizes.

# %%
from brainmri_lib import Run, load_cohort

cohort = load_cohort("figshare" if data == "real" else data)

# %% tags=["hide-input"]
samples = cohort[cohort.table.groupby("label").sample(1, random_state=5).index]
panels = [
    Panel(image, f"{label}, {size} px", ground_truth_mask)
    for size in (224, 64)
    for image, label, ground_truth_mask in zip(
        samples.images(size), samples.labels, samples.load_masks(256), strict=True
    )
]
show(
    plot_image_grid(panels, cohort.title, column_count=3),
    "A slice of each type, at the paper's size and at that of the course profile.",
)

# %% [markdown]
# The paper's main tables test on 613 slices, a fifth of the dataset, and its description of the
# split does not mention patients. We therefore infer a slice-level split. The `published` protocol
# holds out a random fifth of the slices, and augments only the others. The `patient` protocol has
# five patient-level folds.

# %%
run = Run(qureshi.CLASSIFICATION, cohort, protocol, profile, seed=seed)
split = run.split(fold=1)

# %% tags=["hide-input"]
subset_sizes = {
    name: [len(subset), len(set(subset.patients))]
    for name, subset in vars(split).items()
}
caption = f"Fold 1: {cohort.title}, {protocol}, {profile}"
styled(pd.DataFrame(subset_sizes, index=["slices", "patient groups"]), caption)

# %% [markdown]
# ## Preprocessing
#
# The paper compares three variants of the data. The *plain* variant applies min-max normalisation
# to each slice, $x' = (x - x_\min) / (x_\max - x_\min)$, and resizes it. The *wavelet* variant first
# removes some fine detail, and is described in the optional section below.
#
# The headline result uses the *augmented* variant, in which we add one augmented sample for each
# training slice. The samples are generated once, before training, which is called *offline
# augmentation*. The paper's Table 2 allows a rotation, a *shear*, which slants the image, and two
# flips. Each is a 3 × 3 matrix that maps pixel coordinates, and their product applies them all in one
# step.

# %%
from brainmri_lib.imaging import warp_image

show_source(qureshi.sample_affine_transform)
original = samples.images(256)[1]
rng = np.random.default_rng(1)
augmented_images = [
    warp_image(original, qureshi.sample_affine_transform(1, rng)) for _ in range(3)
]

# %% [markdown] tags=["slide"]
# ### The paper's augmentation consists mostly of flips
#
# - Only training slices are augmented.
#
# Notes: Ask whether a test slice will ever be upside down. An augmentation helps most when it imitates variation that occurs in real data.

# %% tags=["hide-input", "slide-output"]
panels = [Panel(original, "original")]
panels += [Panel(image, "augmented") for image in augmented_images]
show(
    plot_image_grid(panels, cohort.title), "Three samples of the paper's augmentation."
)

# %% [markdown]
# The rotation and the shear are barely visible, so most of the variation comes from the flips. On
# average half of the augmented samples are upside down, which no test slice is.

# %% [markdown] tags=["optional"]
# ### The wavelet variant
#
# A *wavelet transform* separates an image into a coarse approximation and the detail that this
# approximation lacks. The simplest is the *Haar transform*, which rewrites each 2 × 2 block of pixels
# $\begin{smallmatrix} a & b \\ c & d \end{smallmatrix}$ as one sum and three differences:
#
# $$
# \begin{aligned}
# LL &= (a + b + c + d) / 2, & LH &= (a + b - c - d) / 2, \\
# HL &= (a - b + c - d) / 2, & HH &= (a - b - c + d) / 2 .
# \end{aligned}
# $$
#
# The result is four *sub-bands* of half the width. $LL$ is the approximation, and the others contain
# the horizontal, vertical and diagonal edges. Transforming $LL$ again gives the four sub-bands of
# level 2. The paper discards the horizontal and vertical detail of level 2 and inverts one level,
# which yields an image of half the original width.

# %% tags=["optional"]
show_source(
    qureshi.compute_haar_bands,
    qureshi.remove_horizontal_and_vertical_detail,
    qureshi.preprocess_image,
)

# %% tags=["hide-input", "optional"]
panels = [Panel(original, "original, 256 px")]
for name, band in qureshi.compute_haar_bands(original).items():
    status = "discarded" if name in ("LH", "HL") else "retained"
    panels.append(Panel(normalise_min_max(abs(band)), f"{name}, {status}"))
reconstruction = qureshi.remove_horizontal_and_vertical_detail(original)
panels.append(Panel(normalise_min_max(reconstruction), "result, 128 px"))
show(
    plot_image_grid(panels, cohort.title, column_count=3),
    "The wavelet step. Each band's absolute value is min-max normalised for display.",
)

# %% [markdown] tags=["optional"]
# The paper states that this step enhances the contrast. In the figure, the result is mainly a
# coarser version of the slice, because the diagonal sub-band is faint. At 64 px it is close to the
# plain variant.

# %% [markdown]
# ## The model
#
# ### The network
#
# UL-DLA is a small CNN. Each of its four stages applies a padded 3 × 3 convolution, a ReLU and
# 2 × 2 max pooling, and two fully connected layers follow. We draw it on PyTorch's `meta` device,
# where tensors have shapes but occupy no memory.

# %% [markdown] tags=["slide"]
# ### UL-DLA has few layers but many parameters
#
# - Almost all the parameters are in the first fully connected layer.
#
# Notes: Read down the parameter column and stop at the largest entry. Ask how that entry changes if the image's width is doubled.

# %% tags=["hide-input", "slide-output"]
with torch.device("meta"):
    networks = {size: qureshi.UltraLight(size) for size in (64, 128, 224, 256)}
layers = {
    f"stages.{index}": "3 × 3 convolution, ReLU, 2 × 2 max pooling"
    for index in range(4)
} | {
    "fc1": "Flatten, fully connected: deep features f",
    "dropout": "Dropout, 5%",
    "fc2": "Fully connected: logits",
}
show(
    plot_network_diagram(networks[224], (1, 224, 224), layers),
    "UL-DLA at the paper's size. Shapes are channels × height × width.",
)

# %% [markdown]
# The last feature map is flattened into one long vector $m$, from which the network computes
#
# $$
# f = W_1 m + b_1 \in \mathbb{R}^{1024}, \qquad
# p = \operatorname{softmax}\big(W_2 \operatorname{dropout}(f) + b_2\big) .
# $$
#
# The class probabilities $p$ are needed only to train the network. Afterwards the SVM receives the
# embedding $f$, which the paper calls the *deep features*.

# %%
show_source(qureshi.UltraLight, qureshi.build_stage)

# %% [markdown]
# MobileNetV2 averages its last feature map over all positions. UL-DLA flattens it instead, so $W_1$
# has separate weights for every position. The network can therefore learn where in the slice a
# pattern occurs, but its parameter count grows with the area of the image.

# %% tags=["hide-input"]
parameter_counts = {
    f"{size} px": list(map(count_parameters, [network.stages, network.fc1, network]))
    for size, network in networks.items()
}
table = pd.DataFrame(parameter_counts, ["convolutions", "fc1", "total"])
styled(table, "UL-DLA's parameter counts")

# %% [markdown]
# "Ultra-light" thus describes the number of layers. At the paper's size, and with our reading of its
# channel counts, the network has more than twenty times as many parameters as MobileNetV2's backbone.
#
# ### Dropout
#
# A network with millions of parameters can memorise a few thousand slices. *Dropout*
# {cite:p}`hinton2012` is a form of regularisation, which means that it is intended to reduce such
# overfitting. At every training step it sets each activation to zero with a probability $q$, so the
# next layer cannot rely on any single feature. It multiplies the remaining activations by
# $1 / (1 - q)$, which preserves their expected value. In evaluation mode it does nothing. The cell
# shows both modes with $q = 0.5$.

# %% [markdown] tags=["slide"]
# ### Dropout zeroes random activations, during training only
#
# - The others are scaled up to preserve the expected value.
# - In evaluation mode, dropout is the identity.
#
# Notes: Ask the class to predict both printed lines. Then ask what happens to the predictions if someone forgets to call eval.

# %% tags=["slide-code"]
torch.manual_seed(seed)
dropout, activations = nn.Dropout(0.5), torch.ones(8)
print("training:  ", dropout.train()(activations))
print("evaluation:", dropout.eval()(activations))

# %% [markdown]
# The paper uses $q = 0.05$, which is mild. The original work on dropout omitted half of the features.
#
# ### Texture features and radiomics
#
# *Radiomics* {cite:p}`gillies2016` converts medical images into a table of quantitative features, from
# which a statistical model predicts a diagnosis or an outcome. The features are *handcrafted*: each
# has a fixed formula, and nothing is learned. They fall into three main groups.
#
# - *Shape features*, such as the volume, describe a segmentation mask.
# - *First-order features*, such as the mean and the skewness (asymmetry), describe the histogram of intensities.
# - *Texture features*, or second-order features, describe how the intensities are arranged in space.
#
# The classic tool for texture is the *grey-level co-occurrence matrix* (GLCM) {cite:p}`haralick1973`.
# We first quantise the intensities to a few levels, here eight. The entry $P_{ij}$ is then the
# fraction of all pairs of horizontal neighbours in which the left pixel has level $i$ and the right
# pixel has level $j$. As an example, we compute the matrix of a tiny image that uses three levels.

# %% [markdown] tags=["slide"]
# ### Radiomics describes an image with handcrafted features
#
# - Shape features describe a segmentation mask.
# - First-order features describe the histogram of intensities.
# - Texture features describe the spatial arrangement of intensities.
# - The co-occurrence matrix (GLCM) counts pairs of neighbouring intensity levels.
#
# Notes: Write a small image with three levels on the board, and count its horizontal pairs together. Ask where the counts of a smooth image end up in the matrix.

# %%
levels = np.array([[0, 0, 1], [0, 0, 1], [1, 2, 2]], dtype=np.uint8)
glcm = qureshi.compute_co_occurrence_matrix(32 * levels)  # a level spans 32 intensities
print(6 * glcm[:3, :3])  # the image has 6 horizontal pairs

# %% [markdown]
# The first row says that level 0 is followed twice by level 0 and twice by level 1. In a smooth
# image, neighbours have similar levels, so $P$ is concentrated near its diagonal. *Haralick features*
# are statistics that summarise the matrix. The paper uses four, in which $\mu$ and $\sigma$ are the
# mean and the standard deviation of $i$ or $j$ under $P$:
#
# $$
# \begin{aligned}
# \text{contrast} &= \sum_{i,j} (i - j)^2 P_{ij}, &
# \text{homogeneity} &= \sum_{i,j} \frac{P_{ij}}{1 + (i - j)^2}, \\[1ex]
# \text{energy} &= \sum_{i,j} P_{ij}^2, &
# \text{correlation} &= \sum_{i,j} \frac{(i - \mu_i)(j - \mu_j)}{\sigma_i \sigma_j} P_{ij} .
# \end{aligned}
# $$
#
# Contrast is high if neighbours differ strongly, and homogeneity is high if they are alike. Energy is
# high if a few pairs of levels dominate, and correlation is high if a pixel predicts its neighbour.
#
# The paper calls all 13 of its features Haralick features, but judging by their names, the other nine
# are first-order features. We can show the difference by shuffling a slice's pixels, which destroys
# the texture and preserves the histogram.

# %%
shuffled = rng.permutation(original.ravel()).reshape(original.shape)
example_images = {"slice": original, "shuffled": shuffled}
texture_features = {
    name: qureshi.extract_texture_features(image)
    for name, image in example_images.items()
}

# %% [markdown] tags=["slide"]
# ### Shuffling the pixels changes the GLCM but not the histogram
#
# - Only four of the paper's 13 features respond to the shuffle.
#
# Notes: Point at the diagonal of the first matrix, and at how the second spreads away from it. Ask whether contrast rises or falls, and what happens to the mean.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(1, 4, height=2.9, title=cohort.title)
for (image_ax, glcm_ax), (name, image) in zip(
    axes.reshape(2, 2), example_images.items(), strict=True
):
    image_ax.imshow(image, cmap="gray")
    image_ax.set(title=name, xticks=[], yticks=[])
    glcm = qureshi.compute_co_occurrence_matrix(image)
    glcm_ax.imshow(glcm**0.25, cmap="Blues", vmin=0, vmax=1)
    glcm_ax.set(
        title="its GLCM", xlabel="right pixel's level", ylabel="left pixel's level"
    )
show(figure, "Two co-occurrence matrices, shaded by the fourth root of each fraction.")

# %% tags=["hide-input"]
styled(
    pd.DataFrame(texture_features), f"The 13 features of one slice of {cohort.title}"
)

# %% [markdown]
# Only the first four rows change. A radiomics study usually computes its features within a segmented
# region of interest. This paper has no segmentation, so its features describe the whole slice, of
# which the tumour is a small part. Their values also depend on the image size, the normalisation and
# the number of levels, which a study must therefore report.

# %% [markdown] tags=["optional"]
# ### The code of the 13 features
#
# scikit-image computes the matrix and its four statistics. The paper gives only the names of the
# first-order features, so we use their usual formulas.

# %% tags=["optional"]
show_source(
    qureshi.compute_co_occurrence_matrix,
    qureshi.compute_glcm_features,
    qureshi.compute_histogram_features,
)

# %% [markdown]
# ### The hybrid features and the SVM
#
# Concatenating the 1,024 deep features and the 13 texture features gives the paper's *hybrid features*.
# Their scales differ greatly, so we standardise each one with the mean and the standard deviation of
# the training set. The paper's best SVM has a cubic kernel, which is a polynomial kernel of order 3.
# For two hybrid feature vectors $f$ and $g$, we write it as
#
# $$
# K(f, g) = \Big(1 + \frac{f \cdot g}{1037}\Big)^3 .
# $$
#
# The SVM is trained *one-versus-rest*, also called one-versus-all. Each type has an SVM that separates
# it from the other two, and the SVM with the highest decision value determines the prediction.

# %% [markdown] tags=["slide"]
# ### An SVM classifies the concatenated features
#
# - Each feature is standardised on the training set.
#
# Notes: The first function concatenates the two kinds of feature. Ask what would happen to the kernel without standardisation, given that one feature is the sum of all intensities.

# %% tags=["slide-output"]
show_source(qureshi.HybridClassifier.extract_features, qureshi.make_svm)

# %% [markdown]
# ## Training
#
# The paper's Table 3 specifies the training. It minimises the cross-entropy $L$ by stochastic gradient
# descent with a constant learning rate $\eta$ and with *momentum* $\rho$: each update follows a
# decaying sum $v$ of past gradients. A second regulariser, *weight decay* $\lambda$, shrinks every
# weight $w$ towards zero. It is equivalent to adding the *L2 penalty* $\tfrac{\lambda}{2} \sum w^2$ to
# the loss.
#
# $$
# v \leftarrow \rho \, v + \nabla_w L + \lambda w, \qquad w \leftarrow w - \eta \, v .
# $$

# %% tags=["hide-input"]
table = build_settings_table(
    qureshi.CLASSIFICATION, profile, ["epsilon", "augment", "rivals"]
)
styled(table, "The hyperparameters")

# %% [markdown]
# The pipeline trains the network once, and then fits every classifier of the paper's tables to the
# same features, so comparing classifiers needs no further network training. We run it live on fold 1,
# and load the recorded runs on Figshare under both protocols, at the largest profile that has all
# its folds.

# %%
from brainmri_lib.results import (
    RESULTS_DIRECTORY,
    align_profiles,
    find_records,
    recorded,
)

pipeline, live_record = run.fit_fold(1)
published_record = recorded("qureshi", "figshare", "published")
patient_record = recorded("qureshi", "figshare", "patient")
figshare_records = [published_record, patient_record]

# %% [markdown] tags=["optional"]
# ### The pipeline's training code
#
# The augmented samples are added after the split, and only to the training set. No hyperparameter is
# selected on the validation set, so the final classifiers may also learn from it.

# %% tags=["optional"]
show_source(qureshi.HybridClassifier.fit)

# %% tags=["hide-input"]
show(
    plot_training_curves([live_record, *figshare_records], "accuracy"),
    "The network's own loss and accuracy: the live run, then the recorded runs.",
)

# %% [markdown]
# With the paper's low learning rate, the recorded networks have not yet fitted their training sets
# when their 20 epochs end. On unseen patients (right), the validation curves stop improving early
# while the training curves continue to improve, which is the sign of overfitting.
#
# ### Visualising the features
#
# We cannot plot 1,037 dimensions directly. *t-SNE* (t-distributed stochastic neighbour embedding)
# {cite:p}`maaten2008` gives each slice a position in a plane, such that slices with similar features
# lie close together. Its axes have no unit, and the distances between separate clusters mean little.
# The paper's Figure 7 colours such a plot by tumour type. We also colour it by patient.

# %% [markdown] tags=["slide"]
# ### The features cluster by patient as well as by type
#
# Notes: The left column is the plot that papers usually show. In the recorded plot on the right, the small clusters are individual patients. Ask what a slice-level split does with such a cluster.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(2, 2, height=7)
for (class_ax, patient_ax), record in zip(
    axes.reshape(2, 2), (live_record, patient_record.select_fold(1)), strict=True
):
    for label, group in record.predictions.groupby("label"):
        class_ax.scatter(group["tsne_x"], group["tsne_y"], s=9, label=label)
    for index, (_, group) in enumerate(record.predictions.groupby("patient")):
        style = {"color": f"C{index % 6}", "marker": "o^sx+v*1D"[index // 6 % 9]}
        patient_ax.scatter(
            group["tsne_x"], group["tsne_y"], s=11, linewidths=0.8, **style
        )
    for ax, name in {class_ax: "by type", patient_ax: "by patient"}.items():
        ax.set(title=f"{name}\n{record.source}", xticks=[], yticks=[])
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=3)
show(
    figure,
    "t-SNE plots of the test slices' hybrid features: live (top) and recorded. On "
    "the right, each patient has a colour and a marker.",
)

# %% [markdown]
# In the recorded plot, the small clusters appear to be individual patients. To confirm this
# impression, we count how often a slice's nearest neighbour in the plane belongs to the same patient.

# %% tags=["hide-input"]
from sklearn.neighbors import NearestNeighbors

predictions = patient_record.predictions.copy()
for _, group in predictions.groupby("fold"):  # each fold has its own embedding
    neighbours = NearestNeighbors(n_neighbors=1).fit(group[["tsne_x", "tsne_y"]])
    nearest_patients = group["patient"].to_numpy()[neighbours.kneighbors()[1][:, 0]]
    is_same_patient = nearest_patients == group["patient"]
    predictions.loc[group.index, "same_patient"] = is_same_patient.astype(float)

# %% tags=["remove-input"]
same_patient_rate = estimate(predictions, metrics.make_mean_metric("same_patient"))
fold_sizes = predictions.groupby("fold")["id"].transform("size")
patient_sizes = predictions.groupby("patient")["id"].transform("size")
chance_rate = ((patient_sizes - 1) / (fold_sizes - 1)).mean()
say(
    f"On {patient_record.source}, the nearest neighbour belongs to the same patient for "
    f"{same_patient_rate:.0%} of the slices, "
    f"where chance would give {chance_rate:.0%}. The network was not trained on these "
    "patients, and its features still distinguish them. If some of a patient's slices "
    "were in the training set, they would lie next to the test slice in feature space, "
    "and give the SVM its label."
)

# %% [markdown]
# ## Does the prediction depend on the tumour?
#
# The paper neither segments the tumour nor shows a saliency map. We have ground-truth masks, so we can
# run an *occlusion test*: we replace the tumour by the mean intensity of its surroundings, and
# classify the slice again. Any edit might disturb the classifier, so as a control we occlude the mask
# of a randomly chosen slice, which alters a similar area but mostly spares the tumour.

# %%
from scipy import ndimage


def occlude_region(image, mask):
    if not mask.any():
        return image
    border = ndimage.binary_dilation(mask, iterations=2) & ~mask
    return np.where(mask, image[border].mean(), image).astype(np.uint8)


test_images = pipeline.preprocess_images(split.test)
ground_truth_masks = split.test.load_masks(run.settings.size)
occlusion_masks = {
    "nothing": np.zeros_like(ground_truth_masks),
    "the tumour": ground_truth_masks,
    "another region": rng.permutation(ground_truth_masks),
}

# %% [markdown] tags=["slide"]
# ### An occlusion test hides the tumour and classifies again
#
# - Occluding another region is the control.
#
# Notes: Ask what accuracy we should expect if the classifier used only the tumour. Compare that with the second row, and collect ideas about what else reveals the type.

# %% tags=["hide-input", "slide-output"]
accuracies = {}
for name, masks in occlusion_masks.items():
    occluded_images = np.stack(list(map(occlude_region, test_images, masks)))
    predicted_labels = pipeline.svm.predict(pipeline.extract_features(occluded_images))
    predictions = live_record.predictions.assign(predicted=predicted_labels)
    accuracies[f"Occluded: {name}"] = format_estimate(
        estimate(predictions, metrics.accuracy)
    )
majority_fraction = live_record.predictions["label"].value_counts(normalize=True).max()
accuracies["Always the majority class"] = f"{majority_fraction:.1%}"
styled(pd.Series(accuracies).to_frame("Accuracy"), f"Live: {live_record.source}")

# %% [markdown]
# The third row shows the cost of occlusion itself, and the second row the cost of occluding the tumour.
# Any advantage of the second row over the majority class cannot come from the tumour's own intensity or
# texture. It may come from the shape and position of the occluded region, from displaced tissue, or
# from the choice of slices: a slice through the pituitary gland was probably included because of a
# pituitary tumour. {cite:t}`wallis2022` report that the types in this dataset can be predicted without
# the tumour. Our table is one fold of the live model, so note the width of its confidence intervals.
#
# ## Reproducing the paper's tables
#
# Unless a table says otherwise, the paper's results are for 224 px. Ours are for 224 px at the `paper`
# profile, and for 64 px at `course`.
# The paper calls sensitivity the true positive rate (TPR), precision the positive predictive value
# (PPV), and $F_1$ the F-measure. We compute the first column from the confusion matrix that we
# reconstructed above, with the same code as our own results.

# %% tags=["hide-input"]
paper_accuracy = qureshi.compute_paper_accuracy
class_metrics = {
    "TPR": metrics.compute_sensitivity,
    "PPV": metrics.compute_precision,
    "F-measure": metrics.compute_f1,
}
table_metrics = {"accuracy": metrics.accuracy, "paper's accuracy": paper_accuracy} | {
    f"{name}, {label}": partial(metric, label=label)
    for name, metric in class_metrics.items()
    for label in classes
}
records = {
    "As published": published_record,
    "Unseen patients": patient_record,
    "Live": live_record,
}
table = build_metric_table(records, table_metrics)
cell_counts = table_4.stack()
paper_predictions = cell_counts.index.repeat(cell_counts).to_frame(
    index=False, name=["label", "predicted"]
)
unit_weights = np.ones((1, slice_count))
paper_values = [
    f"{metric(paper_predictions, unit_weights)[0]:.2%}"
    for metric in table_metrics.values()
]
table.insert(0, "From the paper's counts", paper_values)
styled(table, "The paper's best classifier: the cubic SVM on hybrid features")

# %% tags=["hide-input"]
show(
    plot_confusion_matrices([live_record, *figshare_records]),
    "Confusion matrices of the live and the recorded runs.",
)

# %% [markdown]
# Under both recorded protocols, meningioma has the lowest sensitivity, as it does in the paper.
#
# ### Which classifier is best?
#
# The paper's Table 4 compares five SVM kernels with two other classifiers. In *k-nearest neighbours*
# (k-NN), the $k$ training slices with the most similar features vote on the label. In a *random
# forest*, many decision trees vote, each trained on a bootstrap resample of the slices and with random
# subsets of the features. From here on, the tables give the paper's accuracy, so that they are
# comparable with its claims.

# %% [markdown] tags=["slide"]
# ### Data leakage can make you select the wrong model
#
# - Compare the ranking of the classifiers in the last two columns.
#
# Notes: Find the best classifier in each recorded column. Ask why one nearest neighbour does so well when other slices of the same patient are in the training set.


# %% tags=["hide-input", "slide-output"]
def get_predictions(record, classifier=None):
    """Return a record's predictions, by default those of the cubic SVM."""
    column = f"predicted_{classifier}" if classifier else "predicted"
    return record.predictions.assign(predicted=record.predictions[column])


def format_paper_accuracy(record, classifier=None):
    return format_estimate(
        estimate(get_predictions(record, classifier), paper_accuracy)
    )


table_4_claims = [
    ("SVM, linear", "linear", 98.26),
    ("SVM, Gaussian", "rbf", 98.58),
    ("SVM, order 2", "poly2", 98.47),
    ("SVM, order 3", None, 99.24),
    ("SVM, order 4", "poly4", 52.89),
]
knn_claims = {1: 98.15, 3: 97.42, 5: 95.48, 7: 94.69, 9: 93.10}
for count, claim in knn_claims.items():
    table_4_claims.append((f"k-NN, k = {count}", f"knn{count}", claim))
forest_claims = {500: 97.81, 550: 97.92, 600: 98.14, 650: 97.81, 1000: 97.81}
for count, claim in forest_claims.items():
    table_4_claims.append((f"Forest of {count} trees", f"forest{count}", claim))
table = {
    name: {"Claimed": f"{claim:.2f}%"}
    | {
        record.source: format_paper_accuracy(record, classifier)
        for record in figshare_records
    }
    for name, classifier, claim in table_4_claims
}
classifier_table = pd.DataFrame(table).T
rows = ["SVM, linear", "SVM, Gaussian", "SVM, order 3", "SVM, order 4"]
rows += ["k-NN, k = 1", "k-NN, k = 5", "k-NN, k = 9", "Forest of 600 trees"]
caption = "Part of the paper's Table 4, by the paper's accuracy"
styled(classifier_table.loc[rows], caption)

# %% [markdown]
# Look at the k-NN rows. With the slice-level split, a single nearest neighbour is the best of our
# classifiers, and more neighbours make it worse, as they do in the paper. On unseen patients it has the
# lowest score, and more neighbours help, although these differences are small. This reversal is typical
# of data leakage, because one neighbour is enough when it is another slice of the same patient. Leakage
# therefore does more than inflate the scores: it can make you select the wrong model.

# %% [markdown] tags=["optional"]
# ### All the classifiers of Table 4
#
# In our runs the kernels differ little, and the polynomial kernel of order 4 does not fail. The paper's
# fall from 99% to 53% between orders 3 and 4 suggests a numerical problem, such as an unscaled kernel
# can cause. We have not confirmed this.

# %% tags=["hide-input", "optional"]
styled(classifier_table, "The paper's Table 4, by the paper's accuracy")

# %% [markdown]
# ### Do the texture features help?
#
# To show that both kinds of feature matter, the paper compares the hybrid SVM with the network's own
# softmax (its Table 5) and with an SVM on the texture features alone (its Table 6). However, going
# from the softmax to the hybrid SVM changes both the features and the classifier. An ablation should
# change one thing at a time, so we add the missing variant, an SVM on the deep features alone.

# %% [markdown] tags=["slide"]
# ### The missing ablation separates the SVM from the texture
#
# - The third row changes only the classifier, and the fourth only the features.
#
# Notes: The paper compares the first row with the last, which changes two things at once. Ask which of the two changes accounts for the gain in our runs.

# %% tags=["hide-input", "slide-output"]
ablations = {
    "Softmax alone": ("softmax", [96.88, 96.15, 95.59]),
    "SVM, texture alone": ("texture", [86.26, 83.36, 82.40]),
    "SVM, deep features alone": ("deep", [None, None, None]),
    "SVM, hybrid": (None, [99.24, None, 98.26]),
}
table = {
    name: {"Claimed": claim and f"{claim:.2f}%"}
    | {
        record.source: format_paper_accuracy(record, classifier)
        for record in figshare_records
    }
    for name, (classifier, (claim, *_)) in ablations.items()
}
styled(
    pd.DataFrame(table).T,
    "Features and classifiers on the augmented variant, by the paper's accuracy",
)


# %% tags=["remove-input"]
def format_gain(record, classifier, baseline):
    difference = bootstrap_paired_difference(
        get_predictions(record, classifier),
        get_predictions(record, baseline),
        paper_accuracy,
    )
    return format_percentage_points(difference)


svm_gains = [format_gain(record, "deep", "softmax") for record in figshare_records]
texture_gains = [format_gain(record, None, "deep") for record in figshare_records]
say(
    "Replacing the softmax by an SVM on the same deep features gains {} points as "
    "published, and {} on unseen patients. Adding texture to those features then gains "
    "{} and {}.".format(*svm_gains, *texture_gains)
)

# %% [markdown]
# The paper attributes its gain to both the texture features and the SVM. In our runs only the
# SVM contributes, and its gain is smaller on unseen patients than as published. The texture
# features probably add so little because 13 standardised features among 1,037 hardly influence a kernel.

# %% [markdown] tags=["optional"]
# ### Ablation: the three variants of the data
#
# This table repeats the comparison for the wavelet and plain variants. It uses the largest
# profile at which all three were recorded. Judge each difference by the width of the confidence intervals.

# %% tags=["hide-input", "optional"]
variant_records = align_profiles(
    {"augmented": published_record}
    | {
        variant: recorded("qureshi", "figshare", "published", variant=variant)
        for variant in ("wavelet", "plain")
    }
)
table = {
    (name, variant): {
        "Claimed": claim and f"{claim:.2f}%",
        record.source: format_paper_accuracy(record, classifier),
    }
    for name, (classifier, claims) in ablations.items()
    for (variant, record), claim in zip(variant_records.items(), claims, strict=True)
}
styled(pd.DataFrame(table).T, "The paper's Tables 5 and 6, by the paper's accuracy")

# %% [markdown]
# ### Image size and training time
#
# The paper's Table 7 compares four image sizes. Our `course` profile has the smallest, and differs from
# the `paper` profile in nothing else. On a GPU, [`brainmri reproduce`](../book/paper_scale.md) runs any
# size that is missing with the paper's protocol.

# %% tags=["hide-input"]
all_records = find_records(RESULTS_DIRECTORY / "qureshi")
size_records = {
    (record.info.settings["size"], record.info.protocol): record
    for record in all_records
    if record.info.seed == 0 and set(record.info.changes) <= {"size"}
}
table = {
    f"{size} px": {"Claimed": f"{claim:.2f}%"}
    for size, claim in qureshi.SIZE_CLAIMS.items()
}
for (size, _), record in size_records.items():
    column = f"{record.data}, {record.protocol}, {record.folds_title}"
    table[f"{size} px"][column] = format_paper_accuracy(record)
styled(
    pd.DataFrame(table).T,
    "The paper's Table 7, by the paper's accuracy. 64 px is the course profile",
)

# %% tags=["remove-input"]
small_record, large_record = size_records[64, "patient"], size_records[224, "patient"]
size_effect = bootstrap_paired_difference(
    large_record.predictions, small_record.predictions, metrics.accuracy
)
small_losses, large_losses = (
    record.history.groupby("epoch")["validation_loss"].mean()
    for record in (small_record, large_record)
)
say(
    "On unseen patients, going from 64 px to 224 px changes our accuracy by "
    f"{format_percentage_points(size_effect)} points. At 224 px, the mean validation loss "
    f"is lowest in epoch {large_losses.idxmin()}, at {large_losses.min():.2f}, and ends at "
    f"{large_losses.iloc[-1]:.2f}. At 64 px, it is lowest in epoch {small_losses.idxmin()}, "
    f"at {small_losses.min():.2f}, and ends at {small_losses.iloc[-1]:.2f}. The larger "
    "network thus overfits more, which is the probable cause of its lower accuracy."
)

# %% [markdown]
# In the paper's results, 224 px is well above both neighbouring sizes. The authors attribute this to
# lost detail at smaller sizes and to overfitting at the larger one. They also repeat their experiment
# 20 times, with a mean of 98.46%, which suggests that training variance contributed to the 99.24%.
#
# Larger images also cost time. The paper's Figure 8 plots the network's training time, without the
# SVM, against the image size. We have only the paper's text, which gives no values from that figure. It
# says that 224 px takes longer than the smaller sizes, and elsewhere that 20 epochs take 7 minutes and
# 10 seconds on its GTX 1060 GPU, presumably at 224 px.
#
# We can measure the trend for our own implementation. The time of a training step does not depend on
# what the images show, so we use random ones, in a small mini-batch on the CPU. The first step also
# allocates memory, so we take the fastest of three.

# %%
from timeit import repeat


def measure_step_seconds(size, batch_size=4):
    network = qureshi.UltraLight(size)
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.97)
    images = torch.rand(batch_size, 1, size, size)
    targets = torch.randint(3, (batch_size,))

    def run_training_step():
        optimiser.zero_grad()
        F.cross_entropy(network(images), targets).backward()
        optimiser.step()

    return min(repeat(run_training_step, number=1, repeat=3))


step_seconds = pd.Series(
    {size: measure_step_seconds(size) for size in (32, 64, 128, 224)}
)

# %% [markdown] tags=["slide"]
# ### Training time grows with the area of the image
#
# - These are our own measurements, on a CPU.
#
# Notes: Ask for a prediction first: what does doubling the width do to the time? Both the convolutions and the first fully connected layer scale with the number of pixels.

# %% tags=["hide-input", "slide-output"]
relative_times = step_seconds / step_seconds[64]
sizes = np.linspace(32, 224)
figure, (ax,) = create_figure(height=3, title="Measured live on the CPU")
ax.plot(sizes, (sizes / 64) ** 2, "--", color="grey", label="proportional to the area")
ax.plot(relative_times.index, relative_times, "o", label="measured")
ax.set(xlabel="image size (px)", ylabel="step time relative to 64 px")
ax.set(xticks=relative_times.index, ylim=(0, None))
ax.legend()
show(figure, "The time of one UL-DLA training step against the image size.")

# %% tags=["remove-input"]
say(
    f"A step at 224 px took {relative_times[224]:.1f} times as long as a step at 64 px, "
    f"for {(224 / 64) ** 2:.1f} times as many pixels. The work of both the convolutions "
    "and the first fully connected layer is proportional to the area. The measured "
    "ratio also depends on the processor and its load, and may be much smaller on a "
    "GPU, which small images do not keep fully occupied."
)

# %% [markdown] tags=["optional"]
# ### Ablation: one-versus-rest or one-versus-one?
#
# The paper's Table 8 compares the two multiclass schemes on the plain variant, and finds
# one-versus-one slightly better.

# %% tags=["hide-input", "optional"]
schemes = {"One-versus-rest": (None, "98.26%"), "One-versus-one": ("ovo", "98.45%")}
plain_record = variant_records["plain"]
table = {
    name: {
        "Claimed": claim,
        f"Plain: {plain_record.source}": format_paper_accuracy(
            plain_record, classifier
        ),
        f"Augmented: {patient_record.source}": format_paper_accuracy(
            patient_record, classifier
        ),
    }
    for name, (classifier, claim) in schemes.items()
}
styled(pd.DataFrame(table).T, "The paper's Table 8, by the paper's accuracy")

# %% [markdown] tags=["optional"]
# Our results do not distinguish the schemes. The paper's two figures also appear to measure different
# tasks. Its one-versus-one rows score each pair of types separately, and choosing between two classes
# is easier than choosing among three. Both of our rows choose among three.

# %% [markdown] tags=["optional"]
# ### Repeated runs
#
# The paper repeats its experiment 20 times, and reports 98.46 ± 0.28%. The headline of 99.24% is
# therefore well above a typical run, and the authors compare with other work by the lower figure in
# their Table 9, and by the higher one in their Table 12. Each of our repeats has a new seed for the
# split, the augmentation, the weight initialisation and the order of the mini-batches.

# %% tags=["hide-input", "optional"]
repeats = {record.info.seed: record for record in all_records if record.info.seed}
seed_records = list(align_profiles({0: published_record} | repeats).values())
table_metrics = {"Accuracy": metrics.accuracy, "Paper's accuracy": paper_accuracy}
estimates = pd.DataFrame(
    {
        name: [estimate(record.predictions, metric) for record in seed_records]
        for name, metric in table_metrics.items()
    },
    index=[f"Seed {record.info.seed}" for record in seed_records],
)
percentages = 100 * estimates.map(lambda result: result.value)
table = estimates.map(format_estimate)
table.loc["Mean ± SD"] = [
    f"{column.mean():.2f} ± {column.std():.2f}%" for _, column in percentages.items()
]
styled(table, f"{len(seed_records)} runs, not the paper's 20: {seed_records[0].source}")

# %% [markdown] tags=["optional"]
# A small standard deviation shows that a result is repeatable. It does not show that the result holds
# for new patients, because every repeat of a slice-level split has the same data leakage.

# %% [markdown] tags=["optional"]
# ### Inference time and memory
#
# The paper's Table 10 gives the inference time per slice. Each of our runs measures it on the validation
# set in mini-batches of 32, as the fastest of three passes. Reading and resizing the files is excluded.

# %% tags=["hide-input", "optional"]
cost_names = {
    "softmax_ms": "Softmax (ms per image)",
    "svm_ms": "Hybrid SVM (ms per image)",
    "network_mb": "The network's weights (MB)",
    "svm_mb": "The SVM (MB)",
}
table = {"Claimed: 224 px, GTX 1060": ["7.96", "11.69", None, None]}
for name, record in {"Recorded": published_record, "Live": live_record}.items():
    hardware = record.info.hardware.rsplit(",", 1)[0]
    size = record.info.settings["size"]
    title = f"{name}: {record.data}, {record.info.profile}, {size} px, {hardware}"
    table[title] = [f"{record.info.folds[0].details[key]:.1f}" for key in cost_names]
styled(pd.DataFrame(table, index=cost_names.values()), "The paper's Table 10")

# %% [markdown] tags=["optional"]
# We cannot verify the paper's 11.69 ms without its GPU. A recorded run on a GPU
# [shared it with other runs](../book/paper_scale.md), so its time is overstated. The paper's memory figures, 2.1 GB and 2.8 GB, appear to cover its whole GPU process, so
# they are not comparable with ours. The next table shows how the memory grows with the image size. It
# counts four bytes for each parameter, and for each output value of the layers in the four stages.

# %% tags=["hide-input", "optional"]
table = {}
for size, network in networks.items():
    names = [f"stages.{stage}.{layer}" for stage in range(4) for layer in range(3)]
    shapes = trace_shapes(network, (1, size, size), names).values()
    table[f"{size} px"] = {
        "Activations (MB per image)": 4 * sum(map(np.prod, shapes)) / 1e6,
        "Weights (MB)": 4 * count_parameters(network) / 1e6,
    }
styled(pd.DataFrame(table).map("{:.1f}".format), "UL-DLA's memory in float32")

# %% [markdown]
# ## Claimed, as published, and on unseen patients
#
# For a fair comparison we use the paper's own metric, and its claim for the image size that we ran.

# %% [markdown] tags=["slide"]
# ### Claimed, as published, and on unseen patients
#
# - All three numbers use the paper's metric and the same image size.
#
# Notes: Read the two gaps from the claim downwards. Ask which matters more for a new patient, the unusual metric or the split.

# %% tags=["hide-input", "slide-output"]
published_score, patient_score = (
    estimate(record.predictions, paper_accuracy) for record in figshare_records
)
published_accuracy, patient_accuracy = (
    estimate(record.predictions, metrics.accuracy) for record in figshare_records
)
scores = {
    "As published (data leakage), 1 fold": published_score,
    "Unseen patients, 5 folds": patient_score,
}
recorded_size = patient_record.info.settings["size"]
claim = qureshi.SIZE_CLAIMS[recorded_size]
title = (
    f"{patient_record.data}, {patient_record.info.profile}: the paper's accuracy at "
    f"{recorded_size} px"
)
show(
    plot_estimates_against_claim(scores, claim / 100, title),
    "The paper's claim for this size, and the two recorded runs, by its own metric.",
)

# %% tags=["remove-input"]
is_shared = patient_record.predictions["id"].isin(published_record.predictions["id"])
shared_predictions = patient_record.predictions[is_shared]
leakage_effect = bootstrap_paired_difference(
    published_record.predictions, shared_predictions, metrics.accuracy
)
say(
    f"At {recorded_size} px the paper claims **{claim}%**. With its metric and its "
    f"split we reach **{published_score:.1%}**, and on unseen patients "
    f"**{patient_score:.1%}**. The ordinary accuracies of those two runs are "
    f"**{published_accuracy:.1%}** and **{patient_accuracy:.1%}**. On the "
    f"{len(shared_predictions)} slices that both runs tested, the patient-level run "
    f"scores {estimate(shared_predictions, metrics.accuracy).value:.1%}, so data leakage "
    f"accounts for {format_percentage_points(leakage_effect)} points of accuracy."
)
pair = {"Maqsood": recorded("maqsood", "figshare"), "Qureshi": patient_record}
maqsood_record, qureshi_record = align_profiles(pair).values()
difference = bootstrap_paired_difference(
    maqsood_record.predictions, qureshi_record.predictions, metrics.accuracy
)
say(
    "The Maqsood chapter's fine-tuned MobileNetV2 was tested on the same patients in "
    f"the same folds. At the `{maqsood_record.info.profile}` profile, its accuracy is "
    f"higher by {format_percentage_points(difference)} points, although the two papers "
    f"make almost the same claim. Its images have {maqsood_record.info.settings['size']} "
    "px, and it is both deeper and pretrained. We have not separated these effects."
)

# %% [markdown]
# With the paper's metric and its split, we reproduce its result for 64 px, but not its gain at 224 px.
# At either size, two things separate such a result from the accuracy on a new patient. The metric omits
# about a third of the errors, and the split, if we have inferred it correctly, conceals many more.
#
# The same two differences affect the paper's comparison with other work. Its strongest competitor in
# Table 9 is the 97.3% of {cite:t}`diazpernas2021`, a result that we have not rerun. We understand
# second-hand that it comes from the dataset's official folds, which separate the patient IDs. If so, it
# answers a harder question than the claim does.

# %% [markdown] tags=["optional"]
# ### Could our reading explain the gap at 224 px?
#
# The paper omits two details that could matter. The first is the kernel's scale. We divide $f \cdot g$
# by the number of features, but the failure of the paper's order 4 suggests an unscaled kernel. The
# second is the network's input. The paper states a range of 0 to 1, yet it also says that its slices are
# bitmap files, and it selects the lowest learning rate that it tried. Both would fit intensities of 0 to
# 255. Our second reading uses that range, subtracts the training set's mean image, and initialises every
# layer by Glorot's method.
#
# A reading takes about six hours on one CPU thread, and the table says which ones have been run. The
# network's validation accuracy is that of its own softmax after the last epoch. For the kernels, each
# SVM is fitted to the training set alone, and scored on the validation set. We wrote these readings
# after seeing our test score, so none of them replaces the first row.

# %% tags=["hide-input", "optional"]
readings = {"Our reading": {}} | qureshi.READINGS
table = {name: {"Network": "not run"} for name in readings}
for name, changes in readings.items():
    for record in all_records:
        info = record.info
        run_options = (info.protocol, info.profile, info.seed, info.changes)
        if run_options == ("published", "paper", 0, changes):
            accuracy = record.history["validation_accuracy"].iloc[-1]
            table[name] = {"Network": f"{accuracy:.1%}"} | {
                f"SVM, {key.split('_')[0]} kernel": f"{value:.1%}"
                for key, value in info.folds[0].details.items()
                if key.endswith("kernel_validation_accuracy")
            }
styled(
    pd.DataFrame(table).T,
    "Validation accuracy: figshare, published (leaky), paper, fold 1",
)

# %% [markdown]
# ## Error analysis
#
# The SVM classifies a slice by its similarity to training slices, so similar training slices can help
# to explain an error. For each live test slice we find the training slice with the nearest
# standardised features.

# %%
from sklearn.metrics import pairwise_distances_argmin

scaler = pipeline.svm[0]
train_features = pipeline.extract_features(pipeline.preprocess_images(split.train))
test_features = pipeline.extract_features(test_images)
nearest_rows = pairwise_distances_argmin(
    scaler.transform(test_features), scaler.transform(train_features)
)

# %% tags=["hide-input"]
predictions = live_record.predictions.eval("is_correct = label == predicted")
errors_first = predictions.sort_values("is_correct", kind="stable")
examples = errors_first.drop_duplicates("patient").head(4)
test_slices = split.test[examples.index]
nearest_slices = split.train[nearest_rows[examples.index]]
titles = [
    *(examples["label"] + ",\npredicted " + examples["predicted"]),
    *("nearest in training:\n" + nearest_slices.table["label"]),
]
images = np.concatenate([test_slices.images(256), nearest_slices.images(256)])
masks = np.concatenate([test_slices.load_masks(256), nearest_slices.load_masks(256)])
show(
    plot_image_grid(list(map(Panel, images, titles, masks)), live_record.source),
    "A slice from each of four test patients, errors first (top), and its nearest "
    "training slice (bottom).",
)

# %% [markdown]
# In each column, check whether the two slices resemble each other in their tumours, or mainly in the
# plane and the shape of the head. The recorded runs show how the errors of each type change when the
# test patients are unseen.

# %% tags=["hide-input"]
table = {
    label: {
        "Slices that both runs tested": len(group),
        "Errors as published": (group["predicted"] != label).sum(),
        "Errors on unseen patients": (
            shared_predictions.query("label == @label")["predicted"] != label
        ).sum(),
    }
    for label, group in published_record.predictions.groupby("label")
}
caption = (
    f"Errors by ground-truth type: {patient_record.data}, {patient_record.info.profile}"
)
styled(pd.DataFrame(table), caption)

# %% [markdown]
# Relative to their number, meningiomas are misclassified most often under both protocols. The reason may
# be that they are the smallest class, or that a slice's position in the head says little about them. We
# have tested neither explanation.
#
# ## Departures from the paper
#
# The table lists each detail that the paper leaves open, and each change that we made.
#
# | The paper says | We do | Why |
# |---|---|---|
# | An 80:20 split, and also 10-fold cross-validation | `published` tests on one fifth of the slices | Its main tables count 613 test slices |
# | Nothing on whether test slices are augmented | Augment only the training slices | 613 is a fifth of the originals. Only Table 5's augmented row counts 1,225, a fifth of a doubled dataset, so that row may include augmented test samples |
# | No number of augmented samples | One per slice | That gives the doubled dataset |
# | No validation set | Hold out a tenth of the training set. The network does not train on it, but the classifiers do | It provides the learning curves, and nothing is selected on it |
# | A shear of ±0.05, without a unit | Treat it as a slope | In degrees it would have no visible effect |
# | Slices of 512 px, and so 256 px after the wavelet step | Slices of 256 px, and so 128 px | Our copy of the dataset has this size. It is ample for 64 px, but at 224 px our wavelet variant would be blurrier than the paper's |
# | Four stages, with 64, 128 and 256 channels | 64, 128, 256 and 256 channels, with padding | One of the counts must occur twice |
# | 15 layers up to the features | No ReLU after the first fully connected layer | A ReLU there would exceed that count |
# | Nothing on weight initialisation | He initialisation for the convolutions, and Glorot initialisation for the first fully connected layer | Both scale the random weights to preserve the variance of the activations, which matters with so low a learning rate |
# | 13 features, by name only | Eight intensity levels, the right-hand neighbour and the usual formulas, on the network's input image | These are common defaults |
# | Nothing on feature scaling or the SVM's cost | Standardised features, $C = 1$, and kernels scaled by the number of features | These are library defaults. A cost of 10 or 100 did no better on the validation set of one trial |
# | Five random forests | The first 500 to 1,000 trees of one forest | The trees are trained independently |
# | Images of 224 px, and 20 repeats | 224 px at `paper` and 64 px at `course`, and fewer repeats | Computation time |
#
# This command repeats the 64 px run on unseen patients. For 224 px, use `--profile paper` on a GPU:
#
# ```bash
# brainmri run qureshi --data figshare --profile course --out runs/qureshi
# ```

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Recompute a paper's metric from its counts.
# - Haralick features summarise the co-occurrence matrix, and here they added nothing measurable.
# - Dropout and weight decay are regularisers.
# - Flattening makes the parameter count grow with the image's area.
# - Data leakage inflates scores and can reverse a ranking of models.
#
# Notes: Ask which of these checks needed no training at all. The metric and the parameter count can both be checked while reading a paper.

# %% [markdown]
# ## Summary
#
# - A metric's name does not define it. The paper's accuracy omits about a third of the errors, which we
#   could establish from its own counts.
# - Radiomics describes images with handcrafted features. First-order features depend only on the
#   histogram, whereas Haralick features summarise the co-occurrence of neighbouring intensities.
# - Dropout zeroes random activations during training, and weight decay shrinks the weights. Both are
#   regularisers.
# - A network with few layers need not be small. Flattening a feature map makes the parameter count grow
#   with the image's area, as the training time does.
# - An ablation must change one thing at a time. In ours, the SVM accounted for the gain, and the texture
#   features added nothing measurable.
# - With a slice-level split, our reading reproduces the claim for 64 px, but not that for 224 px. That
#   split inflates the scores, and also favours the classifier that does worst on unseen patients.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Why is the paper's accuracy higher than the ordinary accuracy of the same predictions?
#
# - [ ] It gives the largest of the three classes the greatest weight.
# - [ ] It is computed on the training set as well as the test set.
# - [x] Each class's term ignores errors between the other two.
#
# Each term has all the correct predictions in its numerator, but counts only the errors that involve
# its own class. Every error is therefore missing from one of the three terms.

# %% [markdown] tags=["quiz"]
# You randomly shuffle the pixels of a slice. Which feature changes?
#
# - [ ] The standard deviation of the intensities.
# - [x] The contrast of the co-occurrence matrix.
# - [ ] The entropy of the intensity histogram.
# - [ ] The skewness of the intensity histogram.
#
# Shuffling preserves the histogram, and so every first-order feature. It changes which pixels are
# neighbours, which is what the co-occurrence matrix counts.

# %% [markdown] tags=["quiz"]
# What does PyTorch's dropout layer do in evaluation mode?
#
# - [x] It passes every activation through unchanged.
# - [ ] It zeroes the same activations as in the last training step.
# - [ ] It multiplies every activation by the dropout probability.
# - [ ] It zeroes the activations with the smallest values.
#
# Dropout is active only during training, when it also scales up the remaining activations. Their
# expected value is then already correct, so inference needs no adjustment.

# %% [markdown] tags=["quiz"]
# You build UL-DLA for images of twice the width and height. What happens to its parameter count?
#
# - [ ] It stays the same, because convolutions share their weights.
# - [ ] Every layer has about four times as many parameters.
# - [x] Only the first fully connected layer grows, about fourfold.
#
# A convolution's parameter count does not depend on the image size. The flattened feature map becomes
# four times as long, and the fully connected layer has weights for each of its elements.

# %% [markdown] tags=["quiz"]
# Twenty runs with different slice-level splits have a very small standard deviation. What does this show?
#
# - [ ] The accuracy will be similar on new patients.
# - [x] The result is repeatable under this protocol.
# - [ ] The splits are free of data leakage.
# - [ ] The network does not overfit its training patients.
#
# Repeats measure variance, and cannot reveal a bias that they all share. Every slice-level split puts
# slices of the same patients into both the training set and the test set.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: the paper's accuracy of a random classifier
#
# A classifier predicts one of three equally frequent types at random. What is its ordinary accuracy, and
# what is its score under the paper's metric? Table 4 gives the SVM of order 4 a score of 52.89%. How much
# better than chance is that?

# %% [markdown] tags=["solution"]
# A third of the predictions are correct. Each class has false negatives on 2/9 of all slices, and false
# positives on another 2/9. The paper's accuracy is therefore (3/9) / (3/9 + 4/9) = 3/7, or 43%, against
# an ordinary accuracy of 33%. In general, an ordinary accuracy $a$ gives about
# $a / (a + \tfrac23(1-a))$, so 52.89% corresponds to $a \approx 43\%$. The paper's counts agree: 262 of
# 613 predictions are correct. Always predicting the majority class, glioma, would give 285.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: implement the co-occurrence matrix
#
# Write `compute_glcm(image)`, which returns the 8 × 8 matrix $P$ of a uint8 image, using only NumPy. A
# pixel's level is its intensity divided by 32 and rounded down.


# %% tags=["solution"]
def compute_glcm(image):
    # BEGIN SOLUTION
    levels, pair_counts = image // 32, np.zeros((8, 8))
    np.add.at(pair_counts, (levels[:, :-1], levels[:, 1:]), 1)
    return pair_counts / pair_counts.sum()
    # END SOLUTION


# %% tags=["check"]
assert compute_glcm(np.array([[0, 255]], np.uint8))[0, 7] == 1
noise = np.random.default_rng(seed).integers(0, 256, (32, 32), dtype=np.uint8)
assert np.allclose(compute_glcm(noise), qureshi.compute_co_occurrence_matrix(noise))

# %% [markdown] tags=["exercise"]
# ### Exercise 3: make the network light
#
# Replace UL-DLA's flattening by global average pooling. Complete `PooledUltraLight`, so that `fc1` maps the
# 256 channel means to the 1,024 deep features. Then create one as `pooled_network`, train it on the small
# sample below, and assign the result of `Trainer.fit` to `history`. How many parameters does it need at
# 224 px, and what can it no longer represent directly?

# %% tags=["solution"]
from brainmri_lib.training import (
    TensorBatch,
    Trainer,
    TrainingSettings,
    compute_cross_entropy_loss,
)


def sample_tensors(subset, slice_count):
    sample = subset[np.random.default_rng(seed).permutation(len(subset))[:slice_count]]
    return TensorBatch.from_class_names(
        sample.images(32), sample.labels, pipeline.classes
    )


train_set, validation_set = (
    sample_tensors(split.train, 64),
    sample_tensors(split.validation, 16),
)
settings = TrainingSettings(epochs=8, batch_size=16, learning_rate=3e-4, augment=False)
torch.manual_seed(seed)


class PooledUltraLight(qureshi.UltraLight):
    def __init__(self):
        super().__init__(size=32)
        # BEGIN SOLUTION
        self.fc1 = nn.Linear(256, 1024)
        # END SOLUTION

    def extract_features(self, images):
        # BEGIN SOLUTION
        return self.fc1(self.stages(images).mean(dim=(2, 3)))
        # END SOLUTION


# BEGIN SOLUTION
pooled_network = PooledUltraLight()
trainer = Trainer(pooled_network, compute_cross_entropy_loss, train_set, settings, seed)
history = trainer.fit(validation_set)
say(
    f"The network has {count_parameters(pooled_network):,} parameters at every image "
    f"size, against {count_parameters(networks[224]):,} for UL-DLA at 224 px. Its "
    "fully connected layer no longer has separate weights for each position, so it "
    "cannot directly use where in the slice a pattern occurs."
)
# END SOLUTION

# %% tags=["check"]
assert pooled_network.fc1.weight.shape == (1024, 256)
images = np.random.default_rng(seed).integers(0, 256, (2, 48, 48), dtype=np.uint8)
channel_means = run_inference(pooled_network, images, pooled_network.stages).mean(
    (2, 3)
)
weight, bias = (
    value.detach().cpu().numpy() for value in pooled_network.fc1.parameters()
)
actual = run_inference(pooled_network, images, pooled_network.extract_features)
assert np.allclose(actual, channel_means @ weight.T + bias, atol=0.05)
assert history["train_loss"].iloc[-1] < history["train_loss"].iloc[0]

# %% [markdown] tags=["exercise"]
# ### Exercise 4: implement the Haar approximation
#
# Read the optional section on the wavelet variant. Write `compute_ll_band(image)`, which returns the $LL$
# sub-band of one level, without using PyWavelets. Applied twice, it must give the $LL$ sub-band of level 2.
# How does it differ from downsampling the image by averaging?


# %% tags=["solution"]
def compute_ll_band(image):
    # BEGIN SOLUTION
    # It is twice each block's mean, so the two are equal after min-max normalisation.
    height, width = image.shape
    return image.reshape(height // 2, 2, width // 2, 2).sum(axis=(1, 3)) / 2
    # END SOLUTION


# %% tags=["check"]
noise = np.random.default_rng(seed).integers(0, 256, (32, 32), dtype=np.uint8)
expected = qureshi.compute_haar_bands(noise)["LL"]
assert np.allclose(compute_ll_band(compute_ll_band(noise)), expected)

# %% [markdown] tags=["exercise"]
# ### Exercise 5: redundant features
#
# Radiomics features are often redundant, and some of the nine first-order features here are functions of
# the others. Write `derive_features(mean, standard_deviation, pixel_count)`, which returns a dictionary of
# every other feature that you can compute from these three values. Use the names in the chapter's table of
# the 13 features as keys. The optional section on their code has the formulas.


# %% tags=["solution"]
def derive_features(mean, standard_deviation, pixel_count):
    # BEGIN SOLUTION
    return {
        "variance": standard_deviation**2,
        "root mean square": np.hypot(mean, standard_deviation),
        "sum": mean * pixel_count,
        "smoothness": 1 - 1 / (1 + standard_deviation**2),
    }
    # END SOLUTION


# %% tags=["check"]
noise = np.random.default_rng(seed).integers(0, 256, (32, 32), dtype=np.uint8)
expected = qureshi.extract_texture_features(noise)
actual = derive_features(expected["mean"], expected["standard deviation"], noise.size)
assert len(actual.keys() - {"mean", "standard deviation"}) == 4
assert all(np.isclose(value, expected[name]) for name, value in actual.items())

# %% [markdown] tags=["exercise"]
# ### Exercise 6: does the network need training?
#
# Write `evaluate_svm(network, split)`, which fits `qureshi.make_svm()` to the deep features of the training
# set, and returns its accuracy on the test set. The call
# `run_inference(network, pipeline.preprocess_images(subset), network.extract_features)` computes a subset's
# deep features. Evaluate an untrained `UltraLight` on `split_cohort(run.cohort, protocol, fold=1, seed=seed)`
# under both protocols. What does a high score under `published` prove about the training?

# %% tags=["solution"]
from brainmri_lib.data import split_cohort


def evaluate_svm(network, split):
    # BEGIN SOLUTION
    train_features, test_features = (
        run_inference(
            network, pipeline.preprocess_images(subset), network.extract_features
        )
        for subset in (split.train, split.test)
    )
    svm = qureshi.make_svm().fit(train_features, split.train.labels)
    return svm.score(test_features, split.test.labels)
    # END SOLUTION


# BEGIN SOLUTION
torch.manual_seed(seed)
untrained_network = qureshi.UltraLight(run.settings.size)
slice_level_accuracy, patient_level_accuracy = (
    evaluate_svm(untrained_network, split_cohort(run.cohort, name, fold=1, seed=seed))
    for name in ("published", "patient")
)
say(
    f"On fold 1 of {cohort.title}, {profile}, random weights score "
    f"{slice_level_accuracy:.1%} with a slice-level split and "
    f"{patient_level_accuracy:.1%} on unseen patients. The live network, under "
    f"`{protocol}`, scores {evaluate_svm(pipeline.network, split):.1%}. Even random "
    "filters map similar images to similar features, which is all that data leakage "
    "needs. If random weights score about as well as trained ones, as they may after a "
    "short training run, the accuracy is no evidence that the training was useful."
)
# END SOLUTION

# %% tags=["check"]
reference_svm = qureshi.make_svm().fit(train_features[:, :1024], split.train.labels)
expected = reference_svm.score(test_features[:, :1024], split.test.labels)
assert abs(evaluate_svm(pipeline.network, split) - expected) < 0.01

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
