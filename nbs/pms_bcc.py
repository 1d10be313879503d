# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # PMS-BCC: random skip connections, ant lion search and greedy training
#
# Many papers combine several techniques into one system, and report the score of the whole.
# The "predictive modelling system" for brain cancer classification, PMS-BCC
# {cite:p}`pmsbcc2024`, combines three: a deep network with random skip connections, feature
# selection by a nature-inspired search, and training one layer at a time. In this chapter we
# implement each technique, and then remove or replace it to measure what it contributes.
#
# By the end of this chapter you can:
#
# - measure vanishing gradients, and prevent them with He initialisation or residual
#   connections;
# - select features with a metaheuristic, and compare it fairly with random search;
# - pretrain a network layer by layer, with labels or with autoencoders;
# - test a claimed gain with a paired confidence interval, and judge what 200 slices can show.
#
# **You need** [Your first network](first_network) and
# [Evaluation and data leakage](measuring). [The Maqsood chapter](maqsood) is helpful, but not
# required. **Allow** three hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for tcga_lgg
protocol = "patient"  # "patient" or "published"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the live runs and the exercises' inputs

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from brainmri_lib.evaluation import bootstrap_paired_difference, estimate, metrics
from brainmri_lib.plots import (
    BLUE,
    GREEN,
    ORANGE,
    RED,
    Panel,
    build_ablation_table,
    build_metric_table,
    build_settings_table,
    build_validation_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_block_diagram,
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
# A glioma's [grade](mri) guides its treatment, but determining the grade requires a tissue
# sample. It would be valuable to predict it from a scan. The paper defines two tasks. We call
# the classification of a slice as normal or abnormal *detection*, and its classification as
# normal, low grade or high grade *grading*. Both tasks use the same pipeline.

# %% [markdown] tags=["slide"]
# ### PMS-BCC chains an extractor, a selector and a classifier
#
# - Each stage uses a technique that we can test separately.
#
# Notes: Name the three techniques: random skip connections, ant lion search and greedy
# training. Ask what experiment would show that each of them is needed.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Preprocess": "Resize, normalise and augment a slice",
    "Extract": "VGG16 with random skip connections",
    "Select": "Ant lion search for a subset of features",
    "Classify": "A network that is trained layer by layer",
}
show(plot_flowchart(steps), "The pipeline of PMS-BCC.")

# %% [markdown]
# For detection on 200 axial slices, the paper claims an accuracy of **93.1%** with conventional
# training and **98.6%** with greedy layer-wise training, a gain of 5.5 percentage points.
#
# Our copy of the paper lacks its authors' names, its figures, its table of hyperparameters and
# its results. The two claims come from its published abstract. We know neither its claim for
# grading nor how it split its slices, so this reimplementation rests on more assumptions than
# those of the other papers. They are all listed
# [at the end](#where-we-departed-from-the-paper).
#
# ## The data
#
# The paper's slices come from REMBRANDT, a glioma collection that is reported to be under
# controlled access. It uses 200 slices that an earlier study selected, and our copy does
# not list them, so **nothing in this chapter tests the claims on the paper's own data**.
#
# We use `tcga_lgg` {cite:p}`buda2019` instead, which has axial FLAIR slices of 110 patients. A
# glioma is bright in this MRI sequence. The dataset differs from the paper's in two important
# ways. Its "normal" slices are the tumour-free slices of patients who have a tumour. It also
# contains only grades II and III, which look much more alike than the low and high grades of a
# dataset that includes grade IV. The next cell loads it, and labels it for each task.

# %%
from brainmri_lib import load_cohort
from brainmri_lib.papers import pms_bcc

cohort = load_cohort("tcga_lgg" if data == "real" else "practice_flair")
detection_cohort = pms_bcc.label_for_detection(cohort)
grading_cohort = pms_bcc.label_for_grading(cohort)

# %% tags=["hide-input"]
tables = {"detection": detection_cohort.table, "grading": grading_cohort.table}
groups = pd.concat(tables, names=["task"]).groupby(["task", "label"])
counts = groups["patient"].agg(slices="size", patients="nunique")
styled(
    counts.rename_axis([None, None]),
    f"{cohort.title}. One patient can contribute both normal and tumour slices",
)

# %% [markdown] tags=["slide"]
# ### We test detection and grading on FLAIR slices
#
# - The paper's 200 slices are not listed.
# - Grades II and III look very similar.
#
# Notes: Let the class try to tell the two grades apart. A reimplementation on other data
# tests the method, but cannot refute the claimed figure.

# %% tags=["hide-input", "slide-output"]
sample_rows = grading_cohort.table.groupby("label").sample(4, random_state=2).index
samples = grading_cohort[sample_rows]
panels = list(map(Panel, samples.images(256), samples.labels, samples.load_masks(256)))
show(
    plot_image_grid(panels, cohort.title),
    "Four random slices of each class, with their ground-truth masks.",
)

# %% [markdown]
# ### Slice position is a shortcut
#
# A *shortcut* is a feature that predicts the label in a dataset without being what the model
# should detect. A scan starts below the brain and ends above the scalp, so its first and last
# slices are almost empty and always normal. Both tasks therefore exclude a slice if the head
# covers less than 15% of it. Among the remaining slices, the position in the scan still carries
# information about the label, as a histogram shows.

# %%
from brainmri_lib.evaluation import compute_slice_positions

slice_positions = compute_slice_positions(detection_cohort)[:, 0]

# %% [markdown] tags=["slide"]
# ### Slice position alone predicts the label
#
# - A detector must beat a baseline that sees only the position.
#
# Notes: Tumours are rare in the lowest and the highest slices. Ask whether a CNN could
# infer the position from the image, and what accuracy would then count as chance.

# %% tags=["hide-input", "slide-output"]
figure, (ax,) = create_figure(height=2.6, title=cohort.title)
classes = detection_cohort.classes
groups = [slice_positions[detection_cohort.labels == label] for label in classes]
ax.hist(groups, np.linspace(0, 1.001, 12), label=classes)
ax.set(
    xlabel="slice position, from the scan's first slice to its last", ylabel="slices"
)
ax.legend()
show(figure, "The distribution of slice positions in each class.")

# %% [markdown]
# A CNN can infer the position from the anatomy. Every run therefore also fits a baseline
# that sees no pixels: *logistic regression*, which is one linear layer with a softmax, on
# the position and its square. A useful detector has to beat this baseline, and not only the
# majority class.

# %% [markdown] tags=["optional"]
# ### Which slices are excluded?
#
# The exclusion rule thresholds a thumbnail of the slice, and measures its largest connected
# component. It never uses the label. The figure shows slices on both sides of the limit.

# %% tags=["optional"]
show_source(pms_bcc.compute_head_fraction)
head_fractions = np.array(
    [pms_bcc.compute_head_fraction(image) for image in cohort.images(256)]
)
sorted_rows = np.argsort(head_fractions)

# %% tags=["hide-input", "optional"]
excluded_count = len(cohort) - len(detection_cohort)
example_rows = sorted_rows[np.linspace(0, 2 * excluded_count + 5, 6).astype(int)]
titles = [
    f"{fraction:.0%}: {'included' if fraction >= pms_bcc.MIN_HEAD_FRACTION else 'excluded'}"
    for fraction in head_fractions[example_rows]
]
panels = list(map(Panel, cohort[example_rows].images(256), titles))
show(
    plot_image_grid(panels, cohort.title, column_count=6),
    f"Slices near the threshold. {excluded_count} of {len(cohort):,} are excluded.",
)

# %% [markdown]
# ## Preprocessing
#
# Our copy names no preprocessing, and mentions augmentation without any details. We downsample
# each slice and apply min-max intensity normalisation, because some patients' scans are much
# darker than others. During training we add the library's
# [standard augmentation](first_network). A `Run` applies an experiment to a dataset under a
# protocol, and its `settings` hold the hyperparameters of the chosen profile.

# %%
from brainmri_lib import Run
from brainmri_lib.training import TensorBatch, augment_batch

run = Run(
    pms_bcc.CLASSIFICATION, cohort, protocol, profile, task="detection", seed=seed
)
example = samples[[5]]
preprocessed = pms_bcc.PmsBccClassifier(run.settings).preprocess_images(example)
torch.manual_seed(0)
two_copies = torch.tensor(preprocessed / 255).float().expand(2, 1, -1, -1)
augmented_batch = augment_batch(TensorBatch(two_copies))

# %% tags=["hide-input"]
size = run.settings.size
images = [example.images(256)[0], example.images(size)[0], preprocessed[0]]
images += list(augmented_batch.images[:, 0].numpy())
titles = ["original", f"{size} px", "normalised", "augmented", "augmented"]
show(
    plot_image_grid(list(map(Panel, images, titles)), cohort.title, column_count=5),
    "One slice after each preprocessing step, and two augmented samples.",
)

# %% [markdown]
# ## The feature extractor
#
# ### VGG16
#
# *VGG16* {cite:p}`simonyan2015` is a classic CNN with a very regular design. It has
# thirteen 3 × 3 convolutions with ReLU activations, in five blocks of 64, 128, 256, 512 and
# 512 channels. After each block, max pooling halves the height and the width. Three fully
# connected layers bring the total to 16, but PMS-BCC uses only the convolutional part, as a
# *feature extractor*: its flattened output is the feature vector of the slice.
#
# Our conclusions will rest on *recorded* runs, which are longer cross-validations on the real
# dataset whose predictions are stored with the library. The diagram shows their extractor. To
# save time, its channel counts are multiplied by a `width` below 1, and its input is small.

# %% tags=["hide-input"]
from brainmri_lib.models import trace_shapes
from brainmri_lib.results import recorded

load_detection_record = partial(
    recorded, "pms-bcc", "tcga_lgg", task="detection", profile="course"
)
published_record = load_detection_record("published")
patient_record = load_detection_record("patient")
recorded_details = patient_record.info.folds[0].details
recorded_size, recorded_width = map(patient_record.info.settings.get, ("size", "width"))
extractor = pms_bcc.RandomSkipVGG(
    recorded_size, 2, recorded_details["skips"], recorded_width
)
input_shape = (1, recorded_size, recorded_size)

layers, skip_connections, previous_name, layer_number = {}, [], "input", 0
for index, layer in enumerate(extractor.layers):
    name = f"layers.{index}"
    if isinstance(layer, pms_bcc.SkipConvolution):
        layer_number += 1
        addition = "add input, " if layer.has_skip else ""
        layers[name] = f"Convolution {layer_number}, {addition}ReLU"
        if layer.has_skip:
            skip_connections.append((previous_name, name))
    else:
        layers[name] = "2 × 2 max pooling"
    previous_name = name
layers |= {
    "pool": "2 × 2 max pooling, flatten",
    "head": "Linear head, for training only",
}
show(
    plot_network_diagram(extractor, input_shape, layers, skip_connections),
    "The extractor of the recorded runs. Every convolution is 3 × 3, and the dashed arcs "
    "are the skip connections that these runs sampled.",
)

# %% [markdown]
# ### Vanishing gradients and skip connections
#
# Backpropagation reaches the first layer only by passing through all the others, and each
# of them multiplies the gradient by some factor. If these factors are below 1, the gradient
# shrinks exponentially with depth, and the first layers hardly learn. This is the
# *vanishing gradient* problem.
#
# The paper's remedy is the *residual connection* of the ResNet architecture, which adds a
# layer's input $x$ to its output. The derivative of that sum contains an identity term, so part
# of the gradient bypasses the weights. The paper calls this a skip connection. Unlike the skip
# connections of a U-Net, it adds the feature maps instead of concatenating them. With
# $W * x + b$ for the convolution,
#
# $$
# y = \operatorname{ReLU}(W * x + b)
# \qquad \text{becomes} \qquad
# y = \operatorname{ReLU}\Big(\frac{W * x + b + x}{\sqrt 2}\Big) .
# $$
#
# The paper says only that its skip connections are "random". Its Figure 2, which we lack, may
# show their positions. We give each convolution after the first a skip connection with a
# probability of 0.5. This choice is sampled once from the run's seed, and then stays fixed. If
# a convolution increases the channel count, we pad $x$ with channels of zeros. The division by
# $\sqrt 2$ is our addition, and we explain it below. In the code, `normalise` is the identity,
# except in [a variant](#is-the-gap-our-mistake) with batch normalisation.

# %% [markdown] tags=["slide"]
# ### Gradients can vanish exponentially with depth
#
# $$
# y = \operatorname{ReLU}\Big(\frac{W * x + b + x}{\sqrt 2}\Big)
# $$
#
# - Each layer multiplies the gradient by a factor.
# - A residual connection adds the input, so part of the gradient bypasses the weights.
# - He initialisation sets the weights' variance to $2 / n$, which makes the factor about 1.
#
# Notes: Ask what twelve factors of 0.4 multiply to. The division by the square root of two
# is our addition, and keeps the variance of the sum constant.

# %% [markdown] tags=["slide"]
# ### A skip connection adds a convolution's input to its output
#
# Notes: Point at the sum and at the division. If the convolution increases the channel
# count, the input is padded with channels of zeros so that the shapes match.

# %% tags=["slide-output"]
show_source(pms_bcc.SkipConvolution.forward)

# %% [markdown]
# The class `RandomSkipVGG` stacks these layers. Its `skip_layers` are the numbers of the
# convolutions that have a skip connection. The figure after the listing summarises its five
# blocks.

# %%
show_source(pms_bcc.RandomSkipVGG.__init__)

# %% [markdown] tags=["slide"]
# ### The extractor is VGG16 with random skip connections
#
# - Each block halves the resolution.
# - The skip connections are sampled once, before training.
#
# Notes: Follow the shapes from the input to the feature vector. These are the skip
# connections of the recorded runs, whose network is narrower than the original VGG16.

# %% tags=["hide-input", "slide-output"]
block_numbers = [range(1, 3), range(3, 5), range(5, 8), range(8, 11), range(11, 14)]
pooling_names = [name for name in layers if "pooling" in layers[name]][:-1]
shapes = trace_shapes(
    extractor, input_shape, [*pooling_names, "pool.0", "pool", "head"]
)
*block_shapes, feature_shape, logit_shape = (
    " × ".join(map(str, shape)) for shape in shapes.values()
)
labels = ["Input\n" + " × ".join(map(str, input_shape))]
for numbers, shape in zip(block_numbers, block_shapes, strict=True):
    skips = ", ".join(str(n) for n in numbers if n in recorded_details["skips"])
    labels.append(
        f"Layers {numbers[0]} to {numbers[-1]}\nskips: {skips or 'none'}\n{shape}"
    )
labels += [f"Flatten\n{feature_shape}", f"Linear head\n{logit_shape}"]
positions = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1.4), (2, 1.4), (1, 1.4), (0, 1.4)]
nodes = {
    label: (*position, label) for label, position in zip(labels, positions, strict=True)
}
show(
    plot_block_diagram(nodes, list(pairwise(nodes))),
    "The five blocks of convolutional layers, with their shapes after max pooling.",
)

# %% [markdown]
# ### He initialisation
#
# The weight initialisation offers a second remedy. A neuron with $n$ inputs sums $n$
# products, so weights of variance $\sigma^2$ multiply the mean square of the signal by
# $n \sigma^2$, and the ReLU then halves it. *He initialisation* {cite:p}`he2015` samples
# the weights with $\sigma^2 = 2 / n$, which makes the overall factor 1. The same argument
# applies to the gradient. PyTorch's default has $\sigma^2 = 1 / (3n)$, which gives a factor
# of 1/6 per layer.
#
# The paper uses He initialisation as well as skip connections, so does its network have
# vanishing gradients at all? We can measure that with one forward and one backward pass before
# any training. A *forward hook* is a function that PyTorch calls with a layer's output. We use
# hooks to collect the output of each convolution, and then compute the gradient of the loss
# with respect to it. The loss is the paper's squared error, which we define with the classifier
# below.

# %%
from brainmri_lib.models import apply_he_initialisation
from brainmri_lib.training import compute_squared_error_loss

subset = detection_cohort[:: len(detection_cohort) // 16]
batch = TensorBatch.from_class_names(
    subset.images(64) / np.float32(255), subset.labels, subset.classes
)


def measure_gradient_norms(skip_probability, use_he_initialisation, seed):
    skip_layers = pms_bcc.sample_skip_connections(skip_probability, seed)
    torch.manual_seed(seed)
    network, outputs = pms_bcc.RandomSkipVGG(64, 2, skip_layers, width=0.25), []
    if use_he_initialisation:
        apply_he_initialisation(network)
    for layer in network.layers:
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: outputs.append(output))
    loss = compute_squared_error_loss(network(batch.images), batch)["loss"]
    return [gradient.norm().item() for gradient in torch.autograd.grad(loss, outputs)]


# %% [markdown] tags=["slide"]
# ### He initialisation alone prevents vanishing gradients
#
# - Skip connections help with the default initialisation.
# - With He initialisation, the gradient does not shrink.
#
# Notes: Read each line from right to left, in the direction of backpropagation, and note
# the logarithmic axis. This measurement concerns only the start of training.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(1, 2, height=3.2, title=cohort.title)
skip_probabilities = {"no skips": 0, "random skips": 0.5, "every skip": 1}
initialisations = {False: "PyTorch's default initialisation", True: "He initialisation"}
for ax, (use_he_initialisation, title) in zip(
    axes, initialisations.items(), strict=True
):
    for (name, probability), colour in zip(
        skip_probabilities.items(), (BLUE, ORANGE, GREEN), strict=True
    ):
        norms = [
            measure_gradient_norms(probability, use_he_initialisation, trial_seed)
            for trial_seed in range(5)
        ]
        lines = ax.semilogy(
            range(1, 14), np.transpose(norms), color=colour, linewidth=1
        )
        lines[0].set_label(name)
    ax.set(title=title, xlabel="convolution", xticks=range(1, 14, 2))
axes[1].sharey(axes[0])
axes[1].autoscale(axis="y")
axes[0].set_ylabel("gradient norm")
axes[0].yaxis.set_major_formatter("{x:.0e}")
axes[1].legend()
show(figure, "Gradient norm by depth at the start of training, for five seeds each.")

# %% [markdown]
# Read each line from right to left, in the direction of backpropagation. With the default
# initialisation and no skip connections, the gradient shrinks by a factor of tens of
# thousands, and skip connections recover much of that loss. With He initialisation it does
# not shrink, even without skip connections. At the start of training, the two techniques
# therefore solve the same problem. Skip connections could still help later in training,
# which we test below.
#
# The two techniques also interfere. He initialisation already preserves the variance of the
# signal, so adding the input roughly doubles it at each skip connection. The untrained network
# then has large logits, so its softmax is *saturated*: the probabilities are close to 0 or 1.
# There the gradient of the squared error is almost zero, even for a wrong prediction (Exercise
# 2). The division by $\sqrt 2$ restores the variance. Without it, most of our trials at the
# paper's learning rate predicted a single class throughout training.
#
# Large updates can saturate the softmax too. One step of gradient descent changes a logit by
# an amount proportional to the learning rate and to the squared norm of the head's input. At
# VGG16's original size the head has 49 times as many inputs as in our recorded runs, so the
# `paper` profile trains the extractor at a learning rate of 0.01 instead of 0.1. A saturated
# network is easy to recognise: on two balanced classes, its squared error stays at 0.5.
#
# ## Feature selection
#
# ### Wrappers and filters
#
# The extractor produces hundreds of features, or 25,088 at VGG16's original size. *Feature
# selection* keeps a subset of them, to make the classifier smaller and less prone to
# overfitting. A *filter method* ranks the features by a statistic, without training a
# classifier. A *wrapper method* scores each candidate subset by the error of a classifier
# that uses it. PMS-BCC is a wrapper method. Its equation 10 scores a subset $X$ of the $N$
# features by
#
# $$
# f(X) = 0.8 \times \text{error}(X) + 0.2 \times \frac{|X|}{N} .
# $$
#
# This objective is called the *fitness*, and lower values are better. To obtain the error
# cheaply, we use a *k-nearest-neighbour classifier*, which predicts the majority label of
# the $k = 5$ most similar training slices and needs no optimisation. We measure its error
# on the validation set. **The test set plays no part in the selection.** Selecting features
# on all the data is a classic form of data leakage (Exercise 6).

# %% [markdown] tags=["slide"]
# ### A wrapper method scores subsets with a classifier
#
# $$
# f(X) = 0.8 \times \text{error}(X) + 0.2 \times \frac{|X|}{N}
# $$
#
# - The error is measured on the validation set, never on the test set.
# - There are $2^N$ subsets, and the fitness has no gradient.
# - A filter method ranks the features by a statistic instead.
#
# Notes: Lower fitness is better. Ask how much accuracy this objective would give up to drop
# a tenth of the features, which is Exercise 1.

# %% [markdown]
# ### The ant lion optimiser
#
# There are $2^N$ subsets, so we cannot evaluate them all, and the fitness has no gradient.
# A *metaheuristic* is a general search strategy for such problems. It needs only the values
# of the objective, and does not guarantee an optimum. It must balance *exploration* of new
# regions against *exploitation*, the refinement of the best solutions so far.
#
# The *ant lion optimiser* {cite:p}`mirjalili2015` is a metaheuristic that is named after an
# insect that traps ants in a pit. It keeps a *population* of the best positions so far, called
# *ant lions*, of which the very best is the *elite*. The new candidate positions are called
# *ants*. There are as many ants as ant lions. The population starts at random positions between
# the lower bound $l$ and the upper bound $u$ of the coordinates. In iteration $t$ of $T$, each
# ant is generated in four steps:
#
# 1. **Select two ant lions.** One is the elite. The other is sampled by *roulette wheel
#    selection*, which gives a better fitness a higher probability.
# 2. **Place an interval around each** (equations 4 to 7). For an ant lion at $A$, this
#    *trap* extends from $A \pm l / I$ to $A \pm u / I$, with random signs. The ratio $I$ is
#    1 in the first tenth of the iterations, and then $1 + 10^v \, t / T$. The exponent $v$
#    becomes 2, 3, 4, 5 and 6 after 10%, 50%, 75%, 90% and 95% of the iterations.
# 3. **Sample a point in each trap** (equations 1 to 3). For each coordinate, generate a
#    *random walk*, which is the cumulative sum of $T$ random steps of $\pm 1$. Rescale the
#    walk to span the trap, and take its position at step $t$.
# 4. **Average the two points** (equation 8).
#
# The ants and the ant lions are then ranked together, and the better half become the next
# population (equation 9).

# %% [markdown] tags=["slide"]
# ### The ant lion optimiser samples around its best solutions
#
# - A metaheuristic needs only the values of the objective.
# - The population holds the best positions so far.
# - Each candidate averages two random points: one near the elite, and one near another good position.
# - The sampling intervals shrink, so exploration turns into exploitation.
#
# Notes: Describe the algorithm without the insects first, and then give the paper's names.
# Ask what is left that distinguishes it from a random local search.

# %%
show_source(pms_bcc.run_ant_lion_search)

# %% [markdown]
# To watch the search, we apply it to a function of two variables with many local minima.
# Its global minimum is at (2, −1). We log every position that the search evaluates.


# %%
def compute_objective(position):
    offset = np.asarray(position) - [2, -1]
    return np.sum(offset**2 + 3 - 3 * np.cos(2 * np.pi * offset), axis=-1)


def evaluate_and_log(position):
    evaluated_positions.append(position)
    return compute_objective(position)


evaluated_positions, bounds, rng = [], np.full(2, 5.0), np.random.default_rng(0)
search = pms_bcc.run_ant_lion_search(evaluate_and_log, -bounds, bounds, 20, 50, rng)
best_position, _ = list(search)[-1]

# %% [markdown] tags=["slide"]
# ### The search explores briefly, and then refines one minimum
#
# - The traps shrink abruptly after a tenth of the iterations.
#
# Notes: Compare iterations 5 and 6, between which the traps first shrink. Ask whether the
# population can still leave a local minimum after that.

# %% tags=["hide-input", "slide-output"]
figure, axes = create_figure(
    1, 4, height=2.4, title="A synthetic test function (lighter is lower)"
)
grid = np.dstack(np.meshgrid(*[np.linspace(-5, 5, 200)] * 2))
ant_positions = np.reshape(evaluated_positions, (-1, 20, 2))  # iteration, ant, axis
for ax, iteration in zip(axes, (0, 5, 6, 30), strict=True):
    ax.imshow(compute_objective(grid), "gray_r", extent=(-5, 5, -5, 5), origin="lower")
    ax.plot(*ant_positions[iteration].T, ".", color=RED)
    ax.set(title=f"iteration {iteration}", xticks=[-4, 0, 4], yticks=[-4, 0, 4])
show(figure, "The 20 ants. The search ends at ({:.2f}, {:.2f}).".format(*best_position))

# %% [markdown]
# The traps shrink abruptly. After a tenth of the iterations they are over ten times
# smaller, and after half of them five hundred times smaller. The search thus explores only
# briefly, and then refines its best solution even if that is a local minimum, as it is
# here. On five standard test functions, our implementation is as good as a public one
# ([the speed page](../book/speed.md#against-peers) has the results).
#
# To select features, we give each feature one coordinate between 0 and 1, and keep the
# feature if its coordinate exceeds 0.5. A metaheuristic should be compared with simpler
# methods at the same cost, so two baselines receive the same fitness function and the same
# budget of evaluations:
#
# - *Random search* samples subsets independently. For each subset it samples a probability, and
#   includes every feature with that probability.
# - A *univariate filter* ranks each feature by its ANOVA F statistic, the ratio of its variance
#   between the classes to its variance within them. The fitness only decides how many to keep.

# %% [markdown] tags=["optional"]
# ### The code of the random walks and the selectors
#
# The first listing has the helper functions of the ant lion optimiser. The second has the
# fitness function, which the base class `SubsetSelector` defines, and the three searches
# that call it.

# %% tags=["hide-input", "optional"]
show_source(
    pms_bcc.compute_shrinkage_ratio,
    pms_bcc.select_by_roulette,
    pms_bcc.sample_random_walks,
    pms_bcc.compute_walk_positions.py_func,
)
show_source(
    pms_bcc.SubsetSelector.fit,
    pms_bcc.AntLionSelector,
    pms_bcc.RandomSelector,
    pms_bcc.RankingSelector,
)

# %% [markdown]
# ## The classifier
#
# The selected features are standardised, and passed to a *multilayer perceptron* (MLP): a
# sequence of fully connected layers with ReLU activations. Its size is in the table that we
# lack, so we assume four hidden layers of 128 units.

# %% [markdown] tags=["slide"]
# ### The classifier is a multilayer perceptron
#
# - Its input is the subset of features that the search selected.
#
# Notes: The sizes are our assumption, since our copy of the paper lacks its table of
# hyperparameters. Ask whether four hidden layers are enough for gradients to vanish.

# %% tags=["hide-input", "slide-output"]
selected_count = recorded_details["ant_lion"]["kept"]
perceptron = pms_bcc.build_classifier(selected_count, 2, run.settings.classifier)
layers = {str(index): "Linear, ReLU" for index in range(len(perceptron) - 1)}
layers[str(len(layers))] = "Linear, to one logit per class"
show(
    plot_network_diagram(perceptron, (selected_count,), layers),
    "The classifier, for the features that were selected in the first recorded fold.",
)

# %% [markdown]
# Unusually for a classifier, the loss is the *mean squared error* between the softmax
# probabilities $\hat y$ and the targets $y$, which are 1 for the true class and 0 for the
# others. Equation 12 averages over $n$ terms, which we take to be one for each class of each
# slice in the mini-batch:
#
# $$
# L = \frac{1}{n} \sum_{i=1}^{n} (y_i - \hat y_i)^2 .
# $$
#
# ### Greedy layer-wise pretraining
#
# Conventional training updates all the layers together from their random initialisation.
# *Greedy layer-wise pretraining* {cite:p}`bengio2007` first trains one hidden layer with a
# temporary output layer, called a *head*. It then freezes that hidden layer, discards the
# head, and trains the next hidden layer on the frozen layer's output. Each stage is a
# shallow network, so its gradient cannot vanish through depth. The procedure is called
# greedy because each stage ignores the layers that will follow. Finally, all the layers are
# trained together, which is called *fine-tuning*.

# %% [markdown] tags=["slide"]
# ### Greedy pretraining trains one layer at a time
#
# - A supervised head predicts the class.
# - An autoencoder's head reconstructs the layer's input, and needs no labels.
#
# Notes: Each row is one stage, and only its trainable boxes receive updates. The method was
# introduced before He initialisation and residual connections made deep networks easy to
# train.

# %% tags=["hide-input", "slide-output"]
stages = [
    ["Stage 1:\nfeatures", "Layer 1\ntrainable", "Temporary\nhead"],
    ["Stage 2:\nfeatures", "Layer 1\nfrozen", "Layer 2\ntrainable", "Temporary\nhead"],
    [
        "Fine-tuning:\nfeatures",
        "Layer 1\ntrainable",
        "Layer 2\ntrainable",
        "Output\nlayer",
    ],
]
nodes, edges = {}, []
for row, labels in enumerate(stages):
    stage = {
        f"{row}.{column}": (column, row, text) for column, text in enumerate(labels)
    }
    nodes |= stage
    edges += pairwise(stage)
show(
    plot_block_diagram(nodes, edges),
    "Greedy layer-wise pretraining of two hidden layers. Each row is one stage.",
)

# %% [markdown]
# The paper describes two kinds of pretraining:
#
# - In *supervised* pretraining, each head predicts the class.
# - In *unsupervised* pretraining, each stage is an *autoencoder*: a network that is trained
#   to reconstruct its own input. The hidden layer learns to preserve the information in
#   that input, and no labels are needed.
#
# Our copy does not say which kind produced the result. We implement both, and use the
# supervised kind in our main result. In the code, freezing a layer amounts to replacing the
# dataset with that layer's activations. The last supervised head is kept as the output layer.

# %%
show_source(pms_bcc.pretrain_hidden_layers)

# %% [markdown]
# ## Training
#
# We use plain stochastic gradient descent (SGD), with the paper's *reduce-on-plateau*
# schedule. The learning rate starts at 0.1, and is divided by ten whenever the validation
# accuracy stops improving. The paper reports four reductions and 245 epochs. We reduce the
# rate after `patience` epochs without a new best accuracy, and stop at the fifth plateau or
# after 245 epochs.
#
# Feature selection needs features that no longer change, so we fit the stages in sequence:
#
# 1. Train the extractor through its linear head, with the same loss and schedule, and
#    freeze it.
# 2. Run the three feature selectors on the standardised features.
# 3. Train six classifiers: the paper's, and five *ablations*, each of which removes or
#    replaces one component.
#
# In the table, `ants` and `iterations` set the budget of each selector, and `layer_steps` is the
# minimum number of updates in each stage of pretraining.

# %% tags=["hide-input"]
table = build_settings_table(pms_bcc.CLASSIFICATION, profile)
names = ["size", "width", "epochs", "patience", "batch_size", "ants", "iterations"]
names += ["classifier.epochs", "classifier.patience", "classifier.layer_steps"]
styled(table.loc[names], "The hyperparameters. The first five are the extractor's")

# %% [markdown]
# Under the `published` protocol, a run samples 200 slices, with equally many of each class,
# and assigns them to five folds regardless of their patients. **This slice-level split is
# our assumption.** Under the `patient` protocol, a run uses all the slices and a
# patient-level split. The `quick` profile first samples 90 patients, and trains on about 44
# of them. We now train the whole pipeline on the first fold.

# %%
pipeline, live_record = run.fit_fold(1)

# %% tags=["hide-input"]
detection_records = {
    "As published": published_record,
    "Unseen patients": patient_record,
    "Live": live_record,
}


def select_history(record, network):
    return replace(record, history=record.history.query("network == @network"))


extractor_records = [
    select_history(record, "extractor")
    for record in (live_record, published_record, patient_record)
]
show(
    plot_training_curves(extractor_records, "accuracy"),
    "The extractor's training curves for detection: the live run, then the recorded "
    "runs with a line for each fold.",
)

# %% [markdown]
# The recorded curves flatten when the learning rate is reduced. Under the `published`
# protocol this happens early, because the schedule depends on only 16 validation slices.
# One epoch can score highly on so few slices by chance, and no later epoch improves on it.
# The extractor then stops while it still misclassifies about one in six augmented training
# slices, which is underfitting. We try a larger `patience` below.

# %% [markdown] tags=["optional"]
# ### The code of the training procedure
#
# The method `fit` runs the three steps. `train_classifier` trains one MLP, `train_stage`
# runs one stage of its pretraining, and `Plateau` implements the schedule.

# %% tags=["hide-input", "optional"]
from brainmri_lib.training import Plateau

show_source(pms_bcc.PmsBccClassifier.fit)
show_source(pms_bcc.build_classifier, pms_bcc.train_classifier, pms_bcc.train_stage)
show_source(Plateau)

# %% [markdown]
# ## What does each component contribute?
#
# ### The ant lion optimiser
#
# A low fitness does not yet imply a good classifier. The search has selected, from many
# candidates, the subset that best suits the validation slices, so its validation accuracy is
# optimistic. This is a selection bias that arises from choosing a model, and not from choosing
# patients. Only the test set is free of it. In the table, every subset is tested with the same
# greedily trained MLP.

# %% [markdown] tags=["slide"]
# ### Random search selects features as well as the ant lions
#
# - All three selectors have the same fitness function and budget.
#
# Notes: Compare the ant lion row with the two baselines, and look at the confidence
# intervals. Then compare each validation accuracy with its test accuracy.

# %% tags=["hide-input", "slide-output"]
search_names = {
    "ant_lion": "Ant lion optimiser",
    "random": "Random search",
    "ranking": "Filter",
}


def get_predictions(record, variant):
    """Return a variant's predictions. Those of the main variant are in `predicted`."""
    column = (
        "predicted" if variant in ("ant_lion", "greedy") else f"predicted_{variant}"
    )
    return record.predictions.assign(predicted=record.predictions[column])


def format_accuracy(record, variant):
    return format_estimate(estimate(get_predictions(record, variant), metrics.accuracy))


def format_gain(record, variant, baseline):
    difference = bootstrap_paired_difference(
        get_predictions(record, variant),
        get_predictions(record, baseline),
        metrics.accuracy,
    )
    return format_percentage_points(difference)


def build_selection_table(record):
    fold_details = [fold.details for fold in record.info.folds]
    rows = {
        "All features": {
            "Features": f"{fold_details[0]['features']}",
            "Test accuracy": format_accuracy(record, "all"),
        }
    }
    for key, name in search_names.items():
        results = pd.DataFrame([details[key] for details in fold_details])
        rows[name] = {
            "Features": f"{results['kept'].mean():.0f}",
            "Fitness": f"{results['fitness'].mean():.3f}",
            "Validation accuracy": f"{1 - results['error'].mean():.1%}",
            "Test accuracy": format_accuracy(record, key),
            "Points against all features": format_gain(record, key, "all"),
        }
    return pd.DataFrame(rows).T[list(rows["Filter"])]


styled(
    build_selection_table(patient_record),
    f"Feature selection for detection: {patient_record.source}. The first three columns "
    "are means over the folds",
)

# %% tags=["remove-input"]
say(
    "On unseen patients, the ant lion optimiser changes the accuracy by "
    f"{format_gain(patient_record, 'ant_lion', 'random')} percentage points relative to "
    f"random search, and by {format_gain(patient_record, 'ant_lion', 'ranking')} relative "
    "to the filter."
)

# %% [markdown]
# The ant lion optimiser discards over nine tenths of the features on average, with no
# measurable loss of accuracy. Random search does the same, however, and the filter is at
# least as accurate with fewer features and fewer evaluations. We find no advantage for the
# metaheuristic.
#
# With only 200 slices, feature selection even appears to be harmful. A thousand evaluations
# on 16 validation slices find a subset that fits those slices by chance (Exercise 1). The
# next table shows the resulting gap between validation and test accuracy.

# %% tags=["hide-input"]
tables = {
    name: build_selection_table(detection_records[name])
    for name in ("As published", "Live")
}
styled(
    pd.concat(tables),
    f"The same comparison as published ({published_record.source}) and in the live run "
    f"({live_record.source})",
)

# %% [markdown] tags=["optional"]
# ### Convergence of the three searches
#
# A *convergence curve* plots the best fitness so far against the number of evaluations. It
# compares searches at an equal cost, but it describes only the validation set.

# %% tags=["hide-input", "optional"]
figure, axes = create_figure(1, 2, height=3.2)
for ax, record in zip(axes, (live_record, patient_record), strict=True):
    for (key, name), colour in zip(
        search_names.items(), (BLUE, ORANGE, GREEN), strict=True
    ):
        curves = np.array([fold.details[key]["curve"] for fold in record.info.folds])
        evaluations = record.info.settings["ants"] * np.arange(1, curves.shape[1] + 1)
        ax.plot(evaluations, curves.mean(axis=0), color=colour, label=name)
    ax.set(title=record.source.replace(", ", "\n", 1), xlabel="fitness evaluations")
axes[0].set_ylabel("best fitness so far")
axes[1].legend()
show(
    figure,
    "Convergence, as the mean over folds. The filter stops sooner if it has evaluated "
    "all of its subsets.",
)

# %% [markdown]
# ### Greedy pretraining
#
# The gain from greedy pretraining is the paper's central claim. The three training methods
# are tested on the same slices, so the appropriate statistic is a
# [paired difference](measuring), whose confidence interval comes from resampling the same
# patients for both methods.
#
# We add three conditions that should favour greedy pretraining. A trained extractor may
# leave little for the classifier to learn, so one run keeps the extractor's random weights.
# Greedy pretraining was designed for deep networks, so another run has twelve hidden
# layers. The third condition is the harder task of grading.

# %% [markdown] tags=["slide"]
# ### Paired intervals test the claimed gain of greedy training
#
# Notes: Ask which intervals contain zero, and which contain the gain that the paper claims.
# With this many intervals, one that just excludes zero is weak evidence.

# %% tags=["hide-input", "slide-output"]
method_names = {
    "conventional": "Conventional",
    "greedy": "Supervised pretraining",
    "autoencoder": "Autoencoder pretraining",
}
load_grading_record = partial(
    recorded, "pms-bcc", "tcga_lgg", task="grading", profile="course"
)
records = {
    "As published": published_record,
    "As published, extractor untrained": load_detection_record("published", epochs=0),
    "As published, 12 layers": load_detection_record(
        "published", **{"classifier.hidden_layers": 12}
    ),
    "As published, grading": load_grading_record("published"),
    "Unseen patients": patient_record,
    "Unseen patients, grading": load_grading_record("patient"),
    "Live": live_record,
}
table = {
    name: {"Conventional": format_accuracy(record, "conventional")}
    | {
        f"{method_names[method]}: points gained": format_gain(
            record, method, "conventional"
        )
        for method in ("greedy", "autoencoder")
    }
    for name, record in records.items()
}
styled(
    pd.DataFrame(table).T,
    "Accuracy, and the paired gain from greedy pretraining. The recorded runs are "
    f"{patient_record.data} at {patient_record.info.profile}, and the live one is "
    f"{live_record.source}",
)

# %% [markdown]
# In the recorded runs on unseen patients, greedy pretraining has no measurable effect, and
# the confidence intervals exclude a gain of 5.5 points for our classifier on this dataset.
# Four hidden layers with He initialisation are probably too few for the gradient to vanish.
#
# With 200 slices the intervals are wide. Most of them contain zero, and several also
# contain the paper's 5.5 points. An interval that just excludes zero is weak evidence here,
# for two reasons. The table has over a dozen intervals, and with such *multiple
# comparisons* one may well exclude zero by chance. The intervals also reflect only the
# sampling of patients, and not the variance between training runs. A single comparison on
# 200 slices could show a gain of a few points by chance (Exercise 5).

# %% [markdown] tags=["optional"]
# ### Training curves after pretraining
#
# These curves show the last stage, in which all the layers are trained. Supervised
# pretraining starts this stage at a lower training loss, but the validation accuracies are
# similar from the first epoch.

# %% tags=["hide-input", "optional"]
figure, axes = create_figure(1, 2, height=3, title=patient_record.source)
for method, name in method_names.items():
    history = select_history(patient_record, method).history
    epoch_means = history.groupby("epoch").mean(numeric_only=True)
    for ax, column in zip(axes, ("train_loss", "validation_accuracy"), strict=True):
        ax.plot(epoch_means[column][:60], label=name)
        ax.set(xlabel="epoch", ylabel=column.replace("_", " "))
axes[0].legend()
show(
    figure,
    "The classifier's first 60 epochs after any pretraining, averaged over the folds.",
)

# %% [markdown]
# ### The extractor and its skip connections
#
# The extractor was trained through its own linear head, so it is already a complete
# classifier. Comparing it with the whole system shows what the selector and the MLP add.

# %% [markdown] tags=["slide"]
# ### The extractor's linear head beats the whole system
#
# - The trained convolutions do the work.
# - The selector and the MLP add nothing here.
#
# Notes: The second row is a by-product of training the extractor, and is the simplest
# ablation of all. Ask why a paper about a complex system should always report it.

# %% tags=["hide-input", "slide-output"]
variants = {
    "The whole system": patient_record.predictions,
    "The extractor with its linear head": get_predictions(patient_record, "extractor"),
    "Slice position alone": get_predictions(patient_record, "position"),
    "The majority class": patient_record.predictions.assign(predicted="normal"),
}
styled(build_ablation_table(variants), f"Detection: {patient_record.source}")

# %% [markdown]
# The linear head is more accurate than the whole system. In our implementation, the trained
# convolutions account for the performance, and the selector and the MLP reduce it slightly.
# Two more recorded runs, of one fold each, change the extractor itself.

# %% tags=["hide-input"]
first_fold_record = patient_record.select_fold(1)
variants = {
    "Random skip connections": first_fold_record.predictions,
    "No skip connections": load_detection_record("patient", skip_chance=0).predictions,
    "Untrained extractor": load_detection_record("patient", epochs=0).predictions,
}
styled(build_ablation_table(variants), f"The whole system: {first_fold_record.source}")

# %% [markdown]
# With an untrained extractor, the system is worse than the slice-position baseline. Without
# skip connections it scores slightly lower, but one fold cannot distinguish that difference
# from chance.
#
# ## Detection and grading metrics
#
# We cannot reproduce tables that we have not seen, so we report the standard metrics. The
# classes are imbalanced under the `patient` protocol, which makes the balanced accuracy,
# the mean of the classes' sensitivities, more informative than the accuracy.


# %% tags=["hide-input"]
def compute_position_accuracy(predictions, weights):
    predictions = predictions.assign(predicted=predictions["predicted_position"])
    return metrics.accuracy(predictions, weights)


detection_metrics = {
    "Accuracy": metrics.accuracy,
    "Sensitivity": partial(metrics.compute_sensitivity, label="tumour"),
    "Specificity": partial(metrics.compute_specificity, label="tumour"),
    "Balanced accuracy": metrics.compute_sensitivity,
    "ROC AUC": partial(metrics.compute_roc_auc, label="tumour"),
    "Accuracy of slice position alone": compute_position_accuracy,
}
styled(build_metric_table(detection_records, detection_metrics), "Detection")

# %% tags=["remove-input"]
patient_gain = format_gain(patient_record, "greedy", "position")
published_gain = format_gain(published_record, "greedy", "position")
say(
    f"Relative to the slice-position baseline, the recorded system gains {patient_gain} "
    f"percentage points on unseen patients. **With 200 slices it gains {published_gain}**, "
    "which is not distinguishable from zero."
)

# %% [markdown]
# The three-class accuracy of grading mixes an easy question, whether there is a tumour,
# with a hard one, which grade it has. To isolate the hard question, we take only the tumour
# slices, and count how often the correct grade has the higher of the two grades' scores.


# %%
def estimate_grade_accuracy(record):
    predictions = record.predictions.query("label != 'normal'")
    best_columns = predictions[["score_grade II", "score_grade III"]].idxmax(axis=1)
    predicted_grades = best_columns.str.removeprefix("score_")
    return estimate(predictions.assign(predicted=predicted_grades), metrics.accuracy)


# %% tags=["remove-input"]
published_accuracy = estimate_grade_accuracy(load_grading_record("published"))
patient_accuracy = estimate_grade_accuracy(load_grading_record("patient"))
say(
    f"Chance is 50%. The recorded runs reach **{published_accuracy:.0%}** as published, "
    f"and **{patient_accuracy:.0%}** on unseen patients."
)

# %% [markdown]
# Both confidence intervals contain 50%. We find no evidence that this system can
# distinguish grade II from grade III on one FLAIR slice, so its three-class accuracy comes
# from detection. The paper's grades may be easier to distinguish.

# %% [markdown] tags=["optional"]
# ### Grading: all metrics and the confusion matrices
#
# We train the grading task live on one fold, and compare it with the recorded runs. In the
# confusion matrices, compare the errors between the two grades with the errors between
# normal and tumour.

# %% tags=["optional"]
_, live_grading_record = Run(
    pms_bcc.CLASSIFICATION, cohort, protocol, profile, task="grading", seed=seed
).fit_fold(1)

# %% tags=["hide-input", "optional"]
grading_records = {
    "As published": load_grading_record("published"),
    "Unseen patients": load_grading_record("patient"),
    "Live": live_grading_record,
}
grading_metrics = {
    "Accuracy": metrics.accuracy,
    "Balanced accuracy": metrics.compute_sensitivity,
    **{
        f"Sensitivity, {label}": partial(metrics.compute_sensitivity, label=label)
        for label in grading_cohort.classes
    },
    "Accuracy of slice position alone": compute_position_accuracy,
}
styled(build_metric_table(grading_records, grading_metrics), "Grading")

# %% tags=["hide-input", "optional"]
show(
    plot_confusion_matrices(list(grading_records.values())),
    "The confusion matrices of the grading task.",
)

# %% [markdown]
# ## Claimed, as published, and on unseen patients
#
# Our two protocols differ in more than the split, because `published` also has far fewer
# training slices. To separate the two effects, one more recorded run applies a slice-level
# split to *all* the slices. Two other runs test readings that should favour the paper. It
# describes its 200 images as "carefully selected", so one run takes the 100 largest tumours
# as its abnormal class. The other has a `patience` of 40 epochs, which brings its training
# closer to the paper's 245 epochs. The figure keeps all five runs at the `course` profile, and
# the three numbers below it come from the largest profile that is recorded under both protocols.

# %% [markdown] tags=["slide"]
# ### The choice of slices matters more than the split here
#
# - Large tumours are much easier than randomly sampled ones.
# - Every patient has slices of both classes.
#
# Notes: Compare the first and the third row for the choice of slices, and the last two rows
# for the split. Ask why recognising a patient does not reveal the label in this dataset.

# %% tags=["hide-input", "slide-output"]
all_slices_record = load_detection_record("published", slices=2000)
records = {
    "As published: 200 slices": published_record,
    "200 slices, longer training": load_detection_record("published", patience=40),
    "200 slices, the largest tumours": load_detection_record(
        "published", clearest=True
    ),
    "All slices, slice-level split": all_slices_record,
    "All slices, unseen patients": patient_record,
}
accuracies = {
    name: estimate(record.predictions, metrics.accuracy)
    for name, record in records.items()
}
claim = pms_bcc.CLAIMS["greedy"]
title = (
    f"{patient_record.data}, {patient_record.info.profile}, "
    f"{patient_record.folds_title}; the claim is for other data"
)
show(
    plot_estimates_against_claim(accuracies, claim, title),
    "Detection by the whole system. Only the last row has a patient-level split.",
)
main_records = [
    recorded("pms-bcc", "tcga_lgg", name, task="detection")
    for name in ("published", "patient")
]
published_accuracy, patient_accuracy = (
    estimate(record.predictions, metrics.accuracy) for record in main_records
)
leakage_effect = bootstrap_paired_difference(
    all_slices_record.predictions, patient_record.predictions, metrics.accuracy
)
say(
    f"The paper claims **{claim:.1%}** on its own data. At the "
    f"`{main_records[0].info.profile}` profile, we reach **{published_accuracy:.1%}** "
    f"with our reading of its protocol, and **{patient_accuracy:.1%}** on unseen patients "
    "with all the slices. In the figure, a slice-level split of all the slices changes "
    f"the accuracy by {format_percentage_points(leakage_effect)} points."
)

# %% [markdown]
# Unlike in the other chapters, the "as published" result is the lower one. The cause is the
# small training set and not the split, since with all the slices a slice-level split has no
# measurable effect. This is plausible, because every patient here has slices of both
# classes, so recognising a patient does not reveal the label. It would reveal the label in
# a dataset whose normal slices came from other people.
#
# Among the runs on 200 slices, the choice of slices has the largest effect. The largest
# tumours are much easier to detect than random ones, so a score on "carefully selected"
# images says little about routine scans. Even on those tumours we remain well below the
# claim. Our low resolution, our assumptions and our different dataset could each be
# responsible.
#
# ### Is the gap our mistake?
#
# Our copy of the paper leaves much unsaid, so we recorded other interpretations under the
# `published` protocol. A setting selects each of them.
#
# | The text | Another interpretation | Setting |
# |---|---|---|
# | Training lasted 245 epochs | Wait longer before each reduction of the learning rate | `patience=40` |
# | The images were "carefully selected" | Take the largest tumours | `clearest=true` |
# | The skip connections follow ResNet | Add ResNet's batch normalisation too | `batch_norm=true` |
# | It names no input scaling | Convert each image to z-scores | `standardise=true` |
# | It does not describe the extractor's training | Start the extractor at a lower rate than the classifier | `learning_rate=0.01` |
# | It uses augmentation, and gives no split | Add rotated copies before the split, which is data leakage | `copies=3` |
#
# The copies make an epoch four times as long, so those runs have a `patience` of 5. Choosing an
# interpretation by its test accuracy would bias our result, so the table has only training and
# validation accuracies. The whole system's is optimistic, because the ant lion search
# selected its features on the same validation slices, so compare the rows by the extractor's.
# Our main interpretation and the next two rows were trained in bfloat16, and the others in float32.

# %% tags=["hide-input"]
load_published_record = partial(load_detection_record, "published")
load_copies_record = partial(load_published_record, copies=3, patience=5)
records = {
    "Our main interpretation": published_record,
    "Longer training": load_published_record(patience=40),
    "The largest tumours": load_published_record(clearest=True),
    "Batch normalisation": load_published_record(batch_norm=True),
    "Standardised images": load_published_record(standardise=True),
    "A learning rate of 0.01": load_published_record(learning_rate=0.01),
    "Our main interpretation, on one fold": published_record.select_fold(1),
    "Copies before the split": load_copies_record(),
    "Copies, and the largest tumours": load_copies_record(clearest=True),
}
extractor_table, system_table = (
    build_validation_table(
        {name: select_history(record, network) for name, record in records.items()}
    )
    for network in ("extractor", "greedy")
)
extractor_table.columns = ["Run", "Extractor, training", "Extractor, validation"]
extractor_table["Whole system, validation"] = system_table["Validation accuracy"]
validation_count = published_record.info.folds[0].images["validation"]
styled(
    extractor_table,
    f"Accuracy on {published_record.data} after the last epoch. Without copies, a fold has "
    f"{validation_count} validation slices. Parentheses give the range over folds",
)

# %% [markdown]
# No interpretation reaches the claim. The two changes that raise the extractor's accuracy most
# do not improve the detector: the largest tumours make the task easier, and the copies put a
# rotation of most validation slices into the training set. The copies also lengthen
# training, so leakage may not explain all of their gain, and they were run on only one fold.
# The paper does not say that it split after augmenting.
#
# With standardised images the extractor predicts a single class in every fold, because its
# softmax saturates. A learning rate of 0.1 is thus close to unstable even at this size. At 0.01
# the extractor is a few points better and the whole system is worse, but one of 16 validation
# slices is worth six points, so neither difference is reliable. No row gives us a reason to
# change our main interpretation.
#
# ## Error analysis
#
# To see where the detector fails, we divide the tumour slices by the size of the tumour and
# the normal slices by their position, and compute the accuracy in each group.

# %% [markdown] tags=["slide"]
# ### The detector misses small tumours
#
# - Accuracy on tumour slices rises with the tumour's size.
# - False positives depend on the slice position.
#
# Notes: The left panel suggests that the network does respond to the tumour. The right
# panel suggests that it uses the slice position as well.

# %% tags=["hide-input", "slide-output"]
predictions = patient_record.predictions.eval("is_correct = label == predicted")
predictions["diameter"] = 512 * np.sqrt(predictions["tumour_share"] / np.pi)
figure, axes = create_figure(1, 2, height=3, title=patient_record.source)
stratifications = [
    ("tumour", "diameter", "tumour slices, by tumour diameter (px of 256)"),
    ("normal", "position", "normal slices, by slice position"),
]
for ax, (label, column, xlabel) in zip(axes, stratifications, strict=True):
    class_rows = predictions[predictions["label"] == label]
    for _, group in class_rows.groupby(pd.qcut(class_rows[column], 6), observed=True):
        accuracy = estimate(group, metrics.make_mean_metric("is_correct"))
        median = group[column].median()
        ax.plot([median, median], [accuracy.low, accuracy.high], color=BLUE)
        ax.plot(median, accuracy.value, "o", color=BLUE)
    ax.set(xlabel=xlabel, ylabel="accuracy", ylim=(0, 1.03))
show(
    figure, "Accuracy in six equal groups of each class, with 95% confidence intervals."
)

# %% [markdown]
# The recorded system detects large tumours, but misses about half of the smallest, which
# are only four pixels wide after downsampling to 64 px. We would expect this of a network
# that responds to the tumour itself. Its false positives are rarest in the lowest slices,
# where tumours are rare too, so it probably also uses the slice position (Exercise 7). The
# next figure shows the errors that were made with the highest confidence.

# %% tags=["hide-input"]
has_recorded_data = cohort.compute_fingerprint() == patient_record.info.fingerprint
record = patient_record if has_recorded_data else live_record
errors = record.predictions.query("label != predicted")
worst_errors = pd.concat(
    errors[errors["label"] == label].nsmallest(4, f"score_{label}")
    for label in ("tumour", "normal")
)
if len(worst_errors):
    examples = cohort.select_ids(worst_errors["id"])
    titles = worst_errors["label"] + ",\npredicted " + worst_errors["predicted"]
    panels = list(map(Panel, examples.images(256), titles, examples.load_masks(256)))
    show(
        plot_image_grid(panels, record.source),
        "The most confident false negatives and false positives.",
    )

# %% [markdown] tags=["optional"]
# ### Saliency maps of the extractor
#
# A *saliency map* shows which parts of an image influenced a prediction, so it might reveal
# whether the detector uses the tumour or the slice position. We use Grad-CAM, from
# [the Maqsood chapter](maqsood), which weights the channels of the last feature map by
# their mean gradients. It explains the extractor's linear head, and not the selector or the
# MLP.

# %% tags=["optional"]
from brainmri_lib.training import compute_grad_cam

largest_tumours = live_record.predictions.nlargest(8, "tumour_share")
examples = run.split(fold=1).test[largest_tumours.index]
saliency_maps = compute_grad_cam(
    pipeline.extractor, pipeline.preprocess_images(examples)
)

# %% tags=["hide-input", "optional"]
titles = "predicted " + largest_tumours["predicted_extractor"]
panels = [
    Panel(image, title, ground_truth_mask, saliency_map=saliency_map)
    for image, title, ground_truth_mask, saliency_map in zip(
        examples.images(256),
        titles,
        examples.load_masks(256),
        saliency_maps,
        strict=True,
    )
]
show(
    plot_image_grid(panels, live_record.source),
    "Grad-CAM for the live run's predictions, on its test slices with the most tumour.",
)

# %% tags=["hide-input", "optional"]
hit_rates = {
    "Grad-CAM": metrics.make_tumour_mean_metric("hit_trained"),
    "Fixed central map": metrics.make_tumour_mean_metric("hit_centre"),
    "Chance": metrics.make_tumour_mean_metric("tumour_share"),
}
styled(
    build_metric_table({"Recorded": patient_record, "Live": live_record}, hit_rates),
    "How often the peak saliency lies in the tumour, on slices that have one",
)

# %% [markdown] tags=["optional"]
# In the recorded run, the peak of the map lies in the tumour slightly more often than
# chance, and less often than the peak of a fixed map at the image's centre. This does not
# show that the network ignores the tumour, since it beats the slice-position baseline by a
# wide margin on unseen patients. At this input size the feature map has only 4 × 4
# positions, and the receptive field of each covers the whole slice. Grad-CAM also averages
# each channel's gradient over the positions, whereas this head has separate weights for
# each position. The maps are therefore inconclusive, and the dependence of the errors on
# tumour size is better evidence.

# %% [markdown]
# ## Where we departed from the paper
#
# | Our copy of the paper | Our implementation | Reason |
# |---|---|---|
# | 200 "carefully selected" REMBRANDT slices: normal, low grade and high grade | `tcga_lgg`, with grades II and III. `published` samples 200 slices at random, and a variant takes the largest tumours | The slices are not listed, and access to REMBRANDT is reported to be controlled |
# | No description of the split | Five folds of slices | An assumption |
# | No preprocessing, and augmentation without details | Min-max normalisation, and the library's standard augmentation | Both are mild and common |
# | VGG16's convolutions, with no input size | 64 px and a quarter of the channels in the `course` profile, and 224 px in `paper` | Training time |
# | "Random" skip connections | Sampled from the seed for each convolution. If a layer adds channels, its input is padded with zeros | The simplest reading. The recorded runs sampled convolutions 5, 7 and 10 |
# | ResNet's residual connections | The sum is divided by $\sqrt 2$ | Training otherwise often fails to start |
# | No description of the extractor's training | From He initialisation, through a temporary head, with the classifier's loss and schedule | The selector needs fixed features |
# | $v = 2$ at every stage, and $I = 1 + 10^{v t / T}$ | $v = 2, 3, 4, 5, 6$, and $I = 1 + 10^v \, t / T$ | This is the standard algorithm. Five stages with one value appear to be a misprint |
# | Equations 4 and 5 add the bounds | Each bound has a random sign | This is the standard algorithm. With bounds of 0 and 1, a coordinate could otherwise only increase |
# | Equation 9 keeps the *higher* fitness | The lower fitness | The text says so, and equation 10 measures an error |
# | No population size, iteration count or classifier for the fitness | 20 ants, 50 iterations, and five nearest neighbours on the validation set | Training the MLP for every evaluation would take hours |
# | The optimiser tunes "hyperparameters", in a part that we lack, and $N$ is also called the "population size" | It only selects features, and $N$ is their number | Equation 10 scores a subset of features |
# | The classifier's size is in the missing table | Four hidden layers of 128 units, on z-scores that are clipped at ±5. A variant has twelve layers | An assumption |
# | A learning rate of 0.1, with no optimiser, batch size or plateau length | Plain SGD, mini-batches of 32, and a `patience` of 15 epochs | This learning rate suits SGD |
# | The same learning rate for the whole architecture | 0.01 for the extractor in the `paper` profile | At 0.1, our temporary head saturates at that size |
# | Supervised and autoencoder pretraining | Both, with at least 600 steps for each layer. A stage that diverges restarts at a tenth of the learning rate | With fewer steps, the autoencoders were undertrained |
#
# We chose the factor $\sqrt 2$, the intensity normalisation and plain SGD in about twenty
# short trials, which were scored on the validation patients of fold 1. Those few patients
# are test patients in other folds. We set the limit for nearly empty slices by inspecting
# slices. No hyperparameter was selected by a test score.
#
# The `paper` profile [has no record yet](../book/paper_scale.md). Its extractor trains on a slice in 1.8 s
# on one thread of a 2 GHz Xeon, so one fold would take about six hours as published, and over 30 with all the slices.
# We have checked its lower learning rate only for the first six steps.
# These commands repeat the recorded runs on unseen patients:
#
# ```bash
# brainmri run pms-bcc --data tcga_lgg --profile course --out runs/detection
# brainmri run pms-bcc --data tcga_lgg --profile course --task grading --out runs/grading
# ```

# %% [markdown] tags=["optional"]
# ### Running the method on REMBRANDT
#
# If you have access to REMBRANDT, save its axial slices as image files, list them in a
# [manifest](../book/data.md#your-own-images) like the one below, and pass its path as
# `--data`. Detection merges all the abnormal labels, and grading keeps them separate. The
# last two columns are optional, and are used by the slice-position baseline.
#
# ```text
# image,label,patient,slice,slices
# a/12.png,normal,A,12,40
# a/22.png,low grade,A,22,40
# b/19.png,high grade,B,19,36
# ```

# %% [markdown] tags=["slide"]
# ### Summary
#
# - He initialisation and residual connections both counter vanishing gradients.
# - A wrapper method can overfit a small validation set.
# - Compare a metaheuristic with random search at an equal budget.
# - Test a claimed gain with a paired confidence interval.
# - Ablate every component, and report the simplest baseline.
#
# Notes: Return to the pipeline diagram, and ask which stages the class would keep. Exercise
# 3 lets the students train a deep network with and without He initialisation.

# %% [markdown]
# ## Summary
#
# - Gradients can shrink exponentially with depth. He initialisation and residual
#   connections both counter this, and in VGG16 the initialisation alone was sufficient at
#   the start of training.
# - A wrapper method scores subsets of features with a classifier. It must not see the test
#   set, and it can overfit a small validation set.
# - A metaheuristic should be compared with random search at an equal budget. In our
#   recorded runs, the ant lion optimiser had no advantage.
# - Greedy layer-wise pretraining trains one layer at a time, with labels or as an
#   autoencoder. It gave our MLP no measurable gain on unseen patients.
# - A system can be worse than one of its parts. Ablations, paired confidence intervals and
#   a baseline for the shortcut show where its accuracy comes from.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Why does He initialisation use a weight variance of $2 / n$ instead of $1 / n$?
#
# - [ ] Each weight is used in both the forward and the backward pass.
# - [ ] Max pooling halves the height and the width of a feature map.
# - [x] The ReLU halves the mean square of the signal.
#
# A variance of $1 / n$ preserves the scale through a linear layer. The ReLU then sets about
# half of the values to zero, and the factor of 2 compensates for that.

# %% [markdown] tags=["quiz"]
# A wrapper method evaluates a thousand subsets on a small validation set. How should you
# interpret the best subset's validation accuracy?
#
# - [x] It is optimistic, because the subset was selected for this score.
# - [ ] It is unbiased, because no classifier was trained on these slices.
# - [ ] It is pessimistic, because the fitness also penalises the subset's size.
#
# Among many candidates, some fit the validation slices by chance, and the search selects
# those. Only data that played no part in the selection gives an unbiased estimate.

# %% [markdown] tags=["quiz"]
# Which result would show that a metaheuristic is a good search strategy for feature selection?
#
# - [ ] Its best fitness improves as the iterations proceed.
# - [ ] It discards most features without losing accuracy.
# - [ ] It beats a random search that has a tenth of its evaluations.
# - [x] It beats a random search that has equally many evaluations.
#
# The best fitness so far can only improve, whatever the search, and redundant features are
# easy to discard. A fair comparison needs the same objective and the same budget.

# %% [markdown] tags=["quiz"]
# What is the target of one stage of autoencoder pretraining?
#
# - [ ] The class label of the slice.
# - [x] The input of the layer that is being trained.
# - [ ] The output of the next hidden layer.
#
# An autoencoder reconstructs its own input, so it needs no labels. The labels are first
# used when the whole network is fine-tuned.

# %% [markdown] tags=["quiz"]
# A paired 95% confidence interval for a gain extends from −2 to +6 points. What does it show?
#
# - [ ] The two methods have the same true accuracy.
# - [ ] A claimed gain of 5.5 points has been refuted.
# - [x] Gains of both 0 and 5.5 points remain plausible.
#
# An interval that contains zero does not show that there is no effect. This one is too wide
# to decide between the two values, and more patients are needed.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: the trade-off in the fitness
#
# According to equation 10, how many percentage points of accuracy would the search give up
# to discard a tenth of all the features? With 16 validation slices, as under the
# `published` protocol, how many of 512 features are equivalent to one more correct
# prediction?

# %% [markdown] tags=["solution"]
# A tenth of the features contributes $0.2 \times 0.1 = 0.02$ to the fitness, which equals
# an error of $0.02 / 0.8$, or 2.5 points. One slice in 16 contributes $0.8 / 16 = 0.05$,
# which equals a quarter of the features, or 128. The search will therefore change the
# subset substantially to classify one more validation slice correctly, and among a thousand
# subsets some do so by chance.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: squared error with a saturated softmax
#
# With two classes, let $z$ be the true class's logit minus the other logit. The probability
# of the true class is then $p = 1 / (1 + e^{-z})$, the squared error is $(1 - p)^2$, and
# the cross-entropy is $-\log p$. Write `compute_loss_gradients(z)`, which returns the
# derivatives of these two losses with respect to $z$, in that order. What happens at
# $z = -10$, where the network is confident and wrong?


# %% tags=["solution"]
def compute_loss_gradients(z):
    # BEGIN SOLUTION
    # At z = -10, the gradient is -1 for cross-entropy and -0.00009 for squared error.
    p = 1 / (1 + np.exp(-z))
    return -2 * p * (1 - p) ** 2, -(1 - p)
    # END SOLUTION


# %% tags=["check"]
z = np.random.default_rng(seed).uniform(-4, 2)
logits = torch.tensor([[z, 0.0]], requires_grad=True)
loss_batch = TensorBatch(logits, torch.tensor([0]))
loss = compute_squared_error_loss(logits, loss_batch)["loss"]
(gradient,) = torch.autograd.grad(loss, logits)
assert np.isclose(compute_loss_gradients(z)[0], gradient[0, 0].item(), atol=1e-6)
assert np.allclose(compute_loss_gradients(0.0), (-0.25, -0.5))

# %% [markdown] tags=["exercise"]
# ### Exercise 3: train a deep network with and without He initialisation
#
# Write `train_deep_network(use_he_initialisation)`. It should build an MLP with twelve
# hidden layers of 64 units with ReLU activations, and two outputs. If
# `use_he_initialisation` is true, sample each layer's weights from a normal distribution of
# variance $2 / n$, and set its biases to zero. Train the network on all of `thumbnails` and
# `targets` for 200 steps, with the cross-entropy and plain SGD at a learning rate of 0.01.
# Return the list of the losses. What happens with PyTorch's default initialisation?

# %% tags=["solution"]
from torch import nn

sample_rows = (
    detection_cohort.table.groupby("label").sample(16, random_state=seed).index
)
training_subset = detection_cohort[sample_rows]
thumbnails = torch.tensor(training_subset.images(16)).flatten(1).float()  # (32, 256)
thumbnails = (thumbnails - thumbnails.mean(dim=0)) / thumbnails.std()
targets = torch.tensor(training_subset.labels == "tumour").long()


def train_deep_network(use_he_initialisation):
    # BEGIN SOLUTION
    network, losses = nn.Sequential(), []
    for input_size, output_size in pairwise([256, *[64] * 12, 2]):
        layer = nn.Linear(input_size, output_size)
        if use_he_initialisation:
            nn.init.normal_(layer.weight, std=(2 / input_size) ** 0.5)
            nn.init.zeros_(layer.bias)
        network.extend([layer, nn.ReLU()])
    network = network[:-1]  # the logits have no ReLU
    optimiser = torch.optim.SGD(network.parameters(), lr=0.01)
    for _ in range(200):
        loss = nn.functional.cross_entropy(network(thumbnails), targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


torch.manual_seed(seed)
default_losses, he_losses = train_deep_network(False), train_deep_network(True)
# BEGIN SOLUTION
say(
    f"With He initialisation, the training loss falls to {min(he_losses):.2f}. With the "
    f"default, it stays at {min(default_losses):.2f}, which is the loss of predicting 50% "
    "for every slice. Both the signal and the gradient vanish, so the network cannot even "
    "memorise 32 images."
)
# END SOLUTION

# %% tags=["check"]
assert len(default_losses) == len(he_losses) == 200
assert min(default_losses) > 0.68
assert min(he_losses) < 0.5

# %% [markdown] tags=["exercise"]
# ### Exercise 4: a random walk
#
# Write `compute_walk_position(step_bits, t, start, end)` with NumPy, for one coordinate.
# The walk begins at 0, and each element of `step_bits` is 0 for a step of −1 and 1 for a
# step of +1. Rescale the walk so that its minimum is `start` and its maximum is `end`, and
# return its position after `t` steps.


# %% tags=["solution"]
def compute_walk_position(step_bits, t, start, end):
    # BEGIN SOLUTION
    positions = np.cumsum([0, *(2 * np.array(step_bits) - 1)])
    return start + (end - start) * (positions[t] - positions.min()) / np.ptp(positions)
    # END SOLUTION


# %% tags=["check"]
assert compute_walk_position([1, 1, 0, 0, 0, 0], 1, start=10, end=18) == 16
step_bits = np.random.default_rng(seed).integers(0, 2, (50, 1))
expected = pms_bcc.compute_walk_positions(step_bits, 20)[0]
assert np.isclose(compute_walk_position(step_bits[:, 0], 20, 0, 1), expected)

# %% [markdown] tags=["exercise"]
# ### Exercise 5: can 200 slices show a gain of 5.5 points?
#
# Two classifiers are tested on the same $n$ slices. On $a$ of them only the first is correct,
# and on $b$ only the second. If the slices are independent, the gain $(a - b) / n$ has a
# *standard error*, its standard deviation over repeated samples, of about $\sqrt{a + b} / n$.
# Write `compute_gain_interval(a, b, n)`, which returns the gain minus and plus two standard
# errors. The paper's gain corresponds to $a - b = 11$ with $n = 200$. Does the interval exclude
# zero if $b = 2$? What if only 40 of the 200 slices were tested?


# %% tags=["solution"]
def compute_gain_interval(a, b, n):
    # BEGIN SOLUTION
    gain, standard_error = (a - b) / n, np.sqrt(a + b) / n
    return gain - 2 * standard_error, gain + 2 * standard_error
    # END SOLUTION


# BEGIN SOLUTION
say(
    "With all 200 slices tested, the confidence interval is {:.1%} to {:.1%}, which "
    "excludes zero. With 40, the gain is about two slices, and even with b = 0 the "
    "interval is {:.1%} to {:.1%}. "
    "Correlated slices of one patient would widen both, and neither includes the "
    "variance of training.".format(
        *compute_gain_interval(13, 2, 200), *compute_gain_interval(2, 0, 40)
    )
)
# END SOLUTION

# %% tags=["check"]
assert np.allclose(compute_gain_interval(10, 6, 100), (-0.04, 0.12))
a, b = np.random.default_rng(seed).integers(1, 30, 2)
low, high = compute_gain_interval(a, b, 200)
assert np.allclose([100 * (low + high), (50 * (high - low)) ** 2], [a - b, a + b])

# %% [markdown] tags=["exercise"]
# ### Exercise 6: data leakage through feature selection
#
# Each of `noise_datasets` has 40 rows of random features, which are unrelated to `labels`. The
# given `selector` is an ant lion search that scores each subset by cross-validation within the
# rows that it is fitted on. Write `evaluate_with_leakage(features)`, which fits `selector` on
# all the rows, and then returns the three-fold cross-validated accuracy of five nearest
# neighbours on the selected features. Write `evaluate_without_leakage(features)`, which
# cross-validates a scikit-learn pipeline of the selector and the classifier. What accuracy
# should each function report?

# %% tags=["solution"]
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

noise_datasets = np.random.default_rng(seed).normal(size=(5, 40, 100))
labels = np.arange(40) % 2
selector = pms_bcc.AntLionSelector(cv=3, ant_count=10, iteration_count=15)


def evaluate_with_leakage(features):
    # BEGIN SOLUTION
    selected_features = selector.fit_transform(features, labels)
    return cross_val_score(
        KNeighborsClassifier(), selected_features, labels, cv=3
    ).mean()
    # END SOLUTION


def evaluate_without_leakage(features):
    # BEGIN SOLUTION
    model = make_pipeline(selector, KNeighborsClassifier())
    return cross_val_score(model, features, labels, cv=3).mean()
    # END SOLUTION


biased_accuracy = np.mean(list(map(evaluate_with_leakage, noise_datasets)))
unbiased_accuracy = np.mean(list(map(evaluate_without_leakage, noise_datasets)))
# BEGIN SOLUTION
say(
    f"The true accuracy is 50%. Selecting first gives {biased_accuracy:.0%} on average, "
    "since the search has used the test labels. Selecting inside each fold gives "
    f"{unbiased_accuracy:.0%}."
)
# END SOLUTION

# %% tags=["check"]
assert 0.3 < unbiased_accuracy < 0.66
assert biased_accuracy > max(unbiased_accuracy, 0.56)

# %% [markdown] tags=["exercise"]
# ### Exercise 7: control for the slice position
#
# *Matching* removes a confounder by giving it the same distribution in every class. Write
# `match_slice_positions(predictions)`, which divides the column `position` into ten bins (0
# to 0.1, and so on). In each bin, it should keep a random sample of each `label` that is as
# large as the rarer label's count. Do not assume the names of the labels. What accuracy
# does the recorded system have on the matched slices?


# %% tags=["solution"]
def match_slice_positions(predictions):
    # BEGIN SOLUTION
    shuffled = predictions.sample(frac=1, random_state=0)
    bins = (10 * shuffled["position"]).astype(int)
    minority_counts = bins.map(pd.crosstab(bins, shuffled["label"]).min(axis=1))
    return shuffled[shuffled.groupby([bins, "label"]).cumcount() < minority_counts]
    # END SOLUTION


# BEGIN SOLUTION
matched = match_slice_positions(patient_record.predictions)
say(
    f"On {len(matched)} matched slices of {patient_record.source}, the system scores "
    f"{estimate(matched, metrics.accuracy):.1%}, and the slice-position baseline "
    f"{estimate(matched, compute_position_accuracy):.1%}. The system's accuracy above "
    "50% must come from something other than the slice position."
)
# END SOLUTION

# %% tags=["check"]
example = pd.DataFrame({"position": [0.11, 0.12, 0.13, 0.5], "label": [*"aabb"]})
assert sorted(match_slice_positions(example)["label"]) == ["a", "b"]
matched = match_slice_positions(
    patient_record.predictions.sample(400, random_state=seed)
)
counts = pd.crosstab((10 * matched["position"]).astype(int), matched["label"])
assert (counts["normal"] == counts["tumour"]).all()

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
