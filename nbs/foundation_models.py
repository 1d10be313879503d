# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Foundation models and label efficiency
#
# Labels are the expensive part of a medical dataset. Each one takes an expert's time or a
# pathology report, and a hospital may see only a few patients a year with a rare tumour. A
# *foundation model* is a network that was pretrained once on a very large and varied dataset,
# so that it can be adapted to many tasks with few labels. In this chapter we take one apart,
# and measure its *label efficiency*: the accuracy that it reaches with a given number of
# labelled patients.
#
# By the end of this chapter you can:
#
# - write a vision transformer's patch embedding and self-attention in plain PyTorch;
# - explain how self-supervised pretraining learns without labels;
# - inspect embeddings by class and by patient, and recognise a risk of data leakage;
# - adapt a pretrained encoder by a linear probe or by fine-tuning;
# - design and read a comparison of label efficiency.
#
# **You need** [Evaluation and data leakage](measuring) and [Segmentation with a
# U-Net](unet). **Allow** three hours with the exercises. The code downloads 88 MB of
# pretrained weights on first use.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare
protocol = "patient"  # "patient", "published" or, with real data, "official"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the split, the sampled slices and the exercises' inputs

# %% tags=["hide-input"]
import math
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib.evaluation import (
    accuracy,
    bootstrap_paired_difference,
    estimate,
    metrics,
)
from brainmri_lib.plots import (
    Panel,
    build_ablation_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_block_diagram,
    plot_flowchart,
    plot_image_grid,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown] tags=["slide"]
# ### Labels are the expensive part of a medical dataset
#
# - A foundation model is pretrained once, on a very large and varied dataset.
# - It is then adapted to many tasks with few labels.
# - Label efficiency is the accuracy that it reaches with a given number of labelled
#   patients.
#
# Notes: Ask what one label costs in a hospital, and how many patients with a rare tumour it
# sees in a year. Our model is the smallest DINOv2, which was pretrained on general images
# and not for MRI.

# %% [markdown]
# ## The data and the model
#
# The task is again to classify a slice as meningioma, glioma or pituitary tumour, on the
# Figshare dataset {cite:p}`cheng2017` or its synthetic substitute. On Figshare, a "patient"
# is one of its 209 patient groups. The model of this chapter is slow on a CPU, so the
# `quick` profile uses a few slices from each of a few patients. The function
# `select_training_patients` takes patients from each class in turn.
#
# Under the `published` protocol, a patient's slices can be in all three sets, so the live test
# scores are then not for unseen patients.

# %%
from brainmri_lib import load_cohort
from brainmri_lib.data import split_cohort
from brainmri_lib.methods import probe

size, patient_count, slices_per_patient = {
    "quick": (112, 30, 6),
    "course": (112, 90, 12),
    "paper": (224, None, 100),
}[profile]
cohort = load_cohort("figshare" if data == "real" else data)
split = split_cohort(cohort, protocol, fold=1, seed=seed)


def sample_slices(subset):
    shuffled = subset.table.sample(frac=1, random_state=seed)
    return subset[shuffled.groupby("patient").head(slices_per_patient).index]


train_set, validation_set, test_set = (
    sample_slices(probe.select_training_patients(subset, patient_count, seed))
    for subset in (split.train, split.validation, split.test)
)

# %% [markdown]
# Our foundation model is the smallest of the DINOv2 family {cite:p}`oquab2023`. It was
# pretrained on general images, and was not designed for MRI. The library's `TransformerEncoder`
# loads it with timm, a package of pretrained image models, and adapts its first layer to one
# input channel. Its parameters are *frozen*: they have `requires_grad=False`, so no optimiser
# changes them.
#
# As running examples we take four slices, each cropped to the head. Like any pretrained
# network, the model expects inputs that are normalised as they were during pretraining.

# %%
from brainmri_lib.models import count_parameters, normalise_input

encoder = probe.TransformerEncoder(size).eval()
vit = encoder.backbone  # timm's VisionTransformer

examples = train_set[:4]
images = torch.tensor(probe.preprocess_slices(examples, size))[:, None] / 255
inputs = normalise_input(images, vit)
print(f"{count_parameters(vit):,} parameters, inputs of shape {tuple(inputs.shape)}")

# %% [markdown] tags=["slide"]
# ### A vision transformer processes an image as tokens
#
# - Each token starts as one patch of the image.
#
# Notes: Read the shapes in order. Point out that the blocks leave the shape unchanged,
# unlike the levels of a CNN. The chapter writes every step in plain PyTorch, and checks it
# against timm.

# %% [markdown]
# ## The vision transformer
#
# A *transformer* {cite:p}`vaswani2017` is a network that processes a sequence of vectors, which
# are called *tokens*. It was invented for text, where a token stands for a word or a part of
# one. A *vision transformer* (ViT) {cite:p}`dosovitskiy2021` applies the same architecture to an
# image, by cutting it into square patches and making one token from each.
#
# The diagram gives the steps, with the shape of the result for one image. We will write each
# step ourselves, give it the pretrained weights, and check that it agrees with timm.

# %% tags=["hide-input", "slide-output"]
source = f"{cohort.title}, {protocol}, {profile}, fold 1"
patch_size = vit.patch_embed.patch_size[0]
grid_size = size // patch_size
_, token_count, width = vit.forward_features(inputs[:1]).shape
steps = {
    "Image": f"1 × {size} × {size} pixels",
    "Patches": f"{grid_size**2} × {patch_size**2}: one vector of pixels per patch",
    "Linear layer": f"{grid_size**2} × {width}: one token per patch",
    "Class token": f"{token_count} × {width}: one more token, which is learned",
    "Positions": f"{token_count} × {width}: add a learned vector to each",
    "Blocks": f"{token_count} × {width}: {len(vit.blocks)} times attention and an MLP",
    "Layer norm": f"{token_count} × {width}: the output tokens",
    "Embedding": f"{encoder.embedding_size}: the class token and the mean patch token",
}
show(plot_flowchart(steps), "The vision transformer, from a slice to its embedding.")

# %% [markdown] tags=["slide"]
# ### One linear layer maps every patch to a token
#
# - A class token is added to summarise the image.
# - Position embeddings say where each patch came from.
#
# Notes: The patch embedding equals a convolution whose kernel size and stride are the patch
# size. Ask what would happen to the output if the patches were shuffled and there were no
# position embeddings.

# %% [markdown]
# ### Patch embedding
#
# The first step only rearranges pixels. We split the height and the width each into two axes:
# the index of the patch, and the position within it. We then bring the two patch indices
# together, and flatten every patch into a vector. The patches do not overlap.


# %%
def split_into_patches(images):
    grid = images.reshape(len(images), grid_size, patch_size, grid_size, patch_size)
    return grid.transpose(2, 3).reshape(len(images), grid_size**2, patch_size**2)


patches = split_into_patches(images)
patches.shape

# %% tags=["hide-input", "slide-output"]
tiles = patches[0].reshape(grid_size, grid_size, patch_size, patch_size)
mosaic = F.pad(tiles, (1, 1, 1, 1), value=1).transpose(1, 2).flatten(2).flatten(0, 1)
panels = [
    Panel(images[0, 0].numpy(), "the slice"),
    Panel(mosaic.numpy(), f"its {grid_size**2} patches"),
]
show(
    plot_image_grid(panels, cohort.title, column_count=2),
    f"A slice of {size} px, and its patches of {patch_size} px. They become tokens in "
    "reading order, from the top left to the bottom right.",
)

# %% [markdown]
# An *embedding* is a learned vector that represents an input. The *patch embedding* is one
# linear layer, which is shared by all patches, and maps a patch's pixels to a token. The
# number of features in a token is the transformer's *width*.
#
# Applying one linear layer to every patch is the same as a convolution whose kernel size and
# stride both equal the patch size. That is how timm implements it, so we flatten its kernels
# to obtain our weight matrix.


# %%
def embed_patches(images):
    convolution = vit.patch_embed.proj
    weight = convolution.weight.flatten(1)  # (width, pixels in a patch)
    return split_into_patches(images) @ weight.T + convolution.bias


patch_tokens = embed_patches(inputs)
assert torch.allclose(patch_tokens, vit.patch_embed(inputs), atol=1e-4)
patch_tokens.shape

# %% [markdown]
# ### The class token and the positions
#
# Two additions complete the sequence. The *class token* is an extra token at the start, which
# belongs to no patch. Its initial value is a learned parameter, and its final value serves as
# a summary of the image.
#
# The later layers treat all tokens alike, so they cannot tell where a patch came from
# (Exercise 2). We therefore add to each token a *position embedding*, a learned vector for
# its index in the sequence. DINOv2 stores these for images of 518 px, and timm has
# interpolated them to our smaller grid.


# %%
def build_sequence(patch_tokens):
    class_tokens = vit.cls_token.expand(len(patch_tokens), -1, -1)
    return torch.cat([class_tokens, patch_tokens], dim=1) + vit.pos_embed


tokens = build_sequence(patch_tokens)
tokens.shape

# %% [markdown] tags=["slide"]
# ### Self-attention mixes tokens according to their contents
#
# $$
# \text{Attention}(Q, K, V) = \text{softmax}\left(\frac{Q K^\top}{\sqrt{d}}\right) V
# $$
#
# - A linear layer gives every token a query, a key and a value.
# - A query's dot product with each key scores that token's relevance.
# - The output is the weighted mean of the values.
#
# Notes: A bright patch could be tumour or scalp, and only the other patches can tell which.
# A convolution would use fixed neighbours. Ask how the size of the attention matrix grows
# with the number of tokens.

# %% [markdown]
# ### Self-attention
#
# So far, each token describes only its own patch. A bright patch could be tumour or scalp, and
# to tell which, its token needs information from the others. A convolution would take that
# from fixed neighbours. *Self-attention* takes it from all tokens, with weights that depend on
# their contents.
#
# A linear layer computes three vectors from every token: a *query*, a *key* and a *value*. The
# dot product of token $i$'s query with token $j$'s key scores how relevant $j$ is to $i$. A
# softmax over $j$ converts the scores to *attention weights*, which add up to 1. The output for
# token $i$ is the weighted mean of the values. With the vectors as the rows of the matrices
# $Q$, $K$ and $V$, this is
#
# $$
# \text{Attention}(Q, K, V) = \text{softmax}\left(\frac{Q K^\top}{\sqrt{d}}\right) V .
# $$
#
# Here $d$ is the number of features in a key. A sum of $d$ independent products has a standard
# deviation that grows as $\sqrt{d}$. Without the division, the softmax could put nearly all the
# weight on one token at the start of training, and its gradient would be close to zero.


# %%
def compute_attention_weights(queries, keys):
    scores = queries @ keys.transpose(-2, -1) / math.sqrt(keys.shape[-1])
    return scores.softmax(dim=-1)


# %% [markdown] tags=["slide"]
# ### Multi-head attention is two linear layers and a softmax
#
# - Each head computes its own attention weights.
#
# Notes: Follow the shapes through split_heads, and then through forward. With the
# pretrained weights loaded, this module gives the same output as timm's.

# %% [markdown]
# One set of weights can express only one kind of relevance. *Multi-head attention* therefore
# splits the queries, keys and values into several shorter parts, the *attention heads*, and
# computes attention in each separately. It then concatenates the heads' outputs, and mixes
# them with a second linear layer. We name the two layers as timm does, so that we can load its
# weights.


# %% tags=["slide-code"]
class SelfAttention(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def split_heads(self, tokens):
        """Return queries, keys and values, each of shape (batch, head, token, d)."""
        features = self.qkv(tokens).unflatten(-1, (3, self.head_count, -1))
        return features.permute(2, 0, 3, 1, 4)

    def forward(self, tokens):
        queries, keys, values = self.split_heads(tokens)
        outputs = compute_attention_weights(queries, keys) @ values
        return self.proj(outputs.transpose(1, 2).flatten(2))


# %% [markdown]
# We copy the pretrained weights of the first block into our module, and compare the outputs.
# The shape of the sequence is unchanged, which allows such layers to be stacked.


# %%
def copy_attention(block):
    attention = SelfAttention(width, block.attn.num_heads)
    attention.load_state_dict(block.attn.state_dict())
    return attention.requires_grad_(False)


outputs = copy_attention(vit.blocks[0])(tokens)
assert torch.allclose(outputs, vit.blocks[0].attn(tokens), atol=1e-4)
outputs.shape

# %% [markdown] tags=["slide"]
# ### A block has attention, an MLP and residual connections
#
# - Attention exchanges information between tokens.
# - The MLP transforms each token separately.
#
# Notes: Trace the two residual connections, which give the gradient a direct path. The
# whole network is a stack of these blocks. It assumes less about images than a CNN does, so
# it depends more on pretraining.

# %% [markdown]
# ### The transformer block
#
# A *transformer block* has two halves. In the first, self-attention exchanges information
# between tokens. In the second, a *multilayer perceptron* (MLP), which is two linear layers
# with an activation function between them, transforms each token separately.
#
# Each half begins with *layer normalisation*, which standardises the features of one token and
# so does not depend on the mini-batch. Each half's output is added to its input. This
# *residual connection* gives the gradient a direct path through a deep network. Before the
# addition, DINOv2 multiplies each feature by a learned factor, which timm calls *LayerScale*.

# %% tags=["hide-input", "slide-output"]
head_count, hidden_width = (
    vit.blocks[0].attn.num_heads,
    vit.blocks[0].mlp.fc1.out_features,
)
nodes = {
    "input": (0, 0, f"Tokens\n{token_count} × {width}"),
    "norm1": (0.6, 1, "Layer\nnorm"),
    "attention": (1.7, 1, f"Self-attention\n{head_count} heads"),
    "sum1": (2.5, 0, "+"),
    "norm2": (3.1, 1, "Layer\nnorm"),
    "mlp": (4.2, 1, f"MLP\n{width} → {hidden_width} → {width}"),
    "sum2": (5, 0, "+"),
    "output": (5.8, 0, f"Tokens\n{token_count} × {width}"),
}
edges = [*pairwise(nodes), ("input", "sum1"), ("sum1", "sum2")]
show(
    plot_block_diagram(nodes, edges),
    "One transformer block, without its LayerScale factors. The two long arrows are "
    "the residual connections.",
)

# %% [markdown]
# The whole network is a stack of these blocks and a last normalisation. We use our own
# attention in every block, and take the other layers from timm. The result agrees with timm's
# up to rounding errors, so nothing else is hidden in the model.


# %%
def apply_blocks(tokens, blocks):
    for block in blocks:
        tokens = tokens + block.ls1(copy_attention(block)(block.norm1(tokens)))
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    return tokens


output_tokens = vit.norm(apply_blocks(tokens, vit.blocks))
assert torch.allclose(output_tokens, vit.forward_features(inputs), atol=1e-2)

# %% [markdown]
# A CNN assumes that nearby pixels are related, and that a pattern means the same at any
# position. An assumption that is built into an architecture is called an *inductive bias*. A
# ViT has much less of it, and must learn such regularities from data. It therefore tends to do
# worse than a CNN when both are trained on a small dataset, and it is almost always used with
# pretraining.

# %% [markdown] tags=["optional"]
# ### Attention maps
#
# Because our module exposes its queries and keys, we can look at the attention weights. Row 0
# of the matrix holds the weights with which the class token reads the other tokens. We take
# that row in the last block, average it over the heads, and arrange it as the grid of patches.

# %% tags=["optional"]
last_block = vit.blocks[-1]
last_inputs = last_block.norm1(apply_blocks(tokens, vit.blocks[:-1]))
queries, keys, _ = copy_attention(last_block).split_heads(last_inputs)
class_token_weights = compute_attention_weights(queries, keys)[:, :, 0, 1:]
attention_maps = class_token_weights.mean(dim=1).unflatten(1, (grid_size, grid_size))

# %% tags=["hide-input", "optional"]
slices = images[:, 0].numpy()
panels = [Panel(*pair) for pair in zip(slices, examples.labels, strict=True)]
panels += [
    Panel(image, "attention", saliency_map=attention_map)
    for image, attention_map in zip(slices, attention_maps.numpy(), strict=True)
]
show(
    plot_image_grid(panels, cohort.title),
    "Four slices, and the class token's attention in the last block. Each map is "
    "scaled to its own range, and yellow is highest.",
)

# %% [markdown] tags=["optional"]
# Do not expect these maps to mark the tumour. The model has not seen our labels, so it has no
# reason to prefer a tumour to an eye or a ventricle. Nor is an attention map an explanation of
# a prediction. By the last block, every token mixes information from the whole image, so even
# the token of an empty background patch can receive a high weight.

# %% [markdown] tags=["slide"]
# ### Self-supervised learning needs no labels
#
# - DINO asks for the same output from different views of one image.
#
# Notes: The training target comes from the images themselves, so any number of unlabelled
# images can be used. Ask what a network must represent if a small crop is to give the same
# output as the whole image.

# %% [markdown]
# ## Self-supervised pretraining
#
# The MobileNets of the earlier chapters were pretrained to predict ImageNet's labels, which
# people had to supply. *Self-supervised learning* derives the training target from the images
# themselves, so it can use any number of unlabelled images. There are three common families:
#
# - *Masked image modelling* hides some patches, and trains the network to predict their pixels
#   or their features.
# - *Contrastive learning* makes the embeddings of two augmented copies of an image similar,
#   and those of different images dissimilar.
# - *Self-distillation* trains a network to predict, from one augmented copy, what a slowly
#   changing version of itself outputs for another.
#
# ### DINO
#
# DINO {cite:p}`caron2021` is a method of self-distillation. An augmented copy of an image is
# called a *view*. DINO's views are random crops, with changes of colour and sharpness. Two
# large *global* crops show much of the image, and several small *local* crops show details.

# %% tags=["hide-input", "slide-output"]
from torchvision.transforms import v2

torch.manual_seed(seed)
panels = []
for name, area_range in 2 * [("global", (0.4, 1))] + 2 * [("local", (0.05, 0.4))]:
    crop = v2.RandomResizedCrop(size, area_range)(images[0])
    view = v2.ColorJitter(brightness=0.4, contrast=0.4)(crop)
    panels.append(Panel(view[0].numpy(), f"{name} view"))
show(
    plot_image_grid(panels, cohort.title),
    "Four views of one slice, with DINO's ranges of crop area. Pretraining asks for "
    "the same output from all the views of an image.",
)

# %% [markdown] tags=["slide"]
# ### In DINO, a student matches its own moving average
#
# - Centring and sharpening the teacher's output prevent collapse.
#
# Notes: Only the student receives a gradient, and the teacher's weights follow it slowly.
# Ask for the easiest way in which two networks can agree. Both could ignore the image,
# which is called collapse.

# %% [markdown]
# Two networks of the same architecture process the views. The *teacher* receives a global view,
# and the *student* receives a different view, which may be local. Each ends in a small MLP that
# maps the class token to many logits. These are like the logits of a classifier, except that
# nobody has defined the classes.
#
# The student is trained by gradient descent to match the teacher's probabilities. The teacher
# receives no gradient. After each step, its weights move a small fraction of the way, such as
# 0.4%, towards the student's. They are thus an *exponential moving average* (EMA) of the
# student's weights.

# %% tags=["hide-input", "slide-output"]
nodes = {
    "image": (0, 0.75, "Unlabelled\nimage"),
    "student_view": (1, 0, "Any view"),
    "student": (2, 0, "Student\nViT and MLP"),
    "prediction": (3.1, 0, "Softmax"),
    "teacher_view": (1, 1.5, "Another,\nglobal view"),
    "teacher": (2, 1.5, "Teacher\nViT and MLP"),
    "target": (3.1, 1.5, "Centre, sharpen,\nsoftmax"),
    "loss": (4.1, 0.75, "Cross-entropy"),
}
edges = [
    *pairwise(["image", "student_view", "student", "prediction", "loss"]),
    *pairwise(["image", "teacher_view", "teacher", "target", "loss"]),
]
show(
    plot_block_diagram(nodes, edges, dashed_edges=[("student", "teacher")]),
    "DINO. The gradient flows through the upper branch only. The dashed arrow is the "
    "moving average that updates the teacher's weights.",
)

# %% [markdown]
# There is a useless way for two networks to agree: both ignore the image, and always give the
# same output. This failure is called *collapse*, and DINO counteracts it in two ways.
# *Centring* subtracts the teacher's mean logits, which removes any preference that is common
# to all images. *Sharpening* magnifies the differences that remain, which moves the targets
# away from a uniform distribution. The network must therefore describe the content that
# survives cropping and changes of colour.

# %% [markdown] tags=["optional"]
# ### The DINO loss, and how it avoids collapse
#
# The loss is a cross-entropy whose target is the teacher's output instead of a label. Let $s$
# and $t$ be the logits of the student and the teacher. Each is divided by a *temperature*
# $\tau$ before the softmax, and a lower temperature gives a more peaked distribution. With $c$
# as a running mean of the teacher's logits over many images, the loss is
#
# $$
# L = -\sum_k \text{softmax}\left(\frac{t - c}{\tau_t}\right)_k
# \, \ln \, \text{softmax}\left(\frac{s}{\tau_s}\right)_k .
# $$
#
# We use $\tau_t = 0.04$ for the teacher and $\tau_s = 0.1$ for the student. `F.cross_entropy`
# accepts probabilities as its target, and `detach` stops the gradient to the teacher.


# %% tags=["optional"]
def compute_dino_loss(student_logits, teacher_logits, centre):
    targets = ((teacher_logits.detach() - centre) / 0.04).softmax(dim=1)
    return F.cross_entropy(student_logits / 0.1, targets)


# %% [markdown] tags=["optional"]
# Subtracting $c$ is the centring, and the teacher's lower temperature is the sharpening. We
# can see the effect of centring without any training. Below are the logits of two imaginary
# networks for eight images. One gives every image the same output, and the other a
# different one. In both cases the student agrees perfectly with the teacher.

# %% tags=["optional"]
distinct_logits = torch.eye(8)
collapsed_logits = distinct_logits[[0] * 8]
losses = {
    name: {
        "Without centring": compute_dino_loss(logits, logits, 0).item(),
        "With centring": compute_dino_loss(logits, logits, logits.mean(dim=0)).item(),
    }
    for name, logits in {
        "Collapsed": collapsed_logits,
        "Distinct": distinct_logits,
    }.items()
}
styled(pd.DataFrame(losses).T, "The DINO loss of two constructed outputs")

# %% [markdown] tags=["optional"]
# Without centring, collapse is as good as telling the images apart. With centring, a low loss
# needs outputs that differ between images and agree between the views of one image.

# %% [markdown]
# DINOv2 combines DINO's loss with masked image modelling. Its authors trained a ViT of
# about a billion parameters on 142 million images. They then trained our small model with
# that network as a fixed teacher, which is called *distillation*. They report 22,000 GPU
# hours for the first step and 4,500 for the second {cite:p}`oquab2023`, so we do not repeat
# either.

# %% [markdown] tags=["slide"]
# ### Embeddings can group by patient as well as by class
#
# - The frozen encoder maps each slice to one vector.
# - Neither the encoder nor t-SNE uses the labels.
#
# Notes: Both panels show the same points. Look for small clusters of one patient on the
# right. Warn that the sizes of t-SNE's clusters and the distances between them have no
# reliable meaning.

# %% [markdown]
# ## Embeddings
#
# To describe a whole slice, we concatenate the final class token with the mean of the final
# patch tokens. From here on, *embedding* means this vector. Since the encoder is frozen, each
# slice needs only one forward pass, however many classifiers we later fit to the result.

# %%
pooled = torch.cat([output_tokens[:, 0], output_tokens[:, 1:].mean(dim=1)], dim=1)
assert torch.allclose(pooled, encoder(images), atol=1e-2)

train_embeddings, validation_embeddings, test_embeddings = (
    probe.compute_embeddings(encoder, subset)
    for subset in (train_set, validation_set, test_set)
)
encoder.cpu()  # compute_embeddings uses a GPU if there is one
train_embeddings.shape

# %% [markdown]
# ### By class and by patient
#
# We cannot plot hundreds of dimensions, so we use *t-SNE* {cite:p}`maaten2008`. It places the
# points in a plane such that near neighbours stay near each other. Its *perplexity* is roughly
# the number of neighbours that it considers for each point. The sizes of its clusters and the
# distances between them have no reliable meaning. Neither the encoder nor t-SNE uses the
# labels, which only colour the points afterwards. We explore the training set alone, so that
# nothing we see about the test patients can influence our choices.

# %%
from sklearn.manifold import TSNE

tsne = TSNE(perplexity=15, metric="cosine", random_state=seed)
points = tsne.fit_transform(train_embeddings)

# %% tags=["hide-input", "slide-output"]
figure, (class_ax, patient_ax) = create_figure(1, 2, height=4.2, title=source)
for label, marker in zip(train_set.classes, "os^", strict=True):
    class_ax.scatter(
        *points[train_set.labels == label].T, 16, marker=marker, label=label
    )
patient_ax.scatter(*points.T, 10, color="lightgrey")
highlighted = pd.unique(train_set.patients)[:6]
for number, (patient, marker) in enumerate(zip(highlighted, "os^Dv*", strict=True), 1):
    patient_points = points[train_set.patients == patient]
    patient_ax.scatter(*patient_points.T, 36, marker=marker, label=f"patient {number}")
for ax, title in [(class_ax, "By class"), (patient_ax, "By patient")]:
    ax.set(title=title, xticks=[], yticks=[])
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)
show(
    figure,
    "The same t-SNE of the training slices' embeddings, coloured by class and with six "
    "patients highlighted.",
)

# %% [markdown]
# Look for three kinds of structure. The largest groups often correspond to the imaging plane,
# because an axial and a sagittal slice differ far more than two tumours do. Within a group, the
# classes may or may not separate. And at the finest scale, look for small clusters that consist
# of a single patient.

# %% [markdown] tags=["slide"]
# ### A foundation model does not prevent data leakage
#
# - Each slice gets the label of its nearest neighbour.
# - The second row allows neighbours from the same patient.
#
# Notes: The two rows correspond to a patient-level and a slice-level split. Adjacent slices
# resemble two views of one image, which DINO was trained to match. Ask how pretraining
# itself could leak a test set.

# %% [markdown]
# ### Patients as neighbours
#
# A plot can mislead, so we also measure in the original space. The *cosine similarity* of two
# embeddings is their dot product after each is scaled to length 1. For every slice we find the
# most similar other slice, its *nearest neighbour*. We then repeat the search, and exclude all
# the slices of the same patient.

# %%
unit_vectors = F.normalize(torch.tensor(train_embeddings), dim=1).numpy()
similarities = unit_vectors @ unit_vectors.T
is_same_slice = np.eye(len(train_set), dtype=bool)
is_same_patient = train_set.patients[:, None] == train_set.patients

neighbours = np.where(is_same_slice, -np.inf, similarities).argmax(axis=1)
other_neighbours = np.where(is_same_patient, -np.inf, similarities).argmax(axis=1)

# %% [markdown]
# Giving each slice its neighbour's label is a classifier. The first search evaluates it as
# a slice-level split would, and the second as a patient-level split would.


# %% tags=["hide-input", "slide-output"]
def add_predictions(subset, predicted_labels):
    return subset.table[["id", "patient", "label"]].assign(predicted=predicted_labels)


same_patient_fraction = (train_set.patients[neighbours] == train_set.patients).mean()
chance_fraction = is_same_patient[~is_same_slice].mean()
say(
    f"For {same_patient_fraction:.0%} of our {len(train_set)} slices, the nearest "
    "neighbour is from the same patient. A randomly chosen neighbour would be from the "
    f"same patient for {chance_fraction:.0%}."
)
searches = {"Other patients only": other_neighbours, "Any other slice": neighbours}
table = build_ablation_table(
    {
        name: add_predictions(train_set, train_set.labels[indices])
        for name, indices in searches.items()
    }
)
styled(table, f"The nearest neighbour's label as a prediction: {source}")

# %% [markdown]
# A neighbour from the same patient has the right label, whether or not the embedding describes
# the tumour. To the extent that the row "Any other slice" is higher, it measures the
# recognition of patients. This is the leakage described in [Evaluation and data
# leakage](measuring), and a foundation model does not protect against it. On the contrary,
# DINO trains the encoder to recognise two views of one image, and adjacent slices of a scan
# are much like two views.
#
# Pretraining can cause a second kind of leakage. If the pretraining data contain our test
# images, the encoder has seen them, although without labels. DINOv2's images were collected
# mostly from the web, where copies of public MRI datasets exist, and we cannot check for an
# overlap. The risk is greater for a medical foundation model that was pretrained on the public
# datasets themselves. Read its list of sources before you choose a test set.

# %% [markdown] tags=["slide"]
# ### A linear probe classifies frozen embeddings
#
# $$
# L = \sum_i \ell_i + \frac{\lambda}{2} \lVert W \rVert^2
# $$
#
# - The encoder needs one forward pass for each slice.
# - Only one linear layer is trained, on the cross-entropies $\ell_i$.
# - The L2 penalty on its weights $W$ limits overfitting.
#
# Notes: This is logistic regression, and its loss is convex. With more features than
# slices, it can fit almost any labels, so it needs regularisation. Ask which patients
# should select the coefficient.

# %% [markdown]
# ## The linear probe
#
# A *linear probe* is a linear classifier that is trained on the embeddings of a frozen encoder.
# It is the cheapest way to use a foundation model. It is also the standard way to evaluate one,
# since a linear layer can use only the information that the encoder has already made explicit.
#
# We first standardise each feature with the training set's mean and standard deviation.

# %%
classes = np.array(train_set.classes)
mean, deviation = train_embeddings.mean(axis=0), train_embeddings.std(axis=0)


def prepare_tensors(embeddings, subset):
    class_indices = np.searchsorted(classes, subset.labels)
    return torch.tensor((embeddings - mean) / deviation), torch.tensor(class_indices)


train_features, train_targets = prepare_tensors(train_embeddings, train_set)
validation_features, validation_targets = prepare_tensors(
    validation_embeddings, validation_set
)

# %% [markdown]
# With about as many features as slices, or more, a linear layer can fit almost any labels. It
# needs *regularisation*: a constraint that trades the fit to the training set for better
# *generalisation* to new patients. We add an *L2 penalty* on the weight matrix $W$ to the
# cross-entropies $\ell_i$ of the training slices:
#
# $$
# L = \sum_i \ell_i + \frac{\lambda}{2} \lVert W \rVert^2 .
# $$
#
# A linear layer with a softmax is called multinomial *logistic regression*. Its loss is
# *convex*, which implies that every local minimum is a global one. All the embeddings fit in
# memory, so we need no mini-batches. The optimiser *L-BFGS* finds the minimum without a
# learning rate to tune. It evaluates the loss many times in one `step`, so it takes a
# function. The code calls the linear layer `head`, which is the usual name for a network's
# output layers, and is unrelated to attention heads.


# %%
def fit_probe(penalty):
    torch.manual_seed(seed)
    head = nn.Linear(train_features.shape[1], len(classes))
    optimiser = torch.optim.LBFGS(
        head.parameters(), max_iter=200, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_loss():
        optimiser.zero_grad()
        loss = F.cross_entropy(head(train_features), train_targets, reduction="sum")
        loss = loss + penalty / 2 * head.weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    return head.requires_grad_(False)


# %% [markdown] tags=["slide"]
# ### Select the penalty on the validation patients
#
# - A weak penalty overfits, and a strong one underfits.
#
# Notes: Follow the training curve and then the validation curve from left to right. We
# compare cross-entropies because the accuracy of a small set changes in steps.

# %% [markdown]
# The coefficient $\lambda$ is a hyperparameter, so we select it on the validation patients. We
# compare cross-entropies, which vary more smoothly than the accuracy of a small set does. Too
# strong a penalty causes *underfitting*: the model cannot even fit its training set.

# %%
heads = {p: fit_probe(p) for p in (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)}
validation_losses = {
    penalty: F.cross_entropy(head(validation_features), validation_targets).item()
    for penalty, head in heads.items()
}
best_penalty = min(validation_losses, key=validation_losses.get)

# %% tags=["hide-input", "slide-output"]
train_losses = [
    F.cross_entropy(head(train_features), train_targets).item()
    for head in heads.values()
]
figure, (ax,) = create_figure(height=2.8, title=source)
ax.plot(list(heads), train_losses, "o-", label="training")
ax.plot(list(heads), list(validation_losses.values()), "s-", label="validation")
ax.axvline(best_penalty, color="grey", linestyle="--", label="selected")
ax.set(xscale="log", xlabel="L2 penalty λ", ylabel="mean cross-entropy")
ax.xaxis.set_major_formatter("{x:g}")
ax.legend()
show(
    figure,
    "The probe's loss against its penalty. A weak penalty lets it memorise the "
    "training set. A strong one makes both losses high.",
)

# %% [markdown]
# The library's `fit_linear_probe` does the same with scikit-learn. It returns a linear layer
# that includes the standardisation. Only now do we score the test patients, with both probes.

# %%
library_probe = probe.fit_linear_probe(
    (train_embeddings, train_set.labels), (validation_embeddings, validation_set.labels)
)
test_features, _ = prepare_tensors(test_embeddings, test_set)
test_logits = {
    "Our probe": heads[best_penalty](test_features),
    "The library's probe": library_probe.head(torch.tensor(test_embeddings)),
}

# %% tags=["hide-input"]
test_predictions = {
    name: add_predictions(test_set, classes[logits.argmax(dim=1).numpy()])
    for name, logits in test_logits.items()
}
styled(
    build_ablation_table(test_predictions),
    f"Linear probes from {len(set(train_set.patients))} training patients, on "
    f"{len(test_set)} test slices, with 95% confidence intervals (CIs): {source}",
)

# %% [markdown] tags=["slide"]
# ### Fine-tuning also adapts the encoder
#
# - Train only the last blocks.
# - Use a small learning rate.
# - Start from a fitted probe, since a random head distorts the pretrained features.
#
# Notes: A probe cannot recover information that the embedding has discarded. The price of
# fine-tuning is a backward pass through the transformer, and millions of parameters that
# can overfit. Exercise 4 fine-tunes the last block.

# %% [markdown]
# ## Fine-tuning
#
# A probe cannot recover information that the embedding has discarded. *Fine-tuning* also trains
# the encoder, so that its features adapt to MRI and to our classes. Every step now needs a
# forward and a backward pass through the transformer, and millions of parameters can overfit.
# Three precautions are usual:
#
# - Train only the last blocks. The early blocks compute general features, and a frozen block at
#   the start of the network needs no backward pass.
# - Use a small learning rate, so that the weights stay near their pretrained values.
# - Start from a fitted probe. A random linear layer makes large errors, whose gradients distort
#   the pretrained features before that layer has learned anything {cite:p}`kumar2022`.
#
# You will fine-tune the encoder in Exercise 4.

# %% [markdown] tags=["optional"]
# ### Unfreezing the last blocks
#
# The library makes a block trainable by setting `requires_grad` on its parameters.

# %% tags=["optional"]
show_source(probe.TransformerEncoder.unfreeze_last_blocks)

# %% [markdown] tags=["slide"]
# ### The baseline is a small CNN, trained from scratch
#
# - It starts from random weights, and gets the same labelled patients.
#
# Notes: We compare this network with the probe and with fine-tuning. Ask why the baseline
# is not a transformer from scratch. On so few images, that would be too easy to beat.

# %% [markdown]
# ## Measuring label efficiency
#
# A *label-efficiency curve* plots test performance against the amount of labelled training
# data. (It is also called a *learning curve*, a name that it shares with the plot of a
# score against the epoch.) We draw one for the probe, one for fine-tuning, and one for
# *training from scratch*, which starts from random weights. For that baseline we use the
# small CNN in the diagram. A ViT from scratch would be too easy to beat on so few images.

# %% tags=["hide-input", "slide-output"]
from brainmri_lib.plots import plot_network_diagram

small_cnn = probe.build_small_cnn(len(classes))
layers = {
    name: f"3 × 3 convolution, stride {layer.stride[0]}"
    for name, layer in small_cnn.named_children()
    if isinstance(layer, nn.Conv2d)
}
layers[str(len(small_cnn) - 3)] = "Global average pooling"
layers[str(len(small_cnn) - 1)] = "Linear layer"
recorded_size = probe.EXPERIMENT.make_settings("course").size
show(
    plot_network_diagram(small_cnn, (1, recorded_size, recorded_size), layers),
    "The CNN that is trained from scratch. Each convolution is followed by batch "
    "normalisation and a ReLU, which are not drawn.",
)

# %% [markdown] tags=["slide"]
# ### A fair comparison changes only the method
#
# - Count patients, not slices.
# - Nest and stratify the subsets.
# - Give every method the same patients and resolution.
# - Fix the number of steps, not the number of epochs.
# - Select hyperparameters on validation patients only.
#
# Notes: Ask why a fixed number of epochs would be unfair to the small subsets. They would
# get less training as well as fewer labels.

# %% [markdown]
# ### A fair design
#
# The comparison is informative only if the methods differ in little else. Our design has five
# rules:
#
# - **Count patients, not slices.** A new patient costs a new diagnosis and brings new
#   information, while another slice of the same patient does neither.
# - **Nest and stratify the subsets.** Each subset contains the smaller ones, and has equally
#   many patients of each class. Only the full training set has the natural proportions.
# - **Give every method the same data:** the same training, validation and test patients, at
#   the same resolution.
# - **Fix the number of steps.** With a fixed number of passes over the data, a smaller subset
#   would also get less training. We repeat its slices instead, with random augmentation.
# - **Select on validation patients only.** The probe's penalty is selected again for each
#   subset. The other hyperparameters are fixed, and we keep the weights of the last step.
#
# The experiment `probe` implements all three methods, as the values `linear_probe`,
# `fine_tuning` and `scratch` of its setting `method`. This command records one point of a curve:
#
# ```bash
# brainmri run probe --data figshare --profile course \
#     --set method=fine_tuning --set training_patient_count=18 --out runs/fine_tuning-18
# ```
#
# That takes too long for this page, so the results below come from records of such runs on
# real scans. A patient count of `None` stands for all the training patients of a fold.

# %%
from brainmri_lib.results import recorded

methods = {
    "Linear probe": {},
    "Fine-tuning": {"method": "fine_tuning"},
    "CNN from scratch": {"method": "scratch"},
}
records = {}
for name, changes in methods.items():
    for count in probe.PATIENT_COUNTS:
        subset_changes = {"training_patient_count": count} if count else {}
        records[name, count] = recorded(
            "probe", "figshare", **changes, **subset_changes
        )


# %% tags=["hide-input"]
def get_mean_detail(record, name):
    return round(np.mean([fold.details[name] for fold in record.info.folds]))


def describe_training(loop_settings):
    batch_size = loop_settings.batch_size
    step_count = loop_settings.epochs * math.ceil(settings.min_epoch_size / batch_size)
    return f"{step_count:,} steps of {batch_size} slices"


settings = probe.EXPERIMENT.make_settings("course")
full_records = [records[name, None] for name in methods]
table = {
    "Parameters": [get_mean_detail(r, "parameters") for r in full_records],
    "Trained": [get_mean_detail(r, "trained_parameters") for r in full_records],
    "Training": [
        "L-BFGS, no augmentation",
        *map(describe_training, (settings.fine_tuning, settings.scratch)),
    ],
    "Peak learning rate": [
        None,
        *(f"{s.learning_rate:.0e}" for s in (settings.fine_tuning, settings.scratch)),
    ],
}
styled(pd.DataFrame(table, list(methods)), "The three methods at the course profile")

# %% tags=["remove-input"]
full_size = probe.EXPERIMENT.make_settings("paper").size
presented_count = settings.fine_tuning.epochs * settings.min_epoch_size
full_count = get_mean_detail(full_records[0], "training_images")
fold_clauses = []
for name, title in zip(methods, ["the probe", "fine-tuning", "the CNN"], strict=True):
    fold_counts = {len(records[name, n].info.folds) for n in probe.PATIENT_COUNTS}
    fold_clauses.append(f"{' or '.join(map(str, sorted(fold_counts)))} for {title}")
say(
    f"**These runs were reduced to fit a CPU.** The input has {settings.size} px, "
    f"where {full_size} px or more is usual, so a small tumour lies within a patch or "
    f"two. Fine-tuning trains only the last {settings.trainable_block_count} of "
    f"{len(vit.blocks)} blocks, and processes {presented_count:,} augmented slices in "
    f"all. The full training set has about {full_count:,}. The CNN gets more steps, "
    "because they are cheaper, and a similar computing time. Neither learning rate was "
    f"tuned. Of the five folds, each point has: {'; '.join(fold_clauses)}."
)

# %% [markdown] tags=["slide"]
# ### Read a label-efficiency curve in both directions
#
# - The vertical gap is accuracy gained.
# - The horizontal gap is labelled patients saved.
#
# Notes: The horizontal axis is logarithmic. Choose an accuracy, and ask how many patients
# each method needs to reach it. These runs were reduced to fit a CPU, so no curve is its
# method's best.

# %% [markdown]
# ### The curves
#
# Folds differ in difficulty, so we compare the methods only on the folds that all of them have
# tested at a given patient count. The right panel shows every recorded fold of the probe, whose
# folds cost almost nothing once the embeddings exist.


# %% tags=["hide-input", "slide-output"]
def select_common_folds(count):
    tables = {name: records[name, count].predictions for name in methods}
    folds = set.intersection(*(set(table["fold"]) for table in tables.values()))
    return {name: table[table["fold"].isin(folds)] for name, table in tables.items()}


paired = {count: select_common_folds(count) for count in probe.PATIENT_COUNTS}
probe_records = {count: records["Linear probe", count] for count in paired}
counts = [get_mean_detail(r, "training_patients") for r in probe_records.values()]
count_titles = {count: str(count or "all") for count in paired}


def plot_curve(ax, tables, label, marker, offset=1):
    values, lows, highs = 100 * np.array([estimate(t, accuracy) for t in tables]).T
    errors = [values - lows, highs - values]
    ax.errorbar(offset * np.array(counts), values, errors, marker=marker, label=label)


figure, axes = create_figure(1, 2, height=3.8, title="figshare, patient, course")
for name, marker, offset in zip(methods, "os^", (0.94, 1, 1.06), strict=True):
    plot_curve(
        axes[0], [tables[name] for tables in paired.values()], name, marker, offset
    )
probe_tables = [record.predictions for record in probe_records.values()]
plot_curve(axes[1], probe_tables, "All recorded folds", "o")
for count, rows in zip(counts, probe_tables, strict=True):
    fold_accuracies = (rows["label"] == rows["predicted"]).groupby(rows["fold"]).mean()
    positions = np.full(len(fold_accuracies), 1.1 * count)
    (dots,) = axes[1].plot(positions, 100 * fold_accuracies, ".", color="grey")
dots.set_label("Single folds")
lower_limit = min(ax.get_ylim()[0] for ax in axes)
for ax, title in zip(axes, ["On the common folds", "The linear probe"], strict=True):
    ax.set(title=title, xscale="log", ylim=(lower_limit, 100))
    ax.set(xlabel="training patients", ylabel="test accuracy, %")
    ax.set_xticks(counts, map(str, counts))
    ax.minorticks_off()
    ax.legend(loc="lower right")
show(
    figure,
    "Accuracy against the number of training patients, on a logarithmic axis. The bars "
    "are 95% CIs from resampling test patients.",
)

# %% [markdown] tags=["optional"]
# ### Every recorded point of the curves
#
# The table gives each method's scores on all the folds that it has recorded. Rows with
# different numbers of folds have different test patients, so do not subtract them.

# %% tags=["hide-input", "optional"]
table = {}
for (name, count), record in records.items():
    table[name, count_titles[count]] = {
        "Folds": len(record.info.folds),
        "Training slices": get_mean_detail(record, "training_images"),
        "Accuracy": format_estimate(estimate(record.predictions, accuracy)),
        "Balanced accuracy": format_estimate(
            estimate(record.predictions, metrics.compute_balanced_accuracy)
        ),
    }
styled(
    pd.DataFrame(table).T,
    "Every recorded fold, by method and training patients: figshare, patient, course",
)

# %% [markdown] tags=["slide"]
# ### Compare methods by their paired difference
#
# - Overlapping confidence intervals do not settle a comparison.
#
# Notes: Each row uses the folds that all three methods have tested. Ask which intervals
# contain zero. They are not corrected for multiple comparisons, so one that only just
# excludes zero is weak evidence.

# %% [markdown]
# Overlapping CIs do not settle a comparison. As in earlier chapters, we estimate the paired
# difference on the same patients.

# %% tags=["hide-input", "slide-output"]
comparisons = [
    ("Linear probe", "CNN from scratch"),
    ("Fine-tuning", "CNN from scratch"),
    ("Fine-tuning", "Linear probe"),
]
differences = {
    (first, second): {
        count: bootstrap_paired_difference(tables[first], tables[second], accuracy)
        for count, tables in paired.items()
    }
    for first, second in comparisons
}
table = {}
for count, tables in paired.items():
    fold_count, test_count = tables["Linear probe"][["fold", "patient"]].nunique()
    table[f"{count_titles[count]} patients"] = {
        "Folds (test patient groups)": f"{fold_count} ({test_count})"
    } | {
        " − ".join(pair): format_percentage_points(by_count[count])
        for pair, by_count in differences.items()
    }
styled(pd.DataFrame(table).T, "Paired differences in accuracy, in percentage points")


# %% tags=["remove-input"]
def describe_outcome(difference):
    if difference.low <= 0 <= difference.high:
        return "inconclusive"
    return "better" if difference.low > 0 else "worse"


def join_alternatives(words):
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


lines = []
for (first, second), by_count in differences.items():
    outcomes = pd.Series(
        {count_titles[c]: describe_outcome(d) for c, d in by_count.items()}
    )
    clauses = [
        f"{outcome} with {join_alternatives(group.index)} patients"
        for outcome, group in outcomes.groupby(outcomes, sort=False)
    ]
    lines.append(
        f"- {first} against {second.replace('Linear', 'linear')}: {'; '.join(clauses)}."
    )
say(
    "We call a comparison inconclusive if its CI contains 0. These "
    f"{len(comparisons) * len(paired)} CIs are not corrected for multiple comparisons, "
    "so one that only just excludes 0 is weak evidence.\n\n" + "\n".join(lines)
)

# %% [markdown]
# Read a label-efficiency curve horizontally as well as vertically. The vertical gap is the gain
# in accuracy for the same labels. The horizontal gap is the number of patients that a method
# saves for the same accuracy, which is what matters when you plan a study. To examine it, we
# compare fine-tuning on a small subset with the CNN on the full training set.

# %% tags=["remove-input"]
small_count = probe.PATIENT_COUNTS[1]
first = records["Fine-tuning", small_count].predictions
second = records["CNN from scratch", None].predictions
difference = bootstrap_paired_difference(
    first[first["id"].isin(second["id"])],
    second[second["id"].isin(first["id"])],
    accuracy,
)
say(
    f"Fine-tuning on {small_count} patients differs from the CNN on about {counts[-1]} "
    f"by {format_percentage_points(difference)} percentage points. To claim that the "
    "smaller set is enough, the lower end of this CI must be acceptable as well."
)

# %% [markdown] tags=["slide"]
# ### The curves leave several things out
#
# - The validation labels are not counted.
# - Each fold has one subset and one training run.
# - The CNN differs in architecture as well as in pretraining.
# - We chose the encoder after seeing test scores on fold 1.
# - All patients come from one dataset.
#
# Notes: For each limit, ask which method it favours, if any. Exercise 5 applies the same
# questions to a paper's claim.

# %% [markdown]
# ### What the curves do not show
#
# Before you quote a vertical or a horizontal gap, consider these limits:
#
# - **The validation labels are not counted.** They select the penalty of the probe, from which
#   fine-tuning also starts. A study with very few patients could not select as well
#   {cite:p}`oliver2018`.
# - **Each fold has one subset and one training run.** The CIs cover the sampling of test
#   patients only. Which patients are labelled also matters (Exercise 3).
# - **No curve is its method's best.** A larger input or longer training could change their order.
# - **These are not ablations.** The CNN differs in architecture as well as in pretraining. And
#   the probe sees no augmented slices, which may explain part of its difference from fine-tuning.
# - **The choice of encoder saw test scores.** We chose DINOv2 after trials for another model,
#   which were scored on the test patients of fold 1. A comparison that includes this fold may
#   therefore favour the probe and fine-tuning over the CNN.
# - **All patients come from one dataset.** A probe can use a shortcut, such as the scanner or
#   the position of the slice, as readily as any other classifier.

# %% tags=["remove-input"]
validation_count = get_mean_detail(probe_records[None], "validation_patients")
reference = recorded("maqsood", "figshare")
reference_accuracy = format_estimate(estimate(reference.predictions, accuracy))
say(
    f"Two numbers put these limits in proportion. A fold has about {validation_count} "
    f"validation patients, against {counts[0]} training patients at the left of the "
    "plot. And with all the training patients, Maqsood's pipeline, which fine-tunes a "
    f"whole MobileNetV2 for {reference.info.settings['epochs']} epochs at "
    f"{reference.info.settings['size']} px, reaches {reference_accuracy} on "
    f"{reference.source}."
)

# %% [markdown] tags=["slide"]
# ### Summary
#
# - A vision transformer alternates self-attention and MLPs over patch tokens.
# - DINO pretrains it without labels.
# - Embeddings can identify patients, so keep the patient-level split.
# - Try a linear probe first, and fine-tune from it.
# - Measure label efficiency in patients, on nested subsets.
#
# Notes: Ask what the class would try first with thirty labelled patients, and what they
# would report. The next chapter tests this probe at other hospitals.

# %% [markdown]
# ## Summary
#
# - A vision transformer turns patches into tokens. Its blocks alternate self-attention, which
#   mixes the tokens with weights that depend on their contents, and an MLP for each token.
# - DINO pretrains without labels. A student network matches a moving average of itself on
#   another view of the image, while centring and sharpening prevent collapse.
# - Embeddings can identify patients as well as classes, so a patient-level split is still
#   necessary. Check the pretraining data for your test set too.
# - Try a linear probe first. It needs one forward pass per image and one hyperparameter, and
#   it is both the baseline and the starting point for fine-tuning.
# - Measure label efficiency in patients, on nested subsets that all methods share. Report the
#   validation labels and the computing budget with the curves.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Why does a vision transformer need position embeddings?
#
# - [ ] They reduce the number of tokens that attention must compare.
# - [ ] They tell the network where in the slice the tumour lies.
# - [x] Self-attention alone ignores the order of the tokens.
#
# Attention is a weighted sum over all tokens, and the other layers treat each token
# separately. Without position embeddings, shuffling the patches would leave the class token
# unchanged.

# %% [markdown] tags=["quiz"]
# Where does the training target of DINO's student come from?
#
# - [x] From a moving average of the student, applied to another view.
# - [ ] From a classifier that was trained on ImageNet's labels.
# - [ ] From the original pixels of the patches that were hidden.
#
# The teacher's weights are an exponential moving average of the student's, so no labels are
# needed. Predicting hidden pixels is masked image modelling, another family of
# self-supervised methods.

# %% [markdown] tags=["quiz"]
# The encoder is frozen, and only a linear probe is trained. Is a patient-level split still
# necessary?
#
# - [ ] No, because a frozen encoder cannot learn the patients.
# - [x] Yes, because one patient's slices have similar embeddings.
# - [ ] No, because a linear layer is too simple to overfit.
#
# The embeddings already distinguish patients, and with hundreds of features a linear layer
# can associate a patient with a label. A slice-level split would reward that.

# %% [markdown] tags=["quiz"]
# A linear probe has a high loss on both the training set and the validation set. Which
# change is most likely to help?
#
# - [x] Weakening the L2 penalty.
# - [ ] Strengthening the L2 penalty.
# - [ ] Restarting from other initial weights.
#
# A high training loss indicates underfitting, which too strong a penalty causes. The loss
# is convex, so another initialisation leads to the same minimum loss.

# %% [markdown] tags=["quiz"]
# A study uses a random 10% of the slices, and claims to need 10% of the labelling effort
# for tumour types. Why is that misleading?
#
# - [ ] A random subset always has the wrong class proportions.
# - [ ] A network cannot be trained on so few slices.
# - [x] Those slices come from far more than 10% of the patients.
#
# A diagnosis is made once for each patient, and a random tenth of the slices includes most
# of the patients. Label efficiency should be measured in patients, including those of the
# validation set.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: the cost of resolution
#
# A ViT has patches of 14 px. How many patch tokens does it make from a slice of 112 px, from a
# slice of 224 px, and from a volume of 224 × 224 × 154 voxels with cubic patches? By what
# factors do the work of the MLPs and the size of the attention matrix grow from the first case
# to the other two? Ignore the class token.

# %% [markdown] tags=["solution"]
# There are $8^2 = 64$, $16^2 = 256$ and $16 \times 16 \times 11 = 2816$ tokens. An MLP processes
# each token once, so its work grows by factors of 4 and 44. The attention matrix has one entry
# for each pair of tokens, so it grows by factors of 16 and 1,936. This quadratic growth is why
# transformers for volumes often restrict attention to local windows.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: shuffle the patches
#
# Write `compute_class_token(patch_tokens, use_positions)`. It prepends the class token, adds
# `vit.pos_embed` only if `use_positions` is true, applies the blocks and `vit.norm`, and returns
# the final class token, of shape (batch, width). What happens to the result in each case when
# the patch tokens are shuffled, and why?


# %% tags=["solution"]
def compute_class_token(patch_tokens, use_positions):
    # BEGIN SOLUTION
    # Attention is a weighted sum over the tokens, which does not depend on their order,
    # and the other layers act on each token separately. So without position embeddings,
    # shuffling leaves the class token unchanged. With them, a moved patch gets another
    # position's vector, and the result changes.
    class_tokens = vit.cls_token.expand(len(patch_tokens), -1, -1)
    tokens = torch.cat([class_tokens, patch_tokens], dim=1)
    if use_positions:
        tokens = tokens + vit.pos_embed
    return vit.norm(vit.blocks(tokens))[:, 0]
    # END SOLUTION


# %% tags=["check"]
torch.manual_seed(seed)
shuffled_tokens = patch_tokens[:, torch.randperm(grid_size**2)]
for use_positions in (False, True):
    original = compute_class_token(patch_tokens, use_positions)
    shuffled = compute_class_token(shuffled_tokens, use_positions)
    assert torch.allclose(original, shuffled, atol=1e-2) != use_positions
assert torch.allclose(original, output_tokens[:, 0], atol=1e-2)
unpositioned = apply_blocks(build_sequence(patch_tokens) - vit.pos_embed, vit.blocks)
expected = vit.norm(unpositioned)[:, 0]
assert torch.allclose(compute_class_token(patch_tokens, False), expected, atol=1e-2)

# %% [markdown] tags=["exercise"]
# ### Exercise 3: which patients are labelled?
#
# Write `score_subset(patient_count, subset_seed)`. It selects that many patients of `train_set`
# with `probe.select_training_patients`, and calls `probe.fit_linear_probe`, which selects its
# penalty on the whole of `validation_set`. It returns the fraction of `test_set` that is
# classified correctly. `probe.compute_embeddings` caches its results, so you can call it again
# at little cost. Try five seeds with six patients. Does a CI from resampling test patients
# include the variation that you see?


# %% tags=["solution"]
def score_subset(patient_count, subset_seed):
    # BEGIN SOLUTION
    subset = probe.select_training_patients(train_set, patient_count, subset_seed)
    head = probe.fit_linear_probe(
        (probe.compute_embeddings(encoder, subset), subset.labels),
        (validation_embeddings, validation_set.labels),
    ).head
    class_indices = head(torch.tensor(test_embeddings)).argmax(dim=1).numpy()
    return (classes[class_indices] == test_set.labels).mean()
    # END SOLUTION


# BEGIN SOLUTION
scores = [score_subset(6, subset_seed) for subset_seed in range(5)]
say(
    f"The accuracy ranges from {min(scores):.0%} to {max(scores):.0%} on the same test "
    "slices. A CI from resampling test patients treats the fitted model as fixed, so "
    "it does not include this variation."
)
# END SOLUTION

# %% tags=["check"]
from unittest.mock import patch

with patch.object(probe, "fit_linear_probe", wraps=probe.fit_linear_probe) as fit:
    score_subset(4, seed)
arguments = dict(zip(["train", "validation"], fit.call_args.args, strict=False))
arguments |= fit.call_args.kwargs
expected = probe.select_training_patients(train_set, 4, seed).labels
assert np.array_equal(arguments["train"][1], expected)
assert np.array_equal(arguments["validation"][1], validation_set.labels)

rows = test_predictions["The library's probe"]
expected = (rows["predicted"] == rows["label"]).mean()
assert np.isclose(score_subset(len(set(train_set.patients)), seed), expected)
assert len({score_subset(3, subset_seed) for subset_seed in range(6)}) > 1

# %% [markdown] tags=["exercise"]
# ### Exercise 4: fine-tune the last block
#
# Build `tuned_network`, an `nn.Sequential` of copies of `encoder` and `library_probe.head`. Use
# `deepcopy`, so that the originals stay unchanged. Unfreeze the last block with the copied
# encoder's method `unfreeze_last_blocks(1)`, and train for one epoch with the `Trainer` of
# [Your first network](first_network), the cross-entropy loss, a batch size of 16 and a
# learning rate of 0.00005. The given `load_tensors` prepares a cohort for it. Assign the
# result of `fit` to `history`. Then compute the test logits with
# `run_inference(tuned_network, probe.preprocess_slices(test_set, size))`, and compare the
# accuracy with the probe's. What can you conclude from the difference?

# %% tags=["solution"]
from brainmri_lib.training import TensorBatch, Trainer, TrainingSettings, run_inference


def load_tensors(subset):
    slices = probe.preprocess_slices(subset, size)
    return TensorBatch.from_class_names(slices, subset.labels, classes)


# BEGIN SOLUTION
tuned_network = deepcopy(nn.Sequential(encoder, library_probe.head))
tuned_network[0].unfreeze_last_blocks(1)
loop_settings = TrainingSettings(epochs=1, batch_size=16, learning_rate=5e-5)
trainer = Trainer(
    tuned_network, nn.CrossEntropyLoss(), load_tensors(train_set), loop_settings, seed
)
history = trainer.fit(load_tensors(validation_set))
logits = run_inference(tuned_network, probe.preprocess_slices(test_set, size))
variants = {
    "Linear probe": test_predictions["The library's probe"],
    "Fine-tuned": add_predictions(test_set, classes[logits.argmax(axis=1)]),
}
say(
    "If the CI of the difference contains 0, the comparison is inconclusive. In any "
    f"case it describes one run of {trainer.step_count} steps, which can even do "
    "harm, and says little about longer fine-tuning."
)
styled(build_ablation_table(variants), f"Fine-tuning the last block: {source}")
# END SOLUTION

# %% tags=["check"]
is_changed = [
    not torch.equal(tuned.attn.qkv.weight.cpu(), original.attn.qkv.weight.cpu())
    for tuned, original in zip(
        tuned_network[0].backbone.blocks, vit.blocks, strict=True
    )
]
assert is_changed == [False] * (len(vit.blocks) - 1) + [True]
assert len(history) == 1
assert history["train_accuracy"].iloc[-1] > 1 / len(classes)
# One step of Adam changes a weight by at most about the learning rate.
head_change = (tuned_network[1].weight.cpu() - library_probe.head.weight).abs().max()
assert 0 < head_change < 2 * 5e-5 * math.ceil(len(train_set) / 16)

# %% [markdown] tags=["exercise"]
# ### Exercise 5: review a claim
#
# A paper pretrains a ViT with DINO on all 3,064 Figshare slices, without their labels. It then
# holds out 20% of the patients for testing and 10% for validation, and fits a linear probe on a
# random 5% of the remaining slices. It concludes that the method "needs only 5% of the labels".
# Which three objections would you raise as a reviewer?

# %% [markdown] tags=["solution"]
# First, the encoder was pretrained on the test patients' images, so the result does not
# estimate the accuracy on unseen patients. The split must come before pretraining.
#
# Second, a random 5% of the slices is about 107 slices, which come from roughly half of the
# training patients. Each of those patients needed a diagnosis, so the saving in labelling is
# far smaller than it sounds. The subsets should consist of whole patients.
#
# Third, the validation set has about 300 labelled slices, nearly three times as many as the
# probe was fitted on. They must be counted if any choice was made with them. One could also ask
# for several random subsets, and for a baseline that gets the same labels.

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
