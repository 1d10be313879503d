# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A multi-task model
#
# A clinician wants to know both where a tumour is and what type it is. We could train one
# network for each question, but the two tasks depend on the same evidence, and labelled
# patients are scarce. This chapter builds one network that segments and classifies a
# tumour, and adds what a usable tool needs: an inference procedure for tumours of any
# size, and a rule for declining to predict. We call it the *joint model*. We first train
# a small version on a CPU, and then replace its encoder with a vision transformer. The
# weights of that larger version ship with the library, so we also examine where it fails.
#
# By the end of this chapter you can:
#
# - build a network with a shared encoder and several heads, and train it with a weighted
#   sum of losses;
# - measure how two tasks interact in the parameters that they share;
# - fine-tune a vision transformer for segmentation, with partly labelled extra data;
# - implement coarse-to-fine inference, and measure what each pass contributes;
# - evaluate a model by class, by patient and with the tumour occluded;
# - make a model abstain on invalid inputs and weak evidence, and find its limits.
#
# **You need** [Segmentation with a U-Net](unet),
# [Foundation models and label efficiency](foundation_models) and
# [External validation and uncertainty](uncertainty). **Allow** three hours with the
# exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare
protocol = "patient"  # "patient", "published" or, with real data, "official"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # the seed of the live runs and of the exercises' inputs

# %% tags=["hide-input"]
import copy

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from brainmri_lib import load_cohort
from brainmri_lib.evaluation import (
    accuracy,
    bootstrap_paired_difference,
    compute_calibration_error,
    compute_confidence,
    estimate,
    make_mean_metric,
    metrics,
)
from brainmri_lib.imaging import HeadCrop, crop_heads
from brainmri_lib.methods import joint
from brainmri_lib.models import trace_shapes
from brainmri_lib.plots import (
    Panel,
    build_ablation_table,
    build_metric_table,
    build_settings_table,
    create_figure,
    format_estimate,
    plot_block_diagram,
    plot_confusion_matrices,
    plot_flowchart,
    plot_image_grid,
    plot_recorded_masks,
    plot_reliability_diagram,
    plot_training_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)
from brainmri_lib.results import recorded

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown] tags=["slide"]
# ### Multi-task learning shares an encoder between tasks
#
# $$
# L = L_\text{segmentation}(\theta_\text{shared}, \theta_\text{seg}) + \lambda \, L_\text{classification}(\theta_\text{shared}, \theta_\text{cls})
# $$
#
# - Each task has its own head, and both train the encoder.
# - A related task can act as regularisation.
# - Conflicting tasks can cause negative transfer.
#
# Notes: A label gives one value per slice, whereas a mask gives one per pixel. Ask why
# having to locate the tumour might make a classifier less dependent on shortcuts.

# %% [markdown]
# ## Multi-task learning
#
# In *multi-task learning*, one model is trained on several related tasks at once
# {cite:p}`ruder2017`. The usual design is *hard parameter sharing*: all the tasks use the
# same encoder, and each has its own output layers, or *head*, which is not to be confused
# with the patient's head in the image. Training minimises a weighted sum of the tasks'
# losses. For our two tasks, with $\theta$ for the parameters, this is
#
# $$
# L = L_\text{segmentation}(\theta_\text{shared}, \theta_\text{seg})
#   + \lambda \, L_\text{classification}(\theta_\text{shared}, \theta_\text{cls}) .
# $$
#
# Sharing has two benefits. One forward pass of the encoder serves both tasks. Each task
# also regularises the other, because the shared features must be useful for both. A class
# label alone lets a network rely on any shortcut, such as the shape of the skull, whereas
# a mask requires features that locate the tumour.
#
# Sharing can also do harm. If the tasks need different features, they compete for the
# encoder, and one may become worse than if it were trained alone. This is called
# *negative transfer*. The *loss weight* $\lambda$ is the hyperparameter that sets the
# balance between the tasks.
#
# Our data is Figshare {cite:p}`cheng2017`, in which every T1-CE slice has both a mask and
# one of three labels: glioma, meningioma or pituitary tumour. The diagram shows how the
# finished model processes a slice. We first build and train the network, and then return
# to the steps around it.

# %% [markdown] tags=["slide"]
# ### One network runs three times, and the model may abstain
#
# - Each pass selects the crop for the next.
#
# Notes: Steps three to five use the same weights. The second step and the last are fitted
# after the network has been trained, and the others are fixed rules.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Head crop": "A square of 256 px, with normalised intensities",
    "Reorient": "To a canonical rotation and flip",
    "Whole head": "The network's first pass locates the tumour",
    "Wide ROI": "The second pass, on a crop around it",
    "Tight ROI": "The third pass, on a smaller crop",
    "Combine": "Average the maps and the class logits",
    "Post-process": "Keep the main connected component",
    "Decide": "A mask and a class, no tumour, or abstain",
}
show(
    plot_flowchart(steps),
    "Inference with the joint model. ROI stands for region of interest.",
)

# %% [markdown]
# ## Preprocessing: cropping to the head
#
# Files differ in their margins, sizes and bit depths, none of which should affect a
# prediction. We therefore find the smallest square that contains the head, and resample
# it to 256 × 256 pixels. The head consists of the pixels of a smoothed copy that reach
# 15% of its 99th percentile. We then divide the intensities by the head's 99.5th
# percentile, and clip them at 1. Each slice is processed independently, so this step
# cannot cause data leakage.
#
# The next cell crops two slices of each class, and applies the same crops to their masks.

# %%
cohort = load_cohort("figshare" if data == "real" else data)
examples = cohort[cohort.table.groupby("label").sample(2, random_state=1).index]
images, masks = examples.images(256), examples.load_masks(256)
head_crops, cropped_images = crop_heads(images)
cropped_masks = np.stack(list(map(HeadCrop.crop, head_crops, masks))) >= 0.5

# %% tags=["hide-input"]
panels = list(map(Panel, images, examples.labels, masks))
panels += map(Panel, cropped_images, ["cropped"] * len(examples), cropped_masks)
show(
    plot_image_grid(panels, cohort.title, len(examples)),
    "Slices as stored, and cropped to the head.",
)

# %% [markdown] tags=["optional"]
# ### Implementation: the head crop
#
# A `HeadCrop` stores the square and the intensity scale of one slice, so that a predicted
# mask can later be mapped back to the original grid.

# %% tags=["optional"]
show_source(HeadCrop.from_image, HeadCrop.crop_and_normalise)

# %% [markdown] tags=["slide"]
# ### A feature pyramid decodes the shared encoder
#
# - Lateral connections are added, not concatenated.
# - Every decoder level has the same width.
#
# Notes: Go down the encoder and up the decoder, reading the shapes. Ask how this differs
# from the U-Net, and why it needs fewer parameters.

# %% [markdown]
# ## The small network
#
# ### The encoder and the segmentation decoder
#
# About two hundred patients are too few to learn good visual features from random
# weights, so the encoder is pretrained on ImageNet. We use MobileNetV3-Large
# {cite:p}`howard2019`, a convolutional network that was designed to be fast on a CPU. It
# yields four feature maps, from $E_1$ at a quarter of the input's resolution to $E_4$ at
# a thirty-second.
#
# The decoder is a *feature pyramid network* (FPN) {cite:p}`lin2017`. Like a U-Net's
# decoder, it combines coarse context with fine detail. It is cheaper, because it projects
# every feature map to the same small number of channels, and adds the maps instead of
# concatenating them.

# %% tags=["hide-input", "slide-output"]
size = joint.PROFILES["course"].size
encoder_names = [f"encoder.blocks.{index}" for index in (1, 2, 4, 6)]
decoder_names = ["smooth.0", "smooth.1", "smooth.2", "narrow.3"]
head_names = ["outline", "mask_head.0", "mask_head", "pool", "head"]
shapes = trace_shapes(
    joint.JointNetwork(class_count=3, pretrained=False),
    (1, size, size),
    encoder_names + decoder_names + head_names,
) | {"input": (1, size, size)}


def format_box(title, name):
    return f"{title}\n{' × '.join(map(str, shapes[name]))}"


nodes = {
    "E0": (0, 0, format_box("Input", "input")),
    "D0": (1, 0, format_box("Mask logits", "outline")),
}
edges, lateral_edges = [], []
for level, names in enumerate(zip(encoder_names, decoder_names, strict=True), start=1):
    nodes[f"E{level}"] = (0, level, format_box(f"Encoder, E{level}", names[0]))
    nodes[f"D{level}"] = (1, level, format_box(f"Decoder, D{level}", names[1]))
    edges += [(f"E{level - 1}", f"E{level}"), (f"D{level}", f"D{level - 1}")]
    lateral_edges.append((f"E{level}", f"D{level}"))
show(
    plot_block_diagram(nodes, edges, lateral_edges),
    "The encoder and the decoder at the course profile, with shapes as channels × "
    "height × width. Dashed arrows are the lateral connections.",
)

# %% [markdown]
# The decoder starts from the coarsest map, and computes
#
# $$
# D_4 = n_4(E_4), \qquad D_l = s_l\big(\text{upsample}(D_{l+1}) + n_l(E_l)\big)
# \quad \text{for } l = 3, 2, 1 .
# $$
#
# Each *lateral connection* $n_l$ is a 1 × 1 convolution that reduces the channel count.
# The upsampling doubles the resolution by nearest-neighbour interpolation, and $s_l$ is a
# 3 × 3 convolution that smooths the sum. Batch normalisation and a ReLU follow each
# convolution.
#
# A final 1 × 1 convolution maps $D_1$ to four channels. Its bias is initialised to −3, so
# that training starts from a low probability of tumour, as most pixels are background. A
# *pixel shuffle* rearranges the four values at each position into 2 × 2 pixels, which gives
# mask logits at half of the input's resolution. Their sigmoid is the tumour probability
# $p$. In the code, `narrow` holds the $n_l$, `smooth` the $s_l$, and
# `outline` the final convolution and the pixel shuffle.

# %%
show_source(joint.JointNetwork.decode_mask)

# %% [markdown] tags=["slide"]
# ### The predicted mask tells the classifier where to pool
#
# - One head averages the features under the mask.
# - The other averages over the whole image.
#
# Notes: Ask what fraction of a global average comes from a small tumour. The dashed arrow
# carries no gradient, so the classifier cannot distort the mask to suit itself.

# %% [markdown]
# ### The classification heads
#
# A classifier usually applies global average pooling, which averages each channel over
# all positions. A small tumour contributes little to that average. Because our network
# also predicts a mask, it can use *masked average pooling* instead. We downsample $p$ to
# the grid of a feature map $E$, and weight each position $(u, v)$ of channel $k$ by its
# tumour probability:
#
# $$
# f_k = \frac{\sum_{u,v} (p_{uv} + \epsilon)\, E_{kuv}}{\sum_{u,v} (p_{uv} + \epsilon)} .
# $$
#
# The constant $\epsilon = 10^{-4}$ makes this the ordinary average when the mask is
# empty. The *masked head* pools $E_3$ and $E_4$ in this way, concatenates the results,
# and applies dropout with a probability of 0.2 and a linear layer. The *global head*
# applies a linear layer to the global average of $E_4$, so it does not depend on a
# correct mask.

# %% tags=["hide-input", "slide-output"]
nodes = {
    "mask": (0, 0, format_box("Tumour probability", "outline")),
    "E3": (1, 0, format_box("Encoder, E3", encoder_names[2])),
    "E4": (2, 0, format_box("Encoder, E4", encoder_names[3])),
    "masked": (1, 1.2, format_box("Masked average pooling", "mask_head.0")),
    "global": (2, 1.2, format_box("Global average pooling", "pool")),
    "masked head": (1, 2.4, format_box("Masked head: class logits", "mask_head")),
    "global head": (2, 2.4, format_box("Global head: class logits", "head")),
}
edges = [("E3", "masked"), ("E4", "masked"), ("E4", "global")]
edges += [("masked", "masked head"), ("global", "global head")]
show(
    plot_block_diagram(nodes, edges, dashed_edges=[("mask", "masked")]),
    "The two classification heads. No gradient flows back along the dashed arrow.",
)

# %% [markdown] tags=["slide"]
# ### One forward pass returns three outputs
#
# - `detach` stops the classification gradient at the mask.
#
# Notes: Match each line to the two diagrams. Ask which parameters the classification loss
# could change if the call to detach were removed.

# %% [markdown]
# The forward pass gives the encoder's feature maps to the next method, which returns the
# mask logits and both heads' class logits. It calls `detach` on the mask before pooling,
# which removes that tensor from the computational graph.
# Without this *stop-gradient*, the classification loss could move the mask towards
# whichever region best predicts the class, even if that region is not the tumour.

# %% tags=["slide-output"]
show_source(joint.JointNetwork.decode_features)

# %% [markdown]
# The pooling function implements the equation for $f_k$.

# %%
show_source(joint.apply_masked_pooling)

# %% [markdown] tags=["slide"]
# ### Training views cover many magnifications
#
# - Half show the whole head, and half a region of interest.
# - Some miss the tumour on purpose.
#
# Notes: All twelve views come from one slice. Ask why the network needs views without a
# tumour, given that every Figshare slice has one.

# %% [markdown]
# ## Training
#
# ### Training views
#
# A pituitary tumour may be only ten pixels wide in a small image of the whole head, but
# large images are slow to process. We therefore train on small images at many
# magnifications. Each training example is a random *view*: a square crop that is
# resampled to the network's input size.
#
# Let the head crop's coordinates run from −1 to 1, and let $r$ be the radius of a disc
# with the tumour's area. The tumour's *region of interest* (ROI) is the square around its
# centroid with the half-width
#
# $$
# h = \min(1,\; 0.2 + 1.6\,r) ,
# $$
#
# so a smaller tumour is magnified more. The three kinds of view are sampled as follows,
# with every range uniform.
#
# | View | Probability | Half-width | Centre |
# |---|---|---|---|
# | Whole head | 50% | 1 | Within 0.12 of the image's centre |
# | ROI | 42.5% | $h^z$, with $z$ from 0.4 to 1 | Within 0.35 half-widths of the centroid |
# | Random region | 7.5% | As for an ROI | Within 0.7 of the image's centre |
#
# Every Figshare slice contains a tumour, so the random regions are the network's main
# opportunity to learn that there may be none. Each view is also rescaled by up to about
# 20%, stretched by up to 8%, flipped at random and rotated by any angle, because files
# often store a head sideways. Finally, we raise its intensities to a random power, the
# *gamma*, and multiply them by a random factor, the *gain*. The next cell draws twelve
# views of one slice.

# %%
from brainmri_lib.training import TensorBatch

example_arrays = (
    np.float32(cropped_images / 255),
    np.searchsorted(cohort.classes, examples.labels),
    np.float32(cropped_masks),
)


def sample_views(indices, size):
    batch = TensorBatch.from_arrays(*(array[indices] for array in example_arrays))
    return joint.sample_random_crops(batch, size)


torch.manual_seed(3)
views = sample_views([2] * 12, size=128)

# %% tags=["hide-input", "slide-output"]
pairs = zip(views.images[:, 0].numpy(), views.masks[:, 0].numpy(), strict=True)
panels = [Panel(image, "", mask >= 0.5) for image, mask in pairs]
show(plot_image_grid(panels, cohort.title, 6), "Twelve training views of one slice.")

# %% [markdown] tags=["optional"]
# ### Implementation: sampling the views
#
# All the geometric transforms of a view are combined into one affine matrix, so the image
# and its mask are interpolated only once.

# %% tags=["optional"]
show_source(joint.CropBoxes.from_masks, joint.sample_random_crops)

# %% [markdown] tags=["slide"]
# ### The loss is a weighted sum over the tasks
#
# - Views without a tumour have no classification loss.
#
# Notes: The first function is the U-Net chapter's loss. Point out the two loss weights
# and the label smoothing, and ask what a much larger weight would do to the encoder.

# %% [markdown]
# ### The loss
#
# The segmentation loss is that of [Segmentation with a U-Net](unet), the sum of the
# binary cross-entropy and the Dice loss. Its target is the ground-truth mask, averaged
# over blocks of 2 × 2 pixels to match the logits.
#
# Each classification head has a cross-entropy loss with *label smoothing*, which moves a
# fraction $\alpha = 0.05$ of the target from the true class $y$ to a uniform distribution
# over the $C$ classes. For the head's softmax probabilities $q_c$, the loss of one view
# is
#
# $$
# L_\text{head} = -\sum_{c=1}^{C} \Big( (1 - \alpha) \, [c = y] + \frac{\alpha}{C} \Big) \ln q_c ,
# $$
#
# where $[c = y]$ is 1 for the true class and 0 otherwise. The minimum then lies at a
# probability below 1, which discourages extreme logits. The total loss is
#
# $$
# L = \underbrace{L_\text{CE} + L_\text{Dice}}_\text{segmentation}
#   + \underbrace{0.5\,L_\text{masked} + 0.15\,L_\text{global}}_\text{classification} .
# $$
#
# A view with fewer than four tumour pixels has no evidence of the class. It receives the
# label −100, which PyTorch's cross-entropy ignores, and contributes only to the
# segmentation loss. The same technique allows multi-task learning on data in which some
# annotations are missing.


# %% tags=["slide-code"]
def compute_segmentation_loss(outputs, views):
    logits, masks = outputs.mask_logits, F.avg_pool2d(views.masks, 2)
    intersection = (logits.sigmoid() * masks).sum(dim=(1, 2, 3))
    total_area = (logits.sigmoid() + masks).sum(dim=(1, 2, 3))
    dice_loss = 1 - ((2 * intersection + 1) / (total_area + 1)).mean()
    return F.binary_cross_entropy_with_logits(logits, masks) + dice_loss


def compute_classification_loss(outputs, views):
    masked_loss, global_loss = (
        F.cross_entropy(logits, views.labels, label_smoothing=0.05)
        for logits in (outputs.masked_class_logits, outputs.global_class_logits)
    )
    return 0.5 * masked_loss + 0.15 * global_loss


# %% [markdown]
# ### Optimisation
#
# The optimiser is *AdamW*, a variant of Adam whose weight decay shrinks each weight
# directly instead of through the gradient. The learning rate rises linearly for the first
# 15% of the steps, and then falls to zero along a cosine. The encoder's layers up to
# $E_1$ keep their ImageNet weights, which saves time. As regularisation, the encoder skips
# each residual block with a probability of up to 0.1 during training, which is called
# *stochastic depth*.
#
# The next cell trains one fold with the library's training loop, and loads the recorded
# runs of all five folds. The table's `paper` profile has the transformer of the next section.

# %%
from brainmri_lib import Run

run = Run(joint.EXPERIMENT, cohort, protocol, profile, seed=seed)
pipeline, live_record = run.fit_fold(1)
small_record = recorded("joint", "figshare", "patient", "course")
official_record = recorded("joint", "figshare", "official", "course")

# %% tags=["hide-input"]
excluded_names = ["momentum", "epsilon", "augment", "auxiliary_fraction", "screening"]
table = build_settings_table(joint.EXPERIMENT, profile, excluded_names)
parameter_count = small_record.info.folds[0].details["parameters"]
styled(
    table,
    f"The hyperparameters. The small network has {parameter_count:,} parameters",
)

# %% tags=["hide-input"]
show(
    plot_training_curves([live_record, small_record], "dice"),
    "Training curves, with a line for each fold. Training scores are computed on "
    "random views, and validation scores from one inference pass on the whole head.",
)

# %% [markdown] tags=["slide"]
# ### Both tasks send gradients into the shared encoder
#
# - Each head is trained by one task only.
#
# Notes: The dashes confirm the stop-gradient. A negative cosine similarity would mean
# that a step for one task harms the other. One mini-batch gives only a noisy estimate.

# %% [markdown]
# ### How the tasks interact
#
# The two tasks interact only through their gradients in the shared encoder. To see this,
# we compute both losses on one mini-batch with a copy of the live network, and check that
# their sum equals the library's loss.

# %%
network = copy.deepcopy(pipeline.model.network).cpu().eval()
torch.manual_seed(seed)
views = sample_views([0, 1, 2, 3, 4, 5] * 2, pipeline.settings.size)
outputs = network(views.images)
losses = {
    "Segmentation": compute_segmentation_loss(outputs, views),
    "Classification": compute_classification_loss(outputs, views),
}
library_loss = joint.compute_joint_loss(outputs, views)["loss"]
assert torch.isclose(sum(losses.values()), library_loss, atol=1e-4)

# %% [markdown]
# We then backpropagate each loss separately. For every part of the network, we collect
# the gradients of its parameters in one vector.


# %%
def compute_gradients(loss):
    network.zero_grad()
    loss.backward(retain_graph=True)  # the other loss shares this graph
    gradients = {}
    for name, module in network.named_children():
        parts = [p.grad.flatten() for p in module.parameters() if p.grad is not None]
        if parts:
            gradients[name] = torch.cat(parts)
    return gradients


gradients = {task: compute_gradients(loss) for task, loss in losses.items()}

# %% tags=["hide-input", "slide-output"]
part_titles = {
    "encoder": "Encoder",
    "stem": "Encoder: stem",
    "projection": "Decoder: projection",
    "decoder": "Decoder",
    "narrow": "Decoder: lateral connections",
    "smooth": "Decoder: smoothing convolutions",
    "outline": "Decoder: output layer",
    "mask_head": "Masked head",
    "head": "Global head",
}
table = {
    task: {part_titles[name]: vector.norm().item() for name, vector in vectors.items()}
    for task, vectors in gradients.items()
}
styled(
    pd.DataFrame(table),
    f"The norm of each loss's gradient on one mini-batch: {live_record.source}",
)

# %% tags=["remove-input"]
encoder_gradients = [vectors["encoder"] for vectors in gradients.values()]
similarity = F.cosine_similarity(*encoder_gradients, dim=0).item()
say(
    "Only the encoder receives a gradient from both losses, and the ratio of the two "
    "norms shows which task dominates it. The cosine similarity of those two gradients "
    f"is {similarity:+.2f}. A positive value means that a step for one task also helps "
    "the other, a value near 0 that they hardly interact, and a negative value that "
    "they conflict. One mini-batch gives only a noisy estimate. Demonstrating a benefit "
    "of multi-task learning requires single-task networks for comparison, and we have "
    "no recorded runs of those."
)

# %% [markdown] tags=["slide"]
# ### A convolutional stem gives a transformer fine detail
#
# - The tokens provide the context.
# - The stem provides the skip connections.
#
# Notes: Every block of the transformer has the same coarse grid, so it has no pyramid of
# feature maps. Ask what a mask would look like if it were decoded from the tokens alone.

# %% [markdown]
# ## The transformer model
#
# ### The encoder and the decoder
#
# The small network's worst errors are gliomas that it does not find at all. That is
# a problem of recognition and not of resolution, so a better encoder should help. Our
# second model uses DINOv2-S {cite:p}`oquab2023`, the self-supervised transformer of
# [Foundation models and label efficiency](foundation_models). We resample its patch
# embedding from 14 to 16 pixels, so that an input of 192 px becomes a grid of 12 × 12 tokens.
#
# A transformer keeps this one grid in all its blocks, and therefore has no fine feature
# maps for the skip connections. We supply them with a stem of three 3 × 3 convolutions of
# stride 2, which runs beside the transformer and starts from random weights.

# %% tags=["hide-input", "slide-output"]
size = joint.SHIPPED_CHANGES["size"]
transformer = joint.TransformerJointNetwork(3, size, pretrained=False)
stem_names = [f"stem.{level}" for level in range(3)]
decoder_names = [f"decoder.blocks.{level}" for level in range(3)]
names = [*stem_names, *decoder_names, "projection", "decoder"]
shapes = trace_shapes(transformer, (1, size, size), names) | {"input": (1, size, size)}
shapes["tokens"] = (transformer.channel_counts[-1], *shapes["projection"][1:])
nodes = {
    "S0": (1, 0, format_box("Input", "input")),
    "U0": (2, 0, format_box("Mask logits", "decoder")),
    "transformer": (0, 0, "DINOv2-S\n12 blocks"),
    "tokens": (0, 4, format_box("Blocks 4, 8 and 12, each", "tokens")),
    "U4": (2, 4, format_box("Projection, P", "projection")),
}
edges = [("S0", "transformer"), ("transformer", "tokens"), ("tokens", "U4")]
edges, skip_edges = [*edges, ("U4", "U3")], []
for level, names in enumerate(zip(stem_names, decoder_names, strict=True), start=1):
    nodes[f"S{level}"] = (1, level, format_box(f"Stem, S{level}", names[0]))
    nodes[f"U{level}"] = (2, level, format_box(f"Decoder, U{level}", names[1]))
    edges += [(f"S{level - 1}", f"S{level}"), (f"U{level}", f"U{level - 1}")]
    skip_edges.append((f"S{level}", f"U{level}"))
show(
    plot_block_diagram(nodes, edges, skip_edges),
    "The transformer model without its classification heads. Dashed arrows are the skip "
    "connections.",
)

# %% [markdown]
# Let $T_b$ be the patch tokens after block $b$ and the final layer normalisation, arranged
# on their grid. With square brackets for concatenation along the channels, the decoder
# computes
#
# $$
# U_4 = P = n\big([T_4, T_8, T_{12}]\big), \qquad
# U_l = c_l\big([S_l, \text{upsample}(U_{l+1})]\big) \quad \text{for } l = 3, 2, 1 .
# $$
#
# The projection $n$ is a 1 × 1 convolution. The rest is the decoder of [Segmentation with a
# U-Net](unet): a transposed convolution upsamples, $c_l$ is two 3 × 3 convolutions, and a
# 1 × 1 convolution maps $U_1$ to the mask logits. The classification heads are unchanged,
# with $T_8$ and $T_{12}$ in place of $E_3$ and $E_4$.

# %%
show_source(
    joint.TransformerJointNetwork.encode_images,
    joint.TransformerJointNetwork.decode_mask,
)

# %% [markdown] tags=["slide"]
# ### Fine-tuning needs small steps and varied data
#
# - The encoder's learning rate is 3% of the decoder's, and lower in earlier blocks.
# - Most views stay upright, like the pretraining images.
# - Patients with many slices are sampled less than in proportion.
# - A second dataset adds tumour-free slices, but no class labels.
#
# Notes: All the tumours of the second dataset are gliomas. Ask what the classifier would
# learn if we gave it their labels.

# %% [markdown]
# ### The training recipe
#
# A larger encoder can overfit more easily, and large updates would destroy its pretrained
# features. Four things therefore differ from the small network's training.
#
# **Learning rates.** The embeddings and the first three blocks are frozen. For a learning
# rate $\eta$ in the stem, decoder and heads, block $b$ has $0.03 \times 0.9^{12 - b}\,\eta$.
# This *layer-wise learning rate decay* changes the early, general features least.
#
# **Rotations.** The transformer was pretrained on upright photographs, so 80% of the views
# are rotated by at most 20°, and only the others by any angle.
#
# **Sampling.** One patient's slices resemble each other, so many slices are worth less
# than their number suggests. We sample with replacement, and give each of a patient's $n$
# slices the weight $1 / \sqrt{n}$.
#
# **Tumour-free slices.** A network that has seen a tumour in every head finds one in every
# head. We therefore take a fifth of the samples from `tcga_lgg_t1ce`, which holds T1-CE
# slices of patients from The Cancer Genome Atlas (TCGA). Half of these samples have no
# tumour. The others have one, so that the scanner does not reveal the answer. All their
# tumours are gliomas, which the classifier could learn from the scanner too, so we ignore
# their labels. Their masks were drawn on FLAIR, and are larger than the enhancing tumour.
#
# Cross-entropy and Dice hardly penalise a small, confident false positive. For each view
# without a tumour, the loss therefore also has a term for the highest mask logit $z_{uv}$:
#
# $$
# L_\text{peak} = 0.3 \, \ln \big(1 + \exp \max_{u,v} z_{uv} \big) .
# $$
#
# This training takes hours on a CPU, so we load the record of a run on a GPU. The cell also
# prints the settings in which that run differs from the `course` profile. `screening` is
# described [below](#abstention).

# %%
transformer_record = recorded("joint", "figshare", **joint.SHIPPED_CHANGES)
joint.SHIPPED_CHANGES

# %% tags=["hide-input"]
parameter_count = transformer_record.info.folds[0].details["parameters"]
show(
    plot_training_curves([small_record, transformer_record], "dice"),
    "Training curves of the small network (left) and the transformer model, which has "
    f"{parameter_count:,} parameters.",
)

# %% [markdown] tags=["optional"]
# ### Implementation: the learning rates
#
# The training loop multiplies each parameter's learning rate by this function's result.

# %% tags=["optional"]
show_source(joint.TransformerJointNetwork.get_rate_scale)

# %% [markdown] tags=["optional"]
# ### Extension: longer training with stronger augmentation
#
# The `paper` profile trains the transformer for longer, and adds distortions to limit the
# overfitting. It has no record, so we do not know whether it is better.
#
# Each view gets an *elastic deformation*, a smooth random displacement of its pixels. We
# interpolate it from a 5 × 5 grid of offsets, each up to 8% of the view's half-width. The
# view is then partly blurred or sharpened, and multiplied by another smooth field, which
# imitates a bias field. Half of the views also get Gaussian noise.

# %% tags=["optional"]
show_source(joint.distort_intensities)

# %% [markdown] tags=["slide"]
# ### Coarse-to-fine inference crops around its own prediction
#
# - The ground-truth mask is never used at test time.
#
# Notes: Follow the variable boxes through the three passes. Ask what happens if the first
# pass selects the wrong region.

# %% [markdown]
# ## Coarse-to-fine inference
#
# During training, the ground-truth mask defines the ROI. A new patient has no mask, so
# the model must locate the tumour before it can magnify it. *Coarse-to-fine inference*
# runs the same network three times:
#
# 1. The first pass receives the whole head.
# 2. The second receives the ROI of the first pass's mask, widened to a half-width of at
#    least 0.6, so that it can correct a displaced prediction.
# 3. The third receives the ROI of the second pass's mask.
#
# Each pass resamples its probability map onto the head crop's grid, with 0 outside the ROI.
#
# Both networks use test-time augmentation. The small one averages four transforms of each
# crop: the identity, a rotation by 180°, and the reflections in the two diagonals. That
# would be slow with the transformer, so it only flips the second pass's crop horizontally.
# The passes are averaged anyway, so this augmentation costs nothing.

# %% tags=["slide-output"]
show_source(joint.JointModel.predict_coarse_to_fine)

# %% [markdown]
# The final probability map is the mean of the last two passes. The final class logits are
# the mean over all three passes and both heads.
#
# To convert a map to a mask, `keep_main_component` thresholds it at 0.5, and keeps the
# connected component with the largest total probability. A map whose maximum is below
# 0.75 is first rescaled to a maximum of 0.75, so that the next pass always has a region to
# examine. The mask is therefore never deliberately empty, and the abstention rule must
# decide whether there is a tumour.
#
# One more step precedes the passes. We give a score to each of the eight flips and
# right-angle rotations of the image, and select the highest. A slice that was saved
# sideways has the same eight versions as the original. It therefore has the same
# *canonical orientation*, and gets the same prediction. The mask is transformed back at
# the end.
#
# The small network was trained on every angle, so any score will do. We use how far the
# intensity lies towards the top and then the left. The transformer expects an upright
# head, so its score comes from a second, tiny network that is trained to recognise one.

# %% [markdown] tags=["optional"]
# ### Implementation: the orientation network
#
# The network reduces an image to 32 × 32 pixels, and applies three 3 × 3 convolutions of
# stride 2 with 16, 32 and 64 channels, and a linear layer. A softmax over the eight scores
# gives probabilities, and the loss is the negative logarithm of their sum for the stored
# image and its mirror image. It trains for 15 epochs on the main network's slices. It needs
# no labels, so this is self-supervised learning.

# %% tags=["optional"]
show_source(joint.OrientationNetwork.forward, joint.compute_orientation_loss)

# %% [markdown] tags=["optional"]
# ### Implementation: the complete inference procedure
#
# The model's `forward` method reorients the images, runs the passes, and post-processes
# the result. It also returns the scores that the abstention rule needs.

# %% tags=["optional"]
show_source(
    joint.JointModel.forward,
    joint.JointModel.run_inference_pass,
    joint.combine_passes,
    joint.keep_main_component,
)

# %% [markdown] tags=["slide"]
# ### Later passes refine the boundary
#
# - Each column shows the probability map of one pass.
#
# Notes: Compare each map with the ground-truth contour. The later passes spend the same
# number of pixels on a smaller region.

# %% [markdown]
# The library ships the weights of the transformer's first fold, with a
# [model card](../book/model_card.md): a short document that states a model's purpose,
# training data and limitations. On real scans we demonstrate those weights, and the
# assertion confirms that the patients were not used for training or validation. On
# synthetic data we use the live model.

# %%
from brainmri_lib.prediction import SHIPPED_MODEL_PATH

if data == "real":
    model = joint.JointModel.load(SHIPPED_MODEL_PATH)
    model_record = transformer_record.select_fold(1)
    assert model.card.is_unseen(model_record.predictions["patient"].to_numpy(str)).all()
else:
    model, model_record = pipeline.model, live_record

# %% tags=["hide-input", "slide-output"]
example_ids = model_record.predictions.groupby("label").sample(1, random_state=0)["id"]
examples = cohort.select_ids(example_ids)
head_crops, cropped_images = crop_heads(examples.images(256))
maps_by_pass = model.run_in_batches(
    cropped_images,
    lambda batch: [
        output.tumour_maps for output in model.predict_coarse_to_fine(batch)
    ],
)
pass_titles, panels = ["whole head", "wide ROI", "tight ROI"], []
for index, mask in enumerate(examples.load_masks(256)):
    ground_truth_mask = head_crops[index].crop(mask) >= 0.5
    panels.append(
        Panel(cropped_images[index], examples.labels[index], ground_truth_mask)
    )
    for title, tumour_maps in zip(pass_titles, maps_by_pass, strict=True):
        panels.append(Panel(tumour_maps[index, 0], title, ground_truth_mask))
show(
    plot_image_grid(panels, model_record.source),
    "A random test slice of each type, and the tumour probability from each inference "
    "pass.",
)

# %% [markdown] tags=["slide"]
# ### We evaluate both tasks on unseen patients
#
# - The mean HD95 exceeds the median, because some masks are misplaced.
#
# Notes: Compare the small and the transformer columns, which have the same test patients.
# Both designs were guided by trials on this dataset, so both may be slightly optimistic.

# %% [markdown]
# (results)=
# ## Results
#
# We report accuracy for the classification, and both Dice and HD95 for the segmentation.
# HD95 is measured in pixels of the 256 px slice. A misplaced mask has a very large HD95,
# so we give the median as well as the mean.
#
# The two recorded models have the same five test folds. Both results may be optimistic,
# because short trials on this dataset, or *pilot runs*, guided their designs. In
# particular, trials that were scored on fold 1 guided the choice of the transformer. Its
# record has neither the orientation network nor the flipped pass, whose effect we measure
# separately below. The last column uses Figshare's official folds, for comparison with the literature. Sixteen
# patient groups cross those folds, which is a small data leakage.

# %% tags=["hide-input", "slide-output"]
boundary_metrics = {
    "Median HD95 (px)": metrics.make_median_metric("hd95"),
    "Mean HD95 (px)": make_mean_metric("hd95"),
}
records = {
    "Live": live_record,
    "Small": small_record,
    "Transformer": transformer_record,
    "Small, official folds": official_record,
}
tables = [
    build_metric_table(records, {"Accuracy": accuracy}),
    build_metric_table(records, {"Dice": make_mean_metric("dice")}, ".3f"),
    build_metric_table(records, boundary_metrics, ".1f"),
]
styled(pd.concat(tables), "The joint model, without abstention")

# %% tags=["remove-input"]
predictions, mean_dice = transformer_record.predictions, make_mean_metric("dice")
accuracy_gain, dice_gain = (
    bootstrap_paired_difference(predictions, small_record.predictions, metric)
    for metric in (accuracy, mean_dice)
)
say(
    "On unseen patients, the transformer model's accuracy is "
    f"**{estimate(predictions, accuracy):.1%}** and its Dice is "
    f"**{estimate(predictions, mean_dice):.3f}**. Its paired differences from the small "
    f"network are {accuracy_gain:+.1%} and {dice_gain:+.3f}. The two differ in their "
    "input size, data and training as well, so this compares two recipes, and not only two "
    f"encoders. The small network's five folds took {small_record.info.seconds / 60:.0f} "
    "minutes on two shared CPU cores. The rest of this chapter analyses the transformer model."
)

# %% [markdown]
# Higher results have been published. {cite:t}`diazpernas2021` report an accuracy of 97.3%
# in their abstract. We know only second-hand that their Dice is 0.828 and that they used
# the official folds, and we have rerun neither result. [Comparing the five
# papers](comparison) lists other published results, and compares the joint model with the
# five papers' methods and the U-Net.

# %% [markdown] tags=["optional"]
# ### Disclosure: how the design was selected
#
# Every decision that follows a test score can overfit the test set, so a report should
# say how often that set was used.
#
# - **The small network.** Each of ten pilot runs excluded fold 1, trained for 8 or 12 epochs
#   on three quarters of the other patients, and scored the last quarter. They compared four
#   encoders, rotations of up to 20° or of any angle, fixed and adaptive ROIs, frozen early
#   layers, and weight averaging. The ROI raised Dice by about 0.04, and the smallest encoder
#   was clearly worse. No other choice changed Dice by much more than 0.01, so we selected for
#   speed and for robustness to rotated files. The `patient` folds and the `official` folds
#   were then each scored once. Fold 1 was also used by a two-epoch run that checked the code,
#   and official fold 1 by one run of a single-pass design at 160 px.
# - **The transformer.** Two trials that were scored on fold 1 favoured DINOv2-S over a longer
#   training of the small network. The recorded recipe was then run and scored once. Afterwards,
#   we selected the flipped pass, the orientation network and the abstention rule on fold 1's
#   validation patients, and scored fold 1 again with them.

# %% [markdown] tags=["slide"]
# ### Gliomas are the hardest to segment
#
# - An average over classes conceals this difference.
#
# Notes: Compare the sensitivity and the Dice of each class. Ask why a class can be easy
# to recognise and difficult to delineate.

# %% [markdown]
# ### Results by tumour type
#
# An average can conceal a weak class, so we repeat the evaluation for each type. We count
# a tumour as missed if its Dice is below 0.2.

# %% tags=["hide-input", "slide-output"]
table = {
    label: {
        "Sensitivity": format_estimate(estimate(subset, accuracy)),
        "Dice": format_estimate(estimate(subset, make_mean_metric("dice")), ".3f"),
        "Median HD95 (px)": format_estimate(
            estimate(subset, metrics.make_median_metric("hd95")), ".1f"
        ),
        "Missed (Dice under 0.2)": format_estimate(
            estimate(
                subset.assign(missed=subset["dice"] < 0.2), make_mean_metric("missed")
            )
        ),
    }
    for label, subset in predictions.groupby("label")
}
styled(pd.DataFrame(table).T, transformer_record.source)

# %% tags=["hide-input"]
show(
    plot_confusion_matrices([live_record, transformer_record]),
    "Confusion matrices of the live run and the transformer's run.",
)

# %% [markdown]
# The two tasks are difficult for different classes. Gliomas are
# classified well but have the lowest Dice, which is consistent with their diffuse
# boundaries. Meningiomas have the highest Dice and the lowest sensitivity.

# %% [markdown] tags=["slide"]
# ### The second pass contributes the most to Dice
#
# - Every row uses the same trained weights.
#
# Notes: Read the paired differences down the table. Each pass costs as much as the first,
# so ask which steps a slow device should keep.

# %% [markdown]
# ### What each inference step contributes
#
# The full procedure costs three forward passes per slice, so we should check that they
# help. The record also contains the predictions of cheaper procedures with the same
# weights. These are ablations of inference only. They do not show how a network would
# perform if it were trained without ROIs or without masks.

# %% tags=["hide-input", "slide-output"]
stages = {
    "One pass on the whole head": "dice_one_look",
    "A second pass, on a wide ROI": "dice_two_looks",
    "A third, averaged with the second": "dice_one_way",
}
table, previous_stage = {}, None
for title, column in stages.items():
    stage = predictions.assign(dice=predictions[column])
    table[title] = {
        "Dice": format_estimate(estimate(stage, make_mean_metric("dice")), ".3f")
    }
    if previous_stage is not None:
        gain = bootstrap_paired_difference(
            stage, previous_stage, make_mean_metric("dice")
        )
        table[title]["Against the row above"] = format_estimate(gain, "+.3f")
    previous_stage = stage
styled(pd.DataFrame(table).T, f"Segmentation: {transformer_record.source}")

# %% [markdown]
# The second pass improves Dice the most, and the third adds little. The library also stores
# the predictions of the shipped weights for fold 1, under several checks that we use in the
# rest of this chapter. The check `unchanged` measures the two remaining steps.

# %%
from brainmri_lib.prediction import load_recorded_checks

checks = dict(list(load_recorded_checks().groupby("check")))

# %% tags=["remove-input"]
unchanged, first_fold = (
    checks["unchanged"],
    transformer_record.select_fold(1).predictions,
)
dice_gain = bootstrap_paired_difference(unchanged, first_fold, mean_dice)
say(
    "With the orientation network and the flipped pass, fold 1 has an accuracy of "
    f"{estimate(unchanged, accuracy):.1%} and a Dice of {estimate(unchanged, mean_dice):.3f}. "
    f"That Dice differs from the record's by {dice_gain:+.3f}."
)

# %% [markdown]
# The optional sections below examine the classification. They find that the masked head is
# no more accurate than the global head, and that a few patients account for many of the
# misclassified slices.

# %% [markdown] tags=["optional"]
# ### Ablation: the classification heads and passes
#
# The same analysis for the classification starts from the global head on a single pass.

# %% tags=["hide-input", "optional"]
variants = {
    "One pass, global head": "predicted_everywhere",
    "One pass, masked head": "predicted_under_mask",
    "One pass, both heads": "predicted_one_look",
    "Three passes": "predicted_one_way",
}
table = build_ablation_table(
    {
        title: predictions.assign(predicted=predictions[column])
        for title, column in variants.items()
    }
)
styled(table, f"Classification: {transformer_record.source}")

# %% [markdown] tags=["optional"]
# No gain has a confidence interval that excludes zero, and the two heads are equally
# accurate. A likely reason is that attention already carries the tumour's features to every
# token, so that it matters little where we pool them.

# %% [markdown] tags=["optional"]
# ### Analysis: one prediction per patient
#
# A clinic needs one diagnosis for each patient, and not one for each slice. We obtain it
# by averaging the log-probabilities of a patient's slices, and then count how the
# misclassified slices are distributed among the patients.


# %% tags=["optional"]
def aggregate_by_patient(predictions):
    scores = predictions.groupby(["patient", "label"]).mean(numeric_only=True)
    best_columns = scores.filter(like="score_").idxmax(axis=1)
    return best_columns.str.removeprefix("score_").rename("predicted").reset_index()


patients = aggregate_by_patient(predictions)
is_error = predictions["label"] != predictions["predicted"]
error_counts = is_error.groupby(predictions["patient"]).sum()

# %% tags=["hide-input", "optional"]
figure, (ax,) = create_figure(height=2.6, title=transformer_record.source)
ranked_counts = error_counts[error_counts > 0].sort_values(ascending=False)
slice_counts = predictions["patient"].value_counts()[ranked_counts.index]
positions = np.arange(1, len(ranked_counts) + 1)
ax.bar(positions, slice_counts, color="0.85", label="all")
ax.bar(positions, ranked_counts, label="misclassified", linewidth=0)
ax.set(xlabel="patient groups with at least one error", ylabel="slices")
ax.legend()
show(figure, "Misclassified slices by patient.")
say(
    f"Of {len(patients)} patient groups, {(patients['label'] == patients['predicted']).sum()} "
    f"are classified correctly, which is {estimate(patients, accuracy):.1%}, and "
    f"{(error_counts == 0).sum()} have no misclassified slice. The five worst groups "
    f"account for {ranked_counts.head(5).sum()} of the {error_counts.sum()} "
    "misclassified slices. Errors are correlated within a patient, which is why our "
    "confidence intervals resample patients, and why they are wide."
)

# %% [markdown] tags=["optional"]
# ### Analysis: calibration
#
# We assess the class probabilities with the reliability diagram and the expected
# calibration error of [External validation and uncertainty](uncertainty). The model
# applies no temperature scaling. Label smoothing tends to lower its confidence.

# %% tags=["hide-input", "optional"]
show(
    plot_reliability_diagram([live_record, transformer_record]),
    "Each bin's accuracy, with its 95% confidence interval and its number of slices. "
    "A calibrated model lies on the dashed line, and an underconfident one above it.",
)
is_confident = compute_confidence(predictions) >= 0.9
say(
    f"The transformer's expected calibration error is {estimate(predictions, compute_calibration_error):.1%}. "
    f"Its confidence is at least 90% on {is_confident.mean():.0%} of the slices. Its accuracy is "
    f"{estimate(predictions[is_confident], accuracy):.1%} on those, against "
    f"{estimate(predictions[~is_confident], accuracy):.1%} on the others. These results "
    "need not hold for another hospital's scans."
)

# %% [markdown] tags=["slide"]
# ### The model classifies many slices with the tumour occluded
#
# - Position, size and oedema remain visible.
# - So do confounders, such as the scanner.
#
# Notes: Compare the second row with both the first and the third. This test cannot
# separate legitimate context from shortcuts.

# %% [markdown]
# ## Error analysis
#
# ### Does the classifier need the tumour?
#
# {cite:t}`wallis2022` report that Figshare's tumour types can be predicted without the
# tumour. Each slice was selected because it intersects a tumour, so its level in the head
# is informative. We also suspect that the gliomas come from a source of their own, which is
# our inference and not those authors' finding. An *occlusion test* measures how much our
# model relies on such information. We cover the tumour's bounding box and a margin with a
# uniform grey, and classify the slice again.

# %%
show_source(joint.occlude_tumour)

# %% tags=["hide-input"]
occluded_images = map(
    joint.occlude_tumour, examples.images(256), examples.load_masks(256)
)
show(
    plot_image_grid(
        list(map(Panel, occluded_images, examples.labels)), cohort.title, 3
    ),
    "Slices with the tumour occluded.",
)

# %% tags=["hide-input", "slide-output"]
variants = {"With the tumour": unchanged, "Tumour occluded": checks["occluded"]}
majority_class = unchanged["label"].mode()[0]
variants["Always the majority class"] = unchanged.assign(predicted=majority_class)
styled(
    build_ablation_table(variants),
    f"The shipped weights: {transformer_record.select_fold(1).source}",
)

# %% [markdown]
# Occlusion lowers the accuracy, so the model does use the tumour. However, the accuracy
# remains far above that of the majority class. Part of the remaining information is
# legitimate: the box reveals the tumour's position and size, and oedema remains around
# it. The test cannot separate this from confounders such as the scanner.

# %% [markdown] tags=["slide"]
# ### A wrong first pass cannot be repaired by magnification
#
# - A missed tumour is often still classified correctly.
#
# Notes: These are the worst slices of eight patients. Look for masks on the wrong
# structure, as opposed to masks with an imprecise boundary.

# %% [markdown]
# ### The worst segmentations
#
# The first figure shows the slices with the lowest Dice. Distinguish masks that have an
# imprecise boundary from masks that lie on another structure. The second figure covers
# the whole range of the transformer's run.

# %% tags=["hide-input", "slide-output"]
cases = checks["unchanged"] if data == "real" else model_record.predictions
worst_cases = cases.sort_values("dice").drop_duplicates("patient").head(8)
examples = cohort.select_ids(worst_cases["id"])
head_crops, cropped_images = crop_heads(examples.images(256))
ground_truth_masks = [
    head_crop.crop(mask) >= 0.5
    for head_crop, mask in zip(head_crops, examples.load_masks(256), strict=True)
]
predicted_masks = model.predict_crops(cropped_images).tumour_maps > 0.5
titles = [
    f"{case.label}: {case.dice:.2f}\npredicted {case.predicted}"
    for case in worst_cases.itertuples()
]
panels = list(map(Panel, cropped_images, titles, ground_truth_masks, predicted_masks))
show(
    plot_image_grid(panels, model_record.source),
    "The lowest Dice of eight different patients, with the predicted masks.",
)

# %% tags=["hide-input"]
show(*plot_recorded_masks(transformer_record, cohort))
is_missed = predictions["dice"] < 0.2
say(
    f"In the transformer's run, {is_missed.mean():.1%} of the slices have a Dice below 0.2, and the "
    f"others average {estimate(predictions[~is_missed], make_mean_metric('dice')):.3f}. The median slice "
    f"scores {estimate(predictions, metrics.make_median_metric('dice')):.3f}. An ROI crop refines a "
    "boundary, but it cannot help if the first pass selected the wrong region. Of the missed slices, "
    f"{estimate(predictions[is_missed], accuracy):.0%} are still classified "
    "correctly, so a correct class does not show that the model located the tumour."
)

# %% [markdown] tags=["slide"]
# ### Three linear probes screen each slice
#
# - **Input:** T1-CE with the skull, or one of five other kinds of image.
# - **Clear tumour:** is there enough evidence to report a class?
# - **Any tumour:** is there so little evidence that we can report `no_tumour`?
#
# Notes: A softmax assigns one of three tumour types to any image, even a photograph. Ask
# why a network that was trained on Figshare alone cannot know what a healthy head is.

# %% [markdown]
# (abstention)=
# ## Abstention
#
# A softmax over three classes assigns a tumour type to any input, including a photograph
# or a healthy head. A tool therefore needs the option of *abstention*, which `brainmri
# predict` reports as `undetermined`. [External validation and uncertainty](uncertainty)
# abstained on low confidence, to avoid misclassifications. Here the aim is to recognise
# inputs for which none of the three classes is meaningful.
#
# An out-of-distribution (OOD) detector alone does this badly. It measures any difference
# from the training set, so it cannot tell a harmless change, such as another scanner, from
# a harmful one, such as another MRI sequence. When the likely invalid inputs are known, it
# is better to collect examples of them and train a classifier.
#
# ### The screening heads
#
# The examples come from three [public datasets](../book/data.md), which we call the
# *auxiliary datasets*. We have met `tcga_lgg_t1ce`, and `tcga_lgg` holds the FLAIR slices of
# its patients. `kaggle253` holds JPEG files of mixed MRI sequences. It does not state them,
# so those labels are model-labelled, and may contain errors.
#
# We add two kinds of synthetic example. A *reflected slice* joins the tumour-free half of a
# Figshare slice to its mirror image. An *exported copy* is randomly windowed, stretched,
# cropped and JPEG-compressed, so that a classifier learns to ignore how a file was saved.
#
# After training, we freeze the network and fit three linear probes, as in [Foundation
# models and label efficiency](foundation_models). We call these classifiers the *screening
# heads*. Their features are *texture statistics*: the mean and the standard deviation of
# each channel of the encoder's feature maps, without an ROI crop. The input classifier
# omits the last map. The two tumour classifiers also receive ten values from the three
# inference passes: each pass's peak probability and mask area, the overlap of each pair of
# passes, and the highest class probability.
#
# | Classifier | Classes | Training examples |
# |---|---|---|
# | Input | T1-CE | Figshare, `tcga_lgg_t1ce` and `kaggle253` |
# | | FLAIR | `tcga_lgg` and `kaggle253` |
# | | T2, and T1 without contrast | `kaggle253` |
# | | Skull-stripped | 8% of the slices above, with the skull removed |
# | | Not an MR image of a head | Random crops of photographs |
# | Clear tumour | Present | Figshare, and the T1-CE tumours of `kaggle253` |
# | | Absent | Tumour-free slices of `tcga_lgg_t1ce`, and reflected slices |
# | Any tumour | Present | As for a clear tumour, and the tumour slices of `tcga_lgg_t1ce` |
# | | Absent | As for a clear tumour |
#
# There are two tumour classifiers because TCGA's lower-grade gliomas are often faint on
# T1-CE. With them as positives, a classifier learns to respond to weak evidence, and gives
# high probabilities to many tumour-free slices too. Without them, it confidently calls
# them absent. The classifier without them therefore decides whether to report a class, and
# the classifier with them decides whether to report `no_tumour`.
#
# Every real negative comes from TCGA, so a classifier can learn the scanner as a shortcut.
# The reflected slices discourage this, because they are negatives from Figshare's scanners.
# TCGA's tumour slices discourage it too, but only for the any-tumour classifier. We will
# therefore have to test both within one source.

# %% [markdown] tags=["slide"]
# ### Each threshold fixes one error rate on validation patients
#
# - Between a class and `no_tumour`, the evidence is weak and the model abstains.
#
# Notes: Ask which of the three errors is the worst for a patient, and what lowering its
# rate costs. Read the rows from the top: the first condition that holds decides.

# %% [markdown]
# ### The decision rule
#
# A probability becomes a decision only with a threshold. For each classifier we choose the error
# rate that we can accept, and set the threshold to the corresponding quantile of its
# probabilities on validation patients. For example, the 98th percentile of the tumour-free
# slices lets 2% of them receive a class. The input threshold must reject 97% of each kind of
# invalid input, since a pooled rate would conceal a rare kind. It is lowered if it would
# also reject over 1% of the clear tumours.
#
# A linear classifier can be very confident far from all its training data. We therefore keep the
# Mahalanobis distance of the previous chapter as a second check, on the mean of
# the tokens $T_8$. This *OOD score* is fitted to the T1-CE examples, and scaled so that 99% of
# those with a tumour score at most 1. A class also requires a mask: the highest tumour
# probability, or *peak*, must reach 0.5. The first condition that holds in the table decides the output.

# %% tags=["hide-input", "slide-output"]
rule = joint.JointModel.load(SHIPPED_MODEL_PATH).card.abstention
conditions = {
    f"P(T1-CE) < {rule.min_t1ce_probability:.2f}": (
        "Abstain, and name the probable input",
        "3% of each other input pass, or 1% of clear tumours fail",
    ),
    f"OOD score > {rule.max_ood_score:g}": (
        "Abstain: unlike the training scans",
        "A fixed value",
    ),
    f"P(clear tumour) ≥ {rule.min_clear_tumour_probability:.2g}, peak ≥ {rule.min_peak}": (
        "The mask and the class",
        "2% of tumour-free slices get a class",
    ),
    f"P(any tumour) < {rule.max_tumour_probability:.2g}": (
        "no_tumour",
        "2% of faint tumours get no_tumour",
    ),
    "Otherwise": ("Abstain: no clear tumour", ""),
}
styled(
    pd.DataFrame(conditions, index=["Output", "Threshold selected so that"]).T,
    "The decision rule of the shipped weights",
)

# %% [markdown]
# The auxiliary datasets are split by patient into about 60% for training, 20% for
# validation and 20% for testing. We compared features and heads on the first two parts.
# The test patients have been scored twice: with the shipped weights, and before that with
# screening heads on the small network, which refused more of the valid slices.
#
# A run fits screening heads only with `--set screening=true`, because they assume T1-CE
# slices and download three datasets. The live model has none, and uses a [simpler
# rule](../book/predict.md#weights-files) on its OOD score and its peak.

# %% [markdown] tags=["optional"]
# ### Implementation: the screening heads and the decision rule
#
# The first two functions compute the probabilities, and the last two select and apply the
# thresholds.

# %% tags=["optional"]
show_source(joint.summarise_passes, joint.ScreeningHeads.forward)

# %% tags=["optional"]
show_source(joint.select_thresholds, joint.ScreeningThresholds.check_tumours)

# %% [markdown] tags=["optional"]
# The OOD detector stores a matrix $W$ for which $W W^\top$ is the inverse covariance, up to
# the scale factor. The score is then the length of $(x - \mu)^\top W$. The variances are
# increased by 1% to stabilise the inverse.

# %% tags=["optional"]
show_source(joint.MahalanobisDetector.fit, joint.MahalanobisDetector.forward)

# %% [markdown] tags=["slide"]
# ### The input check rejects FLAIR and T2, but not all plain T1
#
# - Without contrast, T1 differs from T1-CE mainly in its vessels.
#
# Notes: Every image here is invalid, so "A class" and no_tumour should be zero. Point at the
# numbers of images and patients: several rows are too small for a firm rate.

# %% [markdown]
# ### Invalid inputs
#
# The model should abstain on every image in the next table. The heads were fitted on none of
# them. They did see other sequences of the single TCGA patient, and BraTS may share some
# patients with TCGA. Colin27 is an average of many T1 scans of one healthy person. The column
# "Invalid input" counts the refusals by the input classifier and by the OOD score.


# %% tags=["hide-input"]
def build_outcome_table(test_sets):
    table = {}
    for title, subset in test_sets.items():
        outcomes = subset["outcome"]
        is_classified = outcomes == joint.CLASSIFY
        rate = estimate(
            subset.assign(classified=is_classified), make_mean_metric("classified")
        )
        has_interval = subset["patient"].nunique() > 1 and 0 < rate.value < 1
        is_absent = outcomes == joint.NO_TUMOUR
        is_unclear = outcomes == joint.NO_CLEAR_TUMOUR
        table[title] = {
            "Images": f"{len(subset):,}",
            "A class": format_estimate(rate) if has_interval else f"{rate.value:.1%}",
            "no_tumour": f"{is_absent.mean():.1%}",
            "No clear tumour": f"{is_unclear.mean():.1%}",
            "Invalid input": f"{(~(is_classified | is_absent | is_unclear)).mean():.1%}",
        }
    return pd.DataFrame(table).T


def select_checks(*names):
    return pd.concat([checks[name] for name in names])


# %% tags=["hide-input", "slide-output"]
brats_checks = [name for name in checks if name.startswith("brats")]
test_sets = {
    "FLAIR: TCGA and Kaggle": select_checks("tcga_flair", "kaggle_flair"),
    "T2: Kaggle": checks["kaggle_t2"],
    "T1: Kaggle": checks["kaggle_t1"],
    "T1: Colin27": checks["healthy_t1"],
    "T1: one TCGA patient": checks["tcga_t1"],
    "Skull-stripped: BraTS": select_checks(*brats_checks),
    "Photographs": checks["photograph"],
}
styled(build_outcome_table(test_sets), "The shipped weights on invalid inputs")

# %% [markdown]
# FLAIR, T2 and skull-stripped slices almost never receive a prediction. T1 without
# contrast is the exception. It differs from T1-CE only where the contrast agent
# accumulates, and the input classifier had fewer than ten such images to learn from. It also
# had only six photographs, and can accept another. The header of a scan, and not this model,
# must establish its MRI sequence.

# %% [markdown] tags=["slide"]
# ### Few false predictions cost many abstentions
#
# - Compare slices with and without a tumour from the same source.
# - Small tumours are often left undetermined.
#
# Notes: The TCGA rows share their scanners, so the difference between them cannot be a
# shortcut of the source. The last two rows test the same for Figshare.

# %% [markdown]
# ### Valid inputs, with and without a tumour
#
# The most important negative would be a healthy head on T1-CE, but we have none, because
# healthy people seldom receive gadolinium. The nearest available cases are the tumour-free
# slices of TCGA's glioma patients. To exclude the source as a confounder, we compare them
# with tumour slices of the same patients, which we divide into thirds by tumour area. We
# omit the few T1-CE images that `kaggle253` labels normal, because several show a lesion.
# The only one among the test images receives a class.

# %% tags=["hide-input", "slide-output"]
tcga_tumours = checks["tcga_t1ce"].query("label == 'tumour'")
tcga_negatives = checks["tcga_t1ce"].query("label == 'normal'")
sizes = pd.qcut(tcga_tumours["tumour_share"], 3, ["small", "medium", "large"])
test_sets = {
    "Figshare, fold 1": checks["unchanged"],
    "Figshare, exported copies": checks["exported"],
    "Kaggle, tumour": checks["kaggle_t1ce"].query("label == 'tumour'"),
    **{f"TCGA, {size} tumour": subset for size, subset in tcga_tumours.groupby(sizes)},
    "TCGA, no tumour": tcga_negatives,
    "Figshare, reflected": checks["reflected"],
    "Figshare, occluded": checks["occluded"],
}
styled(build_outcome_table(test_sets), "The shipped weights on T1-CE slices")


# %% tags=["remove-input"]
def compute_outcome_rate(subset, outcome):
    return (subset["outcome"] == outcome).mean()


valid_outcomes = [joint.CLASSIFY, joint.NO_TUMOUR, joint.NO_CLEAR_TUMOUR]
first_fold = checks["unchanged"]
is_accepted = first_fold["outcome"] == joint.CLASSIFY
say(
    "Within TCGA, the model reports a class for "
    f"{compute_outcome_rate(tcga_tumours, joint.CLASSIFY):.0%} of the tumour slices, which "
    f"is its sensitivity, and for {compute_outcome_rate(tcga_negatives, joint.CLASSIFY):.0%} "
    "of the tumour-free ones, which is one minus its specificity. It outputs `no_tumour` "
    f"for {(tcga_tumours['outcome'] == joint.NO_TUMOUR).sum()} of the {len(tcga_tumours)} "
    "tumour slices, which would be the worst error. The price of that caution is that only "
    f"{compute_outcome_rate(tcga_negatives, joint.NO_TUMOUR):.0%} of the tumour-free slices "
    "receive `no_tumour`. At the edge of a non-enhancing glioma, a slice with a mask can "
    "look like one without, so a threshold that spares the first rejects many of the second. The "
    "input checks are a further cause: they wrongly refuse "
    f"{(~tcga_negatives['outcome'].isin(valid_outcomes)).mean():.0%} of these slices, most "
    "of them as FLAIR. The rate of false classes is also above the 2% for which its "
    "threshold was selected, since a quantile from about twenty validation patients is imprecise.\n\n"
    "The last two rows have Figshare's own texture. The model reports a tumour in "
    f"{compute_outcome_rate(checks['reflected'], joint.CLASSIFY):.0%} of the reflected "
    "slices, although the classifiers were trained on such images, and in "
    f"{compute_outcome_rate(checks['occluded'], joint.CLASSIFY):.0%} of the occluded "
    "slices, whose grey box may itself resemble a lesion. Its false positive rate on "
    "another scanner may therefore be higher than on TCGA. A prediction does not show "
    "that there is a tumour, and neither other output shows that a person is healthy.\n\n"
    f"On Figshare, the model abstains on {(~is_accepted).mean():.1%} of the slices, although "
    f"each has a tumour. Their masks have a mean Dice of {first_fold['dice'][~is_accepted].mean():.2f}, "
    f"against {first_fold['dice'][is_accepted].mean():.2f} for the others, so many are "
    "tumours that the network had missed. The rule does not detect misclassifications: "
    f"the accuracy is {estimate(first_fold[is_accepted], accuracy):.1%} on the accepted "
    f"slices, and {estimate(first_fold, accuracy):.1%} on all of them."
)

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Multi-task learning trains a shared encoder with a weighted sum of losses.
# - A predicted mask can direct the classifier's pooling.
# - Coarse-to-fine inference refines a mask, but depends on its first pass.
# - Screening heads reject most invalid inputs, but do not establish health.
# - The model is not a clinical tool.
#
# Notes: Ask which experiment the class would run next. Single-task baselines and an
# external T1-CE dataset with healthy controls are the two that are missing.

# %% [markdown]
# ## Summary
#
# - Multi-task learning trains a shared encoder and one head for each task with a weighted
#   sum of losses. The tasks can regularise each other or conflict, and only single-task
#   baselines show which effect prevails.
# - A feature pyramid network is an inexpensive decoder. Its mask can weight the
#   classifier's pooling, although our transformer gains nothing from this.
# - A transformer can be a segmentation encoder if a stem supplies the skip connections.
#   Fine-tuning it takes small, layer-wise learning rates.
# - Training on views at many magnifications enables coarse-to-fine inference. Later
#   passes refine a boundary, but cannot recover a tumour that lies outside their crops.
# - Gliomas account for most of the lost Dice, and a few patients for many of the
#   misclassifications. Most design choices made little difference in the pilot runs.
# - Linear heads that are trained on examples of invalid inputs reject FLAIR and T2, but not
#   always T1 without contrast. Two thresholds leave a region of weak evidence between a
#   class and `no_tumour`, in which the model abstains.
# - The classifier was trained on one dataset. We have not measured its accuracy on all three
#   tumour types from another hospital, and it is not a clinical tool.
#
# The next chapter, [Your own data](own_data), applies the model to your files.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# With hard parameter sharing, which parameters of the joint model does the classification
# loss update?
#
# - [ ] Only the classification heads.
# - [x] The classification heads and the encoder.
# - [ ] The classification heads, the encoder and the decoder.
#
# The heads read the encoder's feature maps, so their gradient reaches the encoder's
# trainable layers. The masked head also reads the decoder's mask, but the stop-gradient
# blocks that path.

# %% [markdown] tags=["quiz"]
# Which experiment would show that multi-task learning improves the classification?
#
# - [ ] Comparing the masked head with the global head of this network.
# - [ ] Comparing one inference pass with three passes.
# - [x] Comparing with a network trained on the labels alone.
# - [ ] Checking that both losses decrease during training.
#
# Both heads and all the passes use an encoder that was trained on both tasks. Only a
# single-task baseline, evaluated on the same patients, isolates the effect of the second
# task.

# %% [markdown] tags=["quiz"]
# Why is the classification loss ignored for a training view that misses the tumour?
#
# - [x] The network could fit its label only by shortcuts.
# - [ ] The Dice loss is undefined for an empty mask.
# - [ ] Such views are too rare to affect the gradient.
#
# Such a view contains little legitimate evidence of the type, so the network could fit
# its label only from confounders or by memorising the patient. The view still teaches the
# decoder to predict an empty mask.

# %% [markdown] tags=["quiz"]
# Which error is coarse-to-fine inference least able to correct?
#
# - [ ] A boundary that is two pixels too wide.
# - [ ] A mask that covers only half of a small tumour.
# - [x] A mask on the opposite side of the head.
#
# Each later pass sees only a crop around the previous mask. It can revise anything inside
# that crop, but a distant tumour may lie outside it.

# %% [markdown] tags=["quiz"]
# A model reports a class for few tumour-free slices from one hospital. What else must we
# check before concluding that it recognises the absence of a tumour?
#
# - [ ] Its calibration on the Figshare slices.
# - [x] Its outputs for that hospital's slices with a tumour.
# - [ ] Its abstention rate on photographs.
#
# The model might reject every slice from that hospital, with or without a tumour. Only a
# comparison within one source removes the source as a confounder.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: cropping with the ground truth
#
# The training ROIs are computed from the ground-truth masks. A colleague computes the
# test ROIs in the same way, "since the mask is only used for cropping", and Dice rises.
# What is wrong with this evaluation, and which slices gain the most?

# %% [markdown] tags=["solution"]
# This is data leakage. The crop reveals the tumour's position and size, which are most of
# the information in the mask, and a new patient has no mask. The largest gains are on
# slices where the first pass selects the wrong region, whose Dice rises from nearly 0.
# The library prevents this error by passing the test images to a pipeline without their
# masks.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: masked average pooling
#
# Write `pool_under_mask(tumour_map, features)` for NumPy arrays of shapes (height, width)
# and (channels, height, width). Use the equation for $f_k$, with $\epsilon = 10^{-4}$.


# %% tags=["solution"]
def pool_under_mask(tumour_map, features):
    # BEGIN SOLUTION
    weights = tumour_map + 1e-4
    return (features * weights).sum(axis=(1, 2)) / weights.sum()
    # END SOLUTION


# %% tags=["check"]
torch.manual_seed(seed)
features = torch.rand(1, 6, 4, 4)
for tumour_map in (torch.rand(1, 1, 4, 4), torch.zeros(1, 1, 4, 4)):
    actual = pool_under_mask(tumour_map[0, 0].numpy(), features[0].numpy())
    expected = joint.apply_masked_pooling(tumour_map, features)[0]
    assert np.allclose(actual, expected, atol=1e-5)

# %% [markdown] tags=["exercise"]
# ### Exercise 3: train with another loss weight
#
# Write `train_tasks(network, classification_weight)`. It takes ten steps of Adam with a
# learning rate of 0.001 on the fixed mini-batch `training_views`. Its loss is the
# segmentation loss plus `classification_weight` times the classification loss.
#
# The cell trains one network with a weight of 0 and one with a weight of 1. Predict which
# parts of the network remain unchanged in the first. Can the result tell you which weight
# generalises better?

# %% tags=["solution"]
torch.manual_seed(seed)
training_views = sample_views([0, 1, 2, 3, 4, 5], size=64)
initial_network = joint.JointNetwork(class_count=3)
initial_network.freeze_early_blocks()


def train_tasks(network, classification_weight):
    # BEGIN SOLUTION
    # With a weight of 0, both classification heads remain unchanged, and the network
    # is a single-task segmenter. Its classification loss can still drift, because the
    # encoder changes. With a weight of 1, both losses fall. These are training losses
    # on six views, so they say nothing about generalisation. To select a weight,
    # train on the whole training set and compare both tasks on the validation
    # patients.
    optimiser = torch.optim.Adam(network.parameters(), lr=0.001)
    for _ in range(10):
        outputs = network(training_views.images)
        class_loss = compute_classification_loss(outputs, training_views)
        mask_loss = compute_segmentation_loss(outputs, training_views)
        optimiser.zero_grad()
        (mask_loss + classification_weight * class_loss).backward()
        optimiser.step()
    # END SOLUTION


@torch.no_grad()
def evaluate_losses(network):
    outputs = network(training_views.images)
    return {
        "Segmentation": compute_segmentation_loss(outputs, training_views).item(),
        "Classification": compute_classification_loss(outputs, training_views).item(),
    }


networks = {weight: copy.deepcopy(initial_network) for weight in (0, 1)}
task_losses = {"Before training": evaluate_losses(initial_network)}
for weight, network in networks.items():
    train_tasks(network, weight)
    task_losses[f"Weight {weight}"] = evaluate_losses(network)
styled(pd.DataFrame(task_losses).T, "The losses on the training mini-batch")

# %% tags=["check"]
initial_losses = task_losses["Before training"]
for weight, network in networks.items():
    is_head_unchanged = torch.equal(network.head.weight, initial_network.head.weight)
    assert is_head_unchanged == (weight == 0)
    assert evaluate_losses(network)["Segmentation"] < initial_losses["Segmentation"]
    assert not torch.equal(network.outline[0].bias, initial_network.outline[0].bias)
assert task_losses["Weight 1"]["Classification"] < initial_losses["Classification"]

# %% [markdown] tags=["exercise"]
# ### Exercise 4: when Dice and HD95 disagree
#
# The array `ground_truth_mask` contains a square of 100 × 100 pixels. Construct a
# `predicted_mask` whose Dice is above 0.95 and whose HD95 is above 50 pixels. Which of
# the two metrics would matter more to a surgeon?

# %% tags=["solution"]
from brainmri_lib.evaluation import compute_dice, compute_hd95

ground_truth_mask = np.zeros((256, 256), dtype=bool)
top, left = np.random.default_rng(seed).integers(0, 40, 2)
ground_truth_mask[top : top + 100, left : left + 100] = True
# BEGIN SOLUTION
# A distant component has a small area but a long boundary, which matters to a surgeon.
predicted_mask = ground_truth_mask.copy()
predicted_mask[200:215, 200:215] = True
# END SOLUTION

# %% tags=["check"]
assert compute_dice(predicted_mask, ground_truth_mask) > 0.95
assert compute_hd95(predicted_mask, ground_truth_mask) > 50

# %% [markdown] tags=["exercise"]
# ### Exercise 5: selective prediction
#
# Write `compute_selective_accuracy(predictions, coverage)`, which returns the accuracy on
# the most confident fraction `coverage` of the rows, rounded to whole rows. The function
# `compute_confidence(predictions)` returns the confidence of each row. What fraction of
# the slices must the transformer model refer to a person to reach an accuracy of 99% on the
# rest? Why would it be wrong to report that as a result?


# %% tags=["solution"]
def compute_selective_accuracy(predictions, coverage):
    # BEGIN SOLUTION
    row_count = round(coverage * len(predictions))
    confidences = compute_confidence(predictions)
    selected = predictions.loc[confidences.nlargest(row_count).index]
    return (selected["label"] == selected["predicted"]).mean()
    # END SOLUTION


# BEGIN SOLUTION
sufficient_coverages = [
    coverage
    for coverage in np.arange(50, 101) / 100
    if compute_selective_accuracy(predictions, coverage) >= 0.99
]
say(
    (
        f"It must refer {1 - max(sufficient_coverages):.0%} of the slices."
        if sufficient_coverages
        else "Referring half of the slices is not sufficient."
    )
    + " But that threshold was selected on the test set. To report it, select it on "
    "validation patients and then apply it here."
)
# END SOLUTION

# %% tags=["check"]
example_predictions = pd.DataFrame({"label": list("abab"), "predicted": "a"})
example_predictions["score_a"] = np.log([0.9, 0.6, 0.8, 0.7])
example_predictions["score_b"] = np.log([0.1, 0.4, 0.2, 0.3])
assert compute_selective_accuracy(example_predictions, 0.5) == 1
assert compute_selective_accuracy(example_predictions, 1) == 0.5
sample = transformer_record.predictions.sample(200, random_state=seed)
assert np.isclose(
    compute_selective_accuracy(sample, 1), estimate(sample, accuracy).value
)

# %% [markdown] tags=["exercise"]
# ### Exercise 6: test the OOD detector
#
# Write `compute_median_ood_score(images)`. The call `crop_heads(images)[1]` crops the
# slices, and `model.predict_crops(cropped_images).ood_scores` returns their OOD scores.
# Apply your function to `slices`, to their negatives and to blurred copies. Would you
# expect the detector to reject a tumour of a fourth type?

# %% tags=["solution"]
from scipy.ndimage import gaussian_filter

slice_ids = model_record.predictions["id"].sample(8, random_state=seed)
slices = cohort.select_ids(slice_ids).images(256)


def compute_median_ood_score(images):
    # BEGIN SOLUTION
    _, cropped_images = crop_heads(images)
    return np.median(model.predict_crops(cropped_images).ood_scores)
    # END SOLUTION


# BEGIN SOLUTION
variants = {"unchanged": slices, "as negatives": 255 - slices}
variants["blurred"] = gaussian_filter(slices, (0, 3, 3))
summary = ", ".join(
    f"{compute_median_ood_score(images):.1f} {name}"
    for name, images in variants.items()
)
say(
    f"The threshold is {model.card.abstention.max_ood_score:g}, and the slices score "
    f"{summary}. A fourth type would "
    "probably have much the same texture as these three, so the detector "
    "may well accept it. We have not tested one."
)
# END SOLUTION

# %% tags=["check"]
assert compute_median_ood_score(255 - slices) > compute_median_ood_score(slices) > 0

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
