# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # External validation and uncertainty
#
# So far, we have tested every model on new patients from the dataset that it was trained on.
# A model in clinical use meets other scanners, other protocols and other populations. This
# chapter measures what happens then. It also asks whether a model can tell when it is likely
# to be wrong, so that those cases can be referred to a radiologist.
#
# By the end of this chapter you can:
#
# - test a model on a hospital that it was not trained on, and name the kinds of domain shift;
# - measure calibration, and improve it by temperature scaling;
# - build an ensemble, and compare out-of-distribution detectors;
# - read a risk-coverage curve, and build conformal prediction sets that are valid for patients;
# - report a study according to CLAIM and Metrics Reloaded.
#
# **You need** [Evaluation and data leakage](measuring), [Segmentation with a U-Net](unet)
# and [Foundation models and label efficiency](foundation_models). **Allow** four hours with
# the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare and TCGA-LGG
protocol = "patient"  # unused: every split in this chapter is by patient
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the splits, the live training runs and the exercises' inputs

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib import Cohort, load_cohort
from brainmri_lib.data import split_cohort
from brainmri_lib.evaluation import (
    accuracy,
    bootstrap_paired_difference,
    build_class_columns,
    compute_balanced_accuracy,
    compute_confidence,
    compute_roc_auc,
    estimate,
    make_mean_metric,
    make_tumour_mean_metric,
)
from brainmri_lib.plots import (
    Panel,
    create_figure,
    format_estimate,
    plot_flowchart,
    plot_image_grid,
    plot_recorded_masks,
    plot_reliability_diagram,
    plot_risk_coverage_curves,
    say,
    say_which_data,
    show,
    styled,
)
from brainmri_lib.results import recorded


def tabulate_metrics(predictions_by_title, metrics, caption):
    """Tabulate (metric, format) pairs with their CIs, for each table of predictions."""
    rows = {
        title: {
            name: format_estimate(estimate(predictions, metric), format_spec)
            for name, (metric, format_spec) in metrics.items()
        }
        for title, predictions in predictions_by_title.items()
    }
    return styled(pd.DataFrame(rows).T, caption)


say_which_data(
    data,
    "Jun Cheng's dataset (CC BY 4.0), and Buda, Saha and Mazurowski's TCGA-LGG "
    "(believed to be CC BY-NC-SA 4.0)",
)

# %% [markdown] tags=["slide"]
# ### Only data from another source gives external validation
#
# - Cross-validation is internal, however carefully the patients are separated.
#
# Notes: Every score so far in the course was internal. Go through the four groups of
# patients, and ask what each may be used for. The calibration set is new: its patients are
# neither trained on nor scored.

# %% [markdown]
# ## Internal and external validation
#
# *Internal validation* tests a model on held-out patients from the same source as its training
# set. Cross-validation is internal, however carefully the patients are separated. *External
# validation* tests the finished model on data from another source, such as another hospital.
# Only external validation measures *generalisation* to a new site. In both terms, "validation"
# means the final test, and not the validation set that selects hyperparameters. Because of
# this ambiguity, the 2024 update of the CLAIM reporting checklist {cite:p}`tejani2024`,
# which we know second-hand, reportedly prefers *external testing* to "external validation".
#
# The methods in this chapter also have parameters of their own, such as thresholds. We fit
# those on a *calibration set*: patients who are neither trained on nor scored. A full study
# therefore needs four disjoint groups of patients.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Development": "The training and validation sets, as in earlier chapters",
    "Calibration": "Fit thresholds and other parameters on other patients",
    "Internal test": "Score new patients from the same source",
    "External test": "Score the unchanged model at another hospital",
}
show(plot_flowchart(steps), "The four groups of patients, in the order of their use.")

# %% [markdown] tags=["slide"]
# ### Domain shift has four kinds, with different remedies
#
# - Acquisition shift: the same anatomy appears different.
# - Population shift: other patients are scanned.
# - Prevalence shift: the classes have other frequencies.
# - Annotation shift: a label means something else.
#
# Notes: Ask for an example of each in brain MRI. Then ask which of them augmentation could
# address. It helps mainly with the first.

# %% [markdown]
# A difference between the distribution of the training data and that of the test data is
# called *domain shift*, or dataset shift. It helps to ask which part of the distribution has
# changed, because each kind has a different remedy.
#
# | Kind | What changes | An example in brain MRI | A remedy |
# |---|---|---|---|
# | *Acquisition shift* | How the same anatomy appears | Field strength, slice thickness, contrast dose | Normalisation, augmentation, training on several sites |
# | *Population shift* | Who is scanned | Children, or tumours of a lower grade | Training data from that population |
# | *Prevalence shift* | How common each class is | A screening clinic instead of a surgical centre | Correcting the probabilities, as in Exercise 2 |
# | *Annotation shift* | What a label means | A mask with or without the oedema | One written labelling protocol |
#
# The first two change the images, and are often grouped under the name *covariate shift*.

# %% [markdown] tags=["slide"]
# ### Leave one hospital out to measure a change of site
#
# - Each slice has an internal and an external prediction, so the difference is paired.
#
# Notes: The model is a linear probe that detects tumour in FLAIR slices. Read the pooled
# row first. These hospitals share one disease and one preprocessing pipeline, which limits
# the shift between them.

# %% [markdown]
# ## Leaving one hospital out
#
# The patients of `tcga_lgg` {cite:p}`buda2019` come from five hospitals, and the second part
# of a patient's ID names the hospital. So we can train on four hospitals and test on the
# fifth, which is called *leave-one-site-out* validation. The task is to tell whether a FLAIR
# slice shows tumour, and the model is the linear probe of the previous chapter.
#
# We start from the record of an ordinary patient-level cross-validation, which lists every
# slice. The *prevalence* is the fraction of the slices that show tumour.


# %%
def get_hospitals(table):
    return table["patient"].str.split("_").str[1].rename("hospital")


internal_predictions = recorded("probe", "tcga_lgg").predictions
hospital_table = internal_predictions.groupby(get_hospitals(internal_predictions)).agg(
    patients=("patient", "nunique"),
    slices=("id", "size"),
    prevalence=("label", lambda labels: (labels == "tumour").mean()),
)
styled(hospital_table, "The hospitals of tcga_lgg")

# %% [markdown] tags=["optional"]
# ### Holding out a hospital with the library
#
# If a cohort has a column named `split`, the library keeps that split instead of assigning
# folds. It takes the validation patients from the training partition, so the held-out
# hospital does not influence any hyperparameter either. The same column works in a manifest.


# %% tags=["optional"]
def hold_out_hospital(cohort, hospital):
    partitions = np.where(get_hospitals(cohort.table) == hospital, "test", "train")
    return replace(cohort, table=cohort.table.assign(split=partitions))


tcga = Cohort("tcga_lgg", ".", internal_predictions[["id", "label", "patient"]])
hospital_split = split_cohort(hold_out_hospital(tcga, "HT"), "patient", fold=1)
for name, subset in vars(hospital_split).items():
    print(name, sorted(set(get_hospitals(subset.table))))

# %% [markdown] tags=["optional"]
# In a clone of the repository, these commands repeat all the probe's records in this
# chapter:
#
# ```bash
# brainmri run probe --data figshare --profile course --out runs/probe
# python tools/record_external_validation.py runs/probe runs/external
# ```

# %% [markdown]
# The book has a record of a leave-one-site-out run for each hospital except EZ, whose
# single patient is too few for a test. Each of their slices thus has two predictions. The
# internal one comes from a model that was trained on other patients of the same hospital,
# among others. The external one comes from a model that has seen nobody from that hospital.
# Since both are for the same slices, we can compute a paired difference. Every 95%
# confidence interval (CI) in this chapter resamples patients, which on Figshare means its
# 209 patient groups.

# %% tags=["hide-input"]
held_out = {
    hospital: recorded("probe", f"tcga_lgg_{hospital}").predictions
    for hospital in ("CS", "DU", "FG", "HT")
}
assert set(held_out["HT"]["id"]) == set(hospital_split.test.table["id"])
held_out["Pooled"] = pd.concat(held_out.values())


# %% tags=["hide-input", "slide-output"]
def compare_hospitals(name, metric):
    table, differences = {}, {}
    for hospital, external in held_out.items():
        internal = internal_predictions[internal_predictions["id"].isin(external["id"])]
        differences[hospital] = bootstrap_paired_difference(external, internal, metric)
        table[hospital] = {
            "Internal": format_estimate(estimate(internal, metric), ".3f"),
            "External": format_estimate(estimate(external, metric), ".3f"),
            "External − internal": format_estimate(differences[hospital], "+.3f"),
        }
    pooled = differences["Pooled"]
    verdict = "contains" if pooled.low <= 0 <= pooled.high else "excludes"
    say(
        f"Pooled over the four hospitals, the {name} changes by {pooled:+.3f}. That CI "
        f"{verdict} zero."
    )
    return styled(pd.DataFrame(table).T, f"Recorded {name} of the probe on tcga_lgg")


compare_hospitals("AUC", partial(compute_roc_auc, label="tumour"))

# %% tags=["hide-input"]
compare_hospitals("balanced accuracy", compute_balanced_accuracy)

# %% [markdown]
# Read the two metrics together. The AUC depends only on how the slices are ranked, while the
# balanced accuracy also depends on the decision threshold. If only the latter falls, the
# model's scores have shifted at the new site, and a local calibration set may repair that.
#
# The experiment has three limits. Holding out a large hospital leaves fewer training patients
# than a fold has, and holding out a small one leaves more, which changes the score even without
# domain shift. The internal and the pooled AUCs rank the scores of several models together, so
# an offset between those models lowers them too. And the CIs resample the patients of these
# four hospitals with the models fixed, so they do not say how much another hospital could
# differ.

# %% [markdown] tags=["slide"]
# ### An independent dataset is a harder test
#
# - The U-Net was trained on Figshare, and is applied unchanged to TCGA.
#
# Notes: Every TCGA tumour is a glioma, so the fair comparison is between the last two rows.
# All four kinds of shift are present at once. The test measures their sum, and cannot
# attribute a change to one of them.

# %% [markdown]
# ## Testing on another dataset
#
# The TCGA hospitals share one disease, one preprocessing pipeline and one labelling protocol,
# which limits the shift between them. A harder test applies a model to a dataset that was
# collected independently, so we train on Figshare {cite:p}`cheng2017` and test on TCGA.
# Figshare's MRI sequence is contrast-enhanced T1 (T1-CE). The dataset `tcga_lgg_t1ce` has that
# sequence for most of the patients of `tcga_lgg`.
#
# The command `brainmri evaluate` scores a saved model on another dataset, without fitting
# anything. It refuses a dataset that contains one of the model's training images. We apply it
# to the U-Net of Figshare's first fold.
#
# ```bash
# brainmri run unet --data figshare --profile course --fold 1 --out runs/unet
# brainmri evaluate runs/unet --data tcga_lgg_t1ce --out runs/unet-external
# ```
#
# Every tumour in TCGA-LGG is a glioma, so the fair internal comparison is with Figshare's
# gliomas, and not with all its tumours.

# %%
unet_record = recorded("unet", "tcga_lgg_t1ce")
internal = recorded("unet", "figshare").select_fold(1).predictions
segmentations = {
    "Internal: Figshare, all tumours": internal,
    "Internal: Figshare, gliomas": internal.query("label == 'glioma'"),
    "External: tcga_lgg_t1ce, gliomas": unet_record.predictions,
}

# %% tags=["hide-input", "slide-output"]
tabulate_metrics(
    {
        title: rows.assign(is_missed=rows["dice"] == 0)
        for title, rows in segmentations.items()
    },
    {
        "Dice": (make_tumour_mean_metric("dice"), ".3f"),
        "Slices with no overlap": (make_tumour_mean_metric("is_missed"), ".1%"),
    },
    "Recorded: the U-Net of Figshare's fold 1, on slices that contain tumour",
)

# %% tags=["remove-input"]
if data == "real":
    show(*plot_recorded_masks(unet_record, load_cohort("tcga_lgg_t1ce")))
tumour_free = unet_record.predictions.query("tumour_share == 0")
tumour_free = tumour_free.assign(has_mask=tumour_free["dice"] == 0)
say(
    "The U-Net also predicts a mask on "
    f"{estimate(tumour_free, make_mean_metric('has_mask')):.1%} of the "
    f"{len(tumour_free)} tumour-free slices. Figshare has no such slices, so no "
    "internal test could have measured this false positive rate."
)

# %% [markdown]
# We test the probe for Figshare's three tumour types in the same way. For that, we keep the
# slices with tumour and rename their label to `glioma`. A test set of one class measures the
# sensitivity for that class and nothing else: a model that always predicted glioma would
# score 100%.

# %%
probe_record = recorded("probe", "figshare")
external_gliomas = recorded("probe", "tcga_lgg_t1ce_gliomas").predictions
internal_gliomas = probe_record.select_fold(1).predictions.query("label == 'glioma'")

# %% tags=["hide-input"]
gliomas = {
    "Internal: Figshare": internal_gliomas,
    "External: tcga_lgg_t1ce": external_gliomas,
}
tabulate_metrics(
    {
        title: rows.assign(confidence=compute_confidence(rows))
        for title, rows in gliomas.items()
    },
    {
        "Sensitivity for glioma": (accuracy, ".1%"),
        "Mean probability of the prediction": (make_mean_metric("confidence"), ".1%"),
    },
    "Recorded: the probe of Figshare's fold 1, on gliomas",
)

# %% [markdown]
# All four kinds of shift are present in these two tests. The scanners differ. TCGA-LGG has only
# gliomas of lower grade, many of which do not enhance, and it includes slices that barely cut
# the tumour. Its prevalences differ. Its masks were drawn on FLAIR, so they include tissue that
# can look normal on T1-CE. An external test measures the sum of these effects, and cannot
# attribute a change to any one of them.

# %% [markdown] tags=["slide"]
# ### A confounder offers the network a shortcut
#
# - We simulate a second scanner, and train with every glioma from that scanner.
#
# Notes: Scanner B has another contrast curve, a bias field and more noise, none of which
# changes the diagnosis. Ask what the easiest way to recognise a glioma now is.

# %% [markdown]
# ## Shortcuts
#
# A *confounder* is a variable that is associated with both the image and the label. If one
# hospital treats most of the gliomas, the scanner is a confounder, and a network can lower its
# loss by recognising the scanner. This is *shortcut learning* {cite:p}`geirhos2020`. In a
# study of pneumonia on chest radiographs, sorting the images by hospital alone reached an AUC
# of 0.86 {cite:p}`zech2018`.
#
# The site can be a shortcut only if it is visible in the images. To test that, we replace each
# slice's label by its hospital, and cross-validate the probe on this new task.

# %% tags=["hide-input"]
site_predictions = recorded("probe", "tcga_lgg_hospitals").predictions
say(
    "From one slice of an unseen patient, the recorded probe identifies the hospital "
    "with a balanced accuracy of "
    f"{estimate(site_predictions, compute_balanced_accuracy):.1%}. Guessing would "
    f"reach {1 / site_predictions['label'].nunique():.0%}."
)

# %% [markdown]
# ### A controlled experiment
#
# To see a shortcut in isolation, we create one. The live experiments of this chapter classify
# the tumour type, on Figshare or its synthetic substitute. Their images are tensors of shape
# (slices, 1, height, width), with values between 0 and 1.

# %%
size, max_slice_count, epochs, member_count = {
    "quick": (64, 480, 10, 3),
    "course": (96, 1500, 20, 5),
    "paper": (128, 3000, 60, 5),
}[profile]
cohort = load_cohort("figshare" if data == "real" else data)
split = split_cohort(cohort, "patient", fold=1, seed=seed)


def load_slices(subset, slice_count=max_slice_count):
    subset = subset[np.random.default_rng(seed).permutation(len(subset))]
    subset = subset[:slice_count]
    return subset, torch.tensor(subset.images(size))[:, None] / 255


train_set, train_images = load_slices(split.train)
test_set, test_images = load_slices(split.test)

# %% [markdown]
# We call the source of these images scanner A, and simulate a scanner B. It has another
# contrast curve, a bias field that darkens one side, and more noise. None of these changes
# alters the diagnosis.


# %%
def simulate_scanner_b(images):
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))
    bias_field = torch.linspace(0.7, 1.1, size)
    return (images**0.7 * bias_field + 0.03 * noise).abs().clamp(max=1)


def mix_scanners(images, is_scanner_b):
    is_scanner_b = torch.as_tensor(is_scanner_b)[:, None, None, None]
    return torch.where(is_scanner_b, simulate_scanner_b(images), images)


# %% tags=["hide-input", "slide-output"]
panels = [
    Panel(image, f"scanner {name}")
    for pair in zip(train_images[:2], simulate_scanner_b(train_images[:2]), strict=True)
    for name, image in zip("AB", torch.cat(pair).numpy(), strict=True)
]
show(plot_image_grid(panels, cohort.title), "Two slices, each from both scanners.")

# %% [markdown]
# Our classifier is a small convolutional network. Its `encoder` reduces an image to an
# embedding of 64 features, and its `head` maps that to one logit per class. The diagram
# after the code gives the shapes.


# %%
class SmallClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for input_width, width in pairwise([1, 16, 32, 64, 64]):
            convolution = nn.Conv2d(input_width, width, 3, stride=2, padding=1)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(64, len(cohort.classes))

    def forward(self, images):
        return self.head(self.encoder(images))


# %% [markdown] tags=["slide"]
# ### The experiment uses a small convolutional classifier
#
# - The encoder's embedding also serves for out-of-distribution detection.
#
# Notes: Four strided convolutions and a global average give the embedding, and a linear
# head gives the logits. We train this network twice: once on scanner A alone, and once with
# the confounder.

# %% tags=["hide-input", "slide-output"]
from brainmri_lib.plots import plot_network_diagram

layers = {f"encoder.{3 * i}": "3 × 3 convolution, stride 2" for i in range(4)}
layers["encoder.13"] = "Global average pooling: the embedding"
layers["head"] = "Linear layer: the logits"
show(
    plot_network_diagram(SmallClassifier(), (1, size, size), layers),
    "The classifier of the live experiments. Each convolution is followed by batch "
    "normalisation and a ReLU, which are not drawn.",
)

# %% [markdown]
# The optional section below defines two functions that we use from here on.
# `train_network(images, network_seed)` returns a classifier that it has trained on
# `images`, with the labels of `train_set`. The seed determines the initial weights and the
# order of the mini-batches. `compute_outputs(network, images)` returns a network's outputs
# for the images.

# %% [markdown] tags=["optional"]
# ### The code for training and prediction
#
# We minimise the cross-entropy with AdamW, in mini-batches of 32 slices.

# %% tags=["optional"]
from brainmri_lib.training import move_model, select_device

device = select_device()
train_labels = torch.tensor(np.searchsorted(cohort.classes, train_set.labels))


def train_network(images, network_seed=seed):
    torch.manual_seed(network_seed)
    network = SmallClassifier()
    move_model(network, device)
    optimiser = torch.optim.AdamW(network.parameters())
    step_count = epochs * len(images.split(32))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, step_count)
    for _ in range(epochs):
        for indices in torch.randperm(len(images)).split(32):
            logits = network(images[indices].to(device))
            loss = F.cross_entropy(logits, train_labels[indices].to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            scheduler.step()
    return network.eval()


# %% [markdown] tags=["optional"]
# We store predictions as a record does. Each slice has a row with its `label`, the `predicted`
# class, and a column `score_CLASS` with the logarithm of each class's probability.


# %% tags=["optional"]
@torch.no_grad()
def compute_outputs(module, images):
    return torch.cat([module(batch.to(device)).cpu() for batch in images.split(64)])


def build_predictions(logits):
    columns = build_class_columns(logits.numpy(), cohort.classes)
    return test_set.table[["id", "patient", "label"]].assign(**columns)


# %% [markdown] tags=["slide"]
# ### A patient-level split does not expose a shortcut
#
# - The test patients share the training patients' confounder.
#
# Notes: Compare the last two columns of the confounded network, which are for the same
# unseen patients. The middle column is what an internal test would report. The control's
# row shows acquisition shift without a shortcut.

# %% [markdown]
# Now we train two networks. The control sees only scanner A. For the other, every glioma comes
# from scanner B and every other tumour from scanner A. We test both with that same assignment,
# as an internal test would, and then with the scanners exchanged.

# %%
networks = {
    "Control": train_network(train_images),
    "Confounded": train_network(
        mix_scanners(train_images, train_set.labels == "glioma")
    ),
}
scanner_tests = {
    "All from A": test_images,
    "Gliomas from B": mix_scanners(test_images, test_set.labels == "glioma"),
    "All others from B": mix_scanners(test_images, test_set.labels != "glioma"),
}

# %% tags=["hide-input", "slide-output"]
source = f"{cohort.title}, patient, {profile}, fold 1"


def tabulate_scanner_tests(networks):
    table = {name: {} for name in networks}
    for name, network in networks.items():
        for title, images in scanner_tests.items():
            predictions = build_predictions(compute_outputs(network, images))
            score = estimate(predictions, compute_balanced_accuracy)
            table[name][title] = format_estimate(score)
    return styled(pd.DataFrame(table).T, f"Live balanced accuracy: {source}")


tabulate_scanner_tests(networks)

# %% [markdown]
# Compare the last two columns of the confounded network. Both are for the same unseen
# patients, so their difference is due to the scanner alone. A patient-level split gives no
# protection here, because the test patients have the same confounder as the training patients.
# The control has no such shortcut, but it has never seen scanner B, so its row shows the
# effect of acquisition shift by itself.

# %% [markdown] tags=["slide"]
# ### A calibrated classifier's confidence matches its accuracy
#
# $$
# \text{ECE} = \sum_b \frac{n_b}{n} \, \big| \text{accuracy}_b - \text{confidence}_b \big|
# $$
#
# - Bin $b$ holds $n_b$ predictions of similar confidence.
# - Report the ECE beside a proper scoring rule, such as the log loss.
#
# Notes: Of the predictions made with 80% confidence, about 80% should be correct. Ask
# whether a calibrated model must be useful. One that always predicts the prevalences is
# calibrated.

# %% [markdown]
# ## Calibration
#
# A classifier's *confidence* is the probability that it assigns to its predicted class. The
# classifier is *calibrated* if, among the predictions with a confidence of 80%, about 80% are
# correct, and likewise at every other level. Calibration is a different property from accuracy.
# A model that always predicts the class prevalences is calibrated, but useless.
#
# To measure calibration, we group the predictions into bins by confidence. With $n_b$ of the
# $n$ slices in bin $b$, the *expected calibration error* (ECE) is
#
# $$
# \text{ECE} = \sum_b \frac{n_b}{n} \, \big| \text{accuracy}_b - \text{confidence}_b \big| .
# $$
#
# This needs many patients, so our example is a record: the small CNN of the
# [Reddy chapter](reddy), cross-validated on all of Figshare. A record has a column
# `score_CLASS` for each class, with the logarithm of its probability. The bins are narrower
# near 1, where most predictions lie.

# %%
from brainmri_lib.evaluation import compute_calibration_error

cnn_record = recorded("reddy", "figshare")
cnn_predictions = cnn_record.predictions


def compute_ece(predictions):
    confidences = np.exp(predictions.filter(like="score_")).max(axis=1)
    gaps = (predictions["predicted"] == predictions["label"]) - confidences
    bins = gaps.groupby(np.digitize(confidences, [0.6, 0.7, 0.8, 0.9, 0.95]))
    return np.average(bins.mean().abs(), weights=bins.size())


library_ece = estimate(cnn_predictions, compute_calibration_error)
assert np.isclose(compute_ece(cnn_predictions), library_ece.value)
print(f"ECE: {library_ece:.1%}")

# %% [markdown]
# The ECE depends on the bins, and sampling noise biases it upwards in a small test set.
# Resampling adds more such noise, so its CI can lie too high when the ECE is small. It
# should therefore be reported beside a *proper scoring rule*: a loss whose expected value
# is lowest for the true probabilities. The *log loss* is the cross-entropy that we train
# with. The *Brier score* is the squared distance between the probabilities and the
# *one-hot* label: a vector with 1 for the true class and 0 for the others.

# %% [markdown] tags=["slide"]
# ### Temperature scaling divides the logits by one number
#
# $$
# p_k = \frac{\exp(z_k / T)}{\sum_j \exp(z_j / T)}
# $$
#
# - $T > 1$ makes the probabilities less extreme.
# - The predicted class does not change.
# - $T$ minimises the log loss of a calibration set.
#
# Notes: Ask why the training set cannot serve as the calibration set. The network is more
# accurate there than on new patients, so its overconfidence would not show.

# %% [markdown]
# ### Temperature scaling
#
# Deep networks are often overconfident {cite:p}`guo2017`. *Temperature scaling* corrects this
# after training, by dividing the logits $z$ by one positive number $T$:
#
# $$
# p_k = \frac{\exp(z_k / T)}{\sum_j \exp(z_j / T)} .
# $$
#
# A temperature above 1 makes the probabilities less extreme, and one below 1 makes them more
# so. The order of the classes stays the same, and so does the accuracy. We choose the $T$ that
# minimises the log loss of a calibration set, and optimise $\ln T$ so that $T$ stays positive.
# A record's log-probabilities can serve as logits, since the softmax ignores an added constant.


# %%
def optimise_temperature(logits, labels):
    log_temperature = torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([log_temperature], line_search_fn="strong_wolfe")

    def compute_loss():  # L-BFGS evaluates the loss several times per step
        optimiser.zero_grad()
        loss = F.cross_entropy(logits / log_temperature.exp(), labels)
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    return log_temperature.exp().item()


# %% [markdown]
# The training set cannot be the calibration set, because the network is more accurate there
# than on new patients. Nor can the other folds of the record, because each fold has its own
# model. The validation set is a common choice, but it may have selected hyperparameters, and a
# record does not store its predictions. So we split each fold's test patients into two random
# halves. One half calibrates and the other is scored, and then they exchange roles. The
# next cell takes the first such pair of halves, and `encode_labels` gives its one-hot
# labels. The library's `fit_temperature` must agree with our function.

# %%
from brainmri_lib.evaluation import (
    encode_labels,
    fit_temperature,
    get_log_probabilities,
    split_calibration_patients,
)

calibration, test = split_calibration_patients(cnn_predictions, seed)[0]
assert not set(calibration["patient"]) & set(test["patient"])
temperature = optimise_temperature(
    torch.tensor(get_log_probabilities(calibration).to_numpy()),
    torch.tensor(encode_labels(calibration).argmax(axis=1)),
)
assert np.isclose(temperature, fit_temperature(calibration), rtol=0.01)
print(f"T = {temperature:.2f}, from {calibration['patient'].nunique()} patients")

# %% [markdown]
# We repeat this for every pair of halves, so that each slice is scaled by a temperature that
# was fitted on other patients. The function `cross_calibrate` takes the fitting and the
# applying step as arguments, because later sections use it for thresholds too.

# %%
from brainmri_lib.evaluation import apply_temperature


def cross_calibrate(predictions, fit, apply):
    pairs = split_calibration_patients(predictions, seed)
    return pd.concat([apply(test, fit(calibration)) for calibration, test in pairs])


scaled_predictions = cross_calibrate(
    cnn_predictions, fit_temperature, apply_temperature
)

# %% [markdown] tags=["slide"]
# ### A reliability diagram shows overconfidence
#
# - Points below the diagonal are overconfident.
#
# Notes: Compare the panels before and after scaling, and point at the number of slices in
# each bin. A temperature describes only the domain of its calibration set.

# %% [markdown]
# A *reliability diagram* plots each bin's accuracy against its mean confidence. A calibrated
# classifier lies on the diagonal, and an overconfident one lies below it.

# %% tags=["hide-input", "slide-output"]
figure = plot_reliability_diagram(
    [cnn_record, replace(cnn_record, predictions=scaled_predictions)]
)
figure.suptitle(f"Reddy's CNN: {cnn_record.source}", fontsize="medium")
for ax, title in zip(figure.axes, ["As trained", "Temperature-scaled"], strict=True):
    ax.set_title(title)
show(figure, "Each bin's accuracy, with its 95% CI and its number of slices.")

# %% [markdown] tags=["optional"]
# ### Temperature scaling of three classifiers
#
# The table repeats the experiment for two more recorded classifiers: the probe, and the
# small version of the joint model of [A multi-task model](joint).

# %% tags=["hide-input", "optional"]
from brainmri_lib.evaluation import compute_brier_score, compute_log_loss

classifiers = {
    "Reddy's CNN": cnn_predictions,
    "Probe": probe_record.predictions,
    "Joint model": recorded("joint", "figshare", profile="course").predictions,
}
probability_metrics = {
    "ECE": (compute_calibration_error, ".1%"),
    "Log loss": (compute_log_loss, ".3f"),
    "Brier score": (compute_brier_score, ".3f"),
}
variants = {}
for name, predictions in classifiers.items():
    variants[name, "as trained"] = predictions
    variants[name, "scaled"] = cross_calibrate(
        predictions, fit_temperature, apply_temperature
    )
tabulate_metrics(variants, probability_metrics, f"Recorded: {cnn_record.source}")

# %% tags=["remove-input", "optional"]
lines = []
for name, predictions in classifiers.items():
    scaled = variants[name, "scaled"]
    change = bootstrap_paired_difference(scaled, predictions, compute_log_loss)
    lines.append(f"- {name}: {change:+.3f}")
say(
    "Both rows of a classifier are for the same patients, so we compare them by a paired "
    "difference. A negative change in log loss means that scaling helps.\n\n"
    + "\n".join(lines)
)

# %% [markdown]
# Scaling has most to offer where the ECE starts high. It can also make a well-calibrated model
# worse: half of a fold's patients give a noisy temperature, especially if few of them are
# misclassified. If none is, the loss has no minimum, and `fit_temperature` returns 1. The CIs
# treat the fitted temperatures as fixed, so they omit that noise. And a temperature describes
# the calibration set's domain only. Under domain shift, accuracy often falls further than
# confidence does {cite:p}`ovadia2019`.

# %% [markdown] tags=["slide"]
# ### An ensemble's disagreement estimates epistemic uncertainty
#
# $$
# D = H\Big(\frac{1}{M} \sum_m p^{(m)}\Big) - \frac{1}{M} \sum_m H\big(p^{(m)}\big)
# $$
#
# - The $M$ members differ only in their seeds, and $H$ is the entropy.
# - Epistemic uncertainty lies in the model, and aleatoric uncertainty in the data.
# - Every member learns the same shortcuts.
#
# Notes: Take two members that both predict one half, and then two that are certain and
# contradict each other. The mean is the same in both cases. Only the second has
# disagreement.

# %% [markdown]
# ## Ensembles
#
# Uncertainty has two sources. *Aleatoric uncertainty* lies in the data: some slices do not
# determine the diagnosis, and no amount of training changes that. *Epistemic uncertainty* lies
# in the model: many networks fit the training set equally well, and they may disagree about an
# image that is unlike it. More training data reduces only the second kind.
#
# An *ensemble* is a set of models whose predictions are combined. A *deep ensemble*
# {cite:p}`lakshminarayanan2017` trains the same network several times with different seeds,
# and averages the probabilities $p^{(m)}$ of its $M$ *members*. We already have one member,
# the control network.

# %%
members = [networks["Control"]]
members += [train_network(train_images, seed + i) for i in range(1, member_count)]


def predict_members(images):
    """Return probabilities of shape (members, slices, classes)."""
    logits = torch.stack([compute_outputs(member, images) for member in members])
    return logits.double().softmax(dim=-1)


# %% [markdown]
# The *entropy* $H(p) = -\sum_k p_k \ln p_k$ measures how uncertain a distribution is. The
# entropy of the ensemble's mean is high if every member is uncertain, and also if confident
# members contradict each other. Subtracting the members' mean entropy leaves only their
# *disagreement*, which is also called the mutual information. It estimates the epistemic part:
#
# $$
# D = H\Big(\frac{1}{M} \sum_m p^{(m)}\Big) - \frac{1}{M} \sum_m H\big(p^{(m)}\big) .
# $$


# %%
def compute_entropy(probabilities):
    return torch.special.entr(probabilities).sum(dim=-1)


def compute_disagreement(probabilities):
    mean_entropy = compute_entropy(probabilities).mean(dim=0)
    return compute_entropy(probabilities.mean(dim=0)) - mean_entropy


# %% [markdown] tags=["optional"]
# ### Scoring the ensemble and its members
#
# The library's `average_predictions` computes the mean and the disagreement for tables of
# predictions, so it can also combine records that share their folds. We check it against
# our functions, and then score each member and the ensemble on the test slices.

# %% tags=["optional"]
from brainmri_lib.evaluation import average_predictions

member_probabilities = predict_members(test_images)
member_predictions = [build_predictions(p.log()) for p in member_probabilities]
ensemble = average_predictions(member_predictions)
mean_probabilities = member_probabilities.mean(dim=0).numpy()
assert np.allclose(np.exp(get_log_probabilities(ensemble)), mean_probabilities)
disagreement = compute_disagreement(member_probabilities).numpy()
assert np.allclose(ensemble["disagreement"], disagreement)

# %% tags=["hide-input", "optional"]
variants = {
    f"Network\xa0{n}": rows for n, rows in enumerate(member_predictions, start=1)
}
tabulate_metrics(
    variants | {"Ensemble": ensemble},
    {"Accuracy": (accuracy, ".1%")} | probability_metrics,
    f"Live: {source}",
)

# %% [markdown] tags=["optional"]
# The log loss and the Brier score are convex in the probabilities: the loss of a mean is at
# most the mean of the losses. So the ensemble's can never be worse than the mean of its
# members'. There is no such guarantee for the accuracy or the ECE.

# %% [markdown]
# The price of an ensemble is $M$ times the cost of training and inference. An ensemble also
# does not remove a shortcut, because every member learns it from the same data.

# %% [markdown] tags=["slide"]
# ### A softmax cannot say that an image is unfamiliar
#
# $$
# d(x) = \sqrt{(x - \mu)^\top \Sigma^{-1} (x - \mu)}
# $$
#
# - An out-of-distribution (OOD) detector rejects images with a high score.
# - The score can be low confidence, or an ensemble's disagreement.
# - It can also be the Mahalanobis distance $d$ from the training embeddings.
#
# Notes: Ask what a classifier of three tumour types outputs for a scan of a knee. Its
# probabilities still add up to 1. Have the class predict which score will detect another
# MRI sequence best.

# %% [markdown]
# ## Out-of-distribution detection
#
# A softmax divides a probability of 1 among the known classes, whatever the image shows. An
# input that is unlike the training data, such as another MRI sequence, is called
# *out-of-distribution* (OOD). An OOD detector gives each image a score, and rejects the
# image if the score exceeds a threshold. We compare three kinds of score, none of which
# needs OOD examples for training:
#
# - **Low confidence**: one minus the control network's highest probability {cite:p}`hendrycks2017`.
# - **Disagreement** between the members of the ensemble.
# - **Distance** between the image's embedding and those of the training set {cite:p}`lee2018`.
#
# For the third, we summarise the training embeddings by their mean $\mu$ and *covariance
# matrix* $\Sigma$, which holds each feature's variance, and how each pair of features varies
# together. The *Mahalanobis distance* of an embedding $x$ measures each direction in units of
# the training set's standard deviation in that direction:
#
# $$
# d(x) = \sqrt{(x - \mu)^\top \Sigma^{-1} (x - \mu)} .
# $$
#
# We fit this distance on two encoders. The control network's was trained to separate three
# classes, so it is free to discard everything else, including whatever makes an image
# unusual. The other is the frozen DINOv2 encoder of the previous chapter.

# %% [markdown] tags=["optional"]
# ### Building the detectors
#
# If a feature is constant, or there are fewer slices than features, $\Sigma$ has no
# inverse. So we *shrink* it slightly towards a multiple of the identity matrix. The cited
# method has one mean per class, and we use a single mean for simplicity.


# %% tags=["optional"]
def fit_distance(encoder):
    embeddings = compute_outputs(encoder, train_images).double()
    covariance = embeddings.T.cov(correction=0)
    identity = torch.eye(len(covariance))
    covariance = 0.99 * covariance + 0.01 * covariance.diag().mean() * identity
    mean, inverse_covariance = embeddings.mean(dim=0), covariance.inverse()

    def compute_distances(images):
        offsets = compute_outputs(encoder, images) - mean
        return (offsets @ inverse_covariance * offsets).sum(dim=1).sqrt()

    return compute_distances


# %% [markdown] tags=["optional"]
# We apply this to the encoder of our control network. scikit-learn has the same estimator, whose
# method returns the square of the distance.

# %% tags=["optional"]
from sklearn.covariance import ShrunkCovariance

encoder = members[0].encoder
reference = ShrunkCovariance(shrinkage=0.01)
reference.fit(compute_outputs(encoder, train_images).double().numpy())
expected = reference.mahalanobis(compute_outputs(encoder, test_images).numpy())
compute_distances = fit_distance(encoder)
assert np.allclose(compute_distances(test_images).numpy() ** 2, expected)

detectors = {
    "Low confidence": lambda images: 1 - predict_members(images)[0].amax(dim=1),
    "Disagreement": lambda images: compute_disagreement(predict_members(images)),
    "Distance, our CNN": compute_distances,
}

# %% [markdown] tags=["optional"]
# We also fit the distance on the DINOv2 encoder, with the same images. Its weights are a
# download on first use, and without a connection this one detector is skipped.

# %% tags=["optional"]
from brainmri_lib import InputError
from brainmri_lib.methods import probe

input_size = 14 * int(np.ceil(size / 14))  # a whole number of patches
try:
    dinov2 = probe.TransformerEncoder(input_size)
except InputError:
    say(
        "**The DINOv2 weights could not be loaded**, so the results lack that detector."
    )
else:
    move_model(dinov2, device)
    dinov2 = nn.Sequential(nn.Upsample(input_size, mode="bilinear"), dinov2).eval()
    detectors["Distance, DINOv2"] = fit_distance(dinov2)

# %% [markdown] tags=["slide"]
# ### Test a detector on each input that it should reject
#
# - An AUC of 0.5 is chance.
# - Below 0.5, the OOD slices are rated as more typical than the test set.
#
# Notes: Compare the two distances, which differ only in the encoder. A classifier's own
# encoder is free to discard whatever makes an image unusual. Finding unfamiliar images is
# also not the same as finding errors.

# %% [markdown]
# We test the detectors on scanner B, and on FLAIR slices with a tumour. With real data, we add
# the T1-CE slices of the TCGA hospitals. To save time, these sets are smaller than before.

# %% tags=["hide-input"]
slice_count = max_slice_count // 3
subset, images = load_slices(split.test, slice_count)
image_sets = {
    "In distribution": (subset, images),
    "Scanner B": (subset, simulate_scanner_b(images)),
}
for name in ["tcga_lgg", "tcga_lgg_t1ce"] if data == "real" else ["practice_flair"]:
    other = load_cohort(name)
    title = f"{'T1-CE' if 't1ce' in name else 'FLAIR'} of {other.title}"
    image_sets[title] = load_slices(other[other.labels == "tumour"], slice_count)

ood_scores = {
    name: {
        title: subset.table.assign(score_ood=detect(images).numpy())
        for title, (subset, images) in image_sets.items()
    }
    for name, detect in detectors.items()
}

# %% [markdown]
# Detection is a binary classification, so the AUC summarises it over all thresholds. A value of
# 1 means that every OOD slice scores above every in-distribution test slice, and 0.5 is chance.
# A value below 0.5 is possible, and means that the detector rates the OOD slices as *more*
# typical than the test set.

# %% tags=["hide-input", "slide-output"]
table = {name: {} for name in detectors}
for name, tables in ood_scores.items():
    (_, negatives), *positive_sets = tables.items()
    for title, positives in positive_sets:
        rows = pd.concat([negatives, positives.assign(label="ood")])
        auc = estimate(rows, partial(compute_roc_auc, label="ood"))
        table[name][title] = format_estimate(auc, ".2f")
styled(pd.DataFrame(table).T, f"Live AUC of OOD detection: {source}")

# %% [markdown] tags=["optional"]
# ### Choosing a detector's threshold
#
# In use, a detector needs a threshold. For the last detector of the table, we take the score
# that 95% of the validation slices stay below. The validation patients have played no part so
# far, so they can serve as the calibration set. About 5% of ordinary slices should then be
# rejected, but a few patients give an imprecise percentile, so we check this on the test set.

# %% tags=["optional"]
detector_name = list(detectors)[-1]
_, validation_images = load_slices(split.validation, slice_count)
ood_threshold = detectors[detector_name](validation_images).quantile(0.95).item()

# %% tags=["hide-input", "optional"]
figure, (ax,) = create_figure(title=f"{detector_name}: {source}")
for title, rows in ood_scores[detector_name].items():
    rows = rows.assign(is_rejected=rows["score_ood"] > ood_threshold)
    label = f"{title}:\n{estimate(rows, make_mean_metric('is_rejected')):.0%} rejected"
    ax.ecdf(rows["score_ood"], complementary=True, label=label)
ax.axvline(ood_threshold, color="grey", linestyle="--", label="threshold")
ax.set(xlabel="Mahalanobis distance", ylabel="fraction of slices above it")
figure.legend(loc="outside right center")
show(figure, "The fraction of each set that a threshold on the distance rejects.")

# %% [markdown]
# A detector finds unfamiliar images, which is not the same as finding errors. It may reject a
# new scanner on which the classifier works well, and accept an unknown kind of tumour that was
# scanned in the familiar way. Test a detector on each kind of input that it is meant to reject.

# %% [markdown] tags=["slide"]
# ### Selective prediction trades coverage for risk
#
# - The classifier abstains below a confidence threshold.
# - Select that threshold on a calibration set.
#
# Notes: Coverage is the fraction of cases that are accepted, and risk is the error rate on
# those. Ask why we may not read a threshold off this figure and report its risk. That would
# tune on the test set.

# %% [markdown]
# ## Selective prediction
#
# In *selective prediction* {cite:p}`geifman2017`, the classifier *abstains* when its confidence
# is below a threshold, and the case is referred to a person. The *coverage* is the fraction of
# the cases that it accepts, and the *risk* is its error rate on those. Lowering the threshold
# from 1 to 0 traces the *risk-coverage curve*.
#
# The *area under the risk-coverage curve* (AURC) summarises the curve in one number. It is
# low if the classifier is accurate, and if its errors have lower confidence than its
# correct predictions.

# %% [markdown] tags=["optional"]
# ### Computing the risk-coverage curve
#
# We sort the slices by decreasing confidence and accumulate the errors. Slices of equal
# confidence are accepted together, so we group them first.


# %% tags=["optional"]
def trace_risk_coverage(predictions):
    is_error = predictions["predicted"] != predictions["label"]
    counts = is_error.groupby(compute_confidence(predictions)).agg(["size", "sum"])
    accepted_counts, error_counts = counts[::-1].cumsum().to_numpy().T
    return accepted_counts / len(predictions), error_counts / accepted_counts


# %% [markdown] tags=["optional"]
# The library's version must agree with ours. It also returns the thresholds.

# %% tags=["optional"]
from brainmri_lib.evaluation import compute_risk_coverage_curve

curve = compute_risk_coverage_curve(cnn_predictions)
assert np.allclose(trace_risk_coverage(cnn_predictions), curve[["coverage", "risk"]].T)

# %% [markdown]
# The dictionary `classifiers` holds the recorded predictions of Reddy's CNN, the probe, and
# the joint model of the next chapter, [A multi-task model](joint). The figure shows their
# curves, and a lower curve is better.

# %% tags=["hide-input", "slide-output"]
show(
    plot_risk_coverage_curves(classifiers, cnn_record.source),
    "Recorded risk-coverage curves. Each ends at the classifier's ordinary error rate.",
)

# %% [markdown]
# It is tempting to read a threshold off this figure and report its risk, but that would tune on
# the test set. Instead we select, on each calibration half, the lowest threshold whose risk is
# at most 2%, and apply it to the other half.

# %%
from brainmri_lib.evaluation import select_confidence_threshold


def apply_confidence_threshold(predictions, threshold):
    return predictions.assign(is_accepted=compute_confidence(predictions) >= threshold)


select_threshold = partial(select_confidence_threshold, max_risk=0.02)
selections = {
    name: cross_calibrate(predictions, select_threshold, apply_confidence_threshold)
    for name, predictions in classifiers.items()
}


# %% tags=["hide-input"]
def compute_selective_risk(predictions, weights):
    return 1 - accuracy(predictions, weights * predictions["is_accepted"].to_numpy())


tabulate_metrics(
    selections,
    {
        "Coverage": (make_mean_metric("is_accepted"), ".1%"),
        "Risk of the accepted slices": (compute_selective_risk, ".1%"),
    },
    f"Recorded, with thresholds selected for a risk of 2%: {cnn_record.source}",
)

# %% [markdown]
# The risk on the test patients can exceed the target. We chose the most permissive threshold
# that happened to work on a small sample, which is an optimistic choice. Always report the
# coverage beside the risk, and remember that the referred cases are the difficult ones.

# %% [markdown] tags=["slide"]
# ### Conformal prediction outputs a set with a guarantee
#
# - Score each calibration case by $s = 1 - p_y$, for its true class $y$.
# - Take the $\lceil (1 - \alpha)(n + 1) \rceil$-th smallest score as $q$.
# - Predict every class $k$ with $1 - p_k \le q$.
# - If cases are exchangeable, the coverage is at least $1 - \alpha$.
#
# Notes: A prediction set is much like a differential diagnosis. The new case's score is
# equally likely to have any rank, which is the whole proof. Ask what a poor classifier's
# sets look like: they are valid, but large.

# %% [markdown]
# ## Conformal prediction
#
# *Conformal prediction* {cite:p}`angelopoulos2021` comes with a guarantee. Its output is a
# *prediction set* of classes, such as {glioma, meningioma}, which is much like a differential
# diagnosis. We choose a miscoverage rate $\alpha$, and the set then contains the true class
# with a probability of at least $1 - \alpha$. This probability is also called *coverage*,
# although it is unrelated to the coverage of the previous section.
#
# *Split conformal prediction* has three steps:
#
# 1. Give each of the $n$ calibration cases a *nonconformity score*, $s = 1 - p_y$, where $p_y$
#    is the predicted probability of its true class.
# 2. Take the $\lceil (1 - \alpha)(n + 1) \rceil$-th smallest score as the threshold $q$,
#    where $\lceil \cdot \rceil$ rounds up. If that rank exceeds $n$, then $q$ is infinite.
# 3. For a new case, include every class $k$ with $1 - p_k \le q$.
#
# The proof needs one assumption: that the new case and the calibration cases are
# *exchangeable*, which means that every ordering of them is equally likely. The new score is
# then equally likely to have any of the $n + 1$ ranks, so it is at most $q$ with a probability
# of at least $1 - \alpha$. The classifier need not be accurate or calibrated. A poor one simply
# produces large sets.

# %%
alpha = 0.1


def compute_nonconformity(predictions):
    probabilities = np.exp(get_log_probabilities(predictions).to_numpy())
    return 1 - probabilities[encode_labels(predictions)]


def fit_slice_threshold(calibration):
    scores = np.append(np.sort(compute_nonconformity(calibration)), np.inf)
    return scores[int(np.ceil((1 - alpha) * (len(calibration) + 1))) - 1]


# %% [markdown] tags=["slide"]
# ### Patients are exchangeable, but slices are not
#
# - Give each calibration patient a total weight of 1.
#
# Notes: Each histogram shows the coverage over many random splits. Compare both means with
# the target. Even the valid method falls below the target in some splits, because the
# guarantee is an average.

# %% [markdown]
# ### Patients are exchangeable, but slices are not
#
# This function treats every slice as a case, and that breaks the assumption. A calibration slice
# has near copies in the calibration set, from the same patient, and a new patient's slice has
# none. The correction $n + 1$ is then far too small, because 300 slices may hold the evidence of
# only 20 people. Patients with many slices also dominate the threshold.
#
# *Hierarchical conformal prediction* {cite:p}`lee2023` assumes instead that whole patients are
# exchangeable. Each of the $K$ calibration patients has a total weight of 1, which is divided
# equally among their $n_i$ slices. The threshold is the smallest $q$ for which
#
# $$
# \sum_{i=1}^{K} \frac{1}{n_i} \sum_{j=1}^{n_i} \mathbf{1}[s_{ij} \le q] \ge (1 - \alpha)(K + 1) .
# $$
#
# Here $s_{ij}$ is the score of slice $j$ of patient $i$, and $\mathbf{1}[\cdot]$ is 1 if
# its condition holds and 0 otherwise. The guarantee is now for a randomly chosen slice of a
# new patient. If $K$ is too small for the sum to reach the right-hand side, then $q$ is
# infinite and every set holds every class. With few patients, using $K + 1$ in place of $K$
# is conservative, so expect a mean coverage above the target.


# %%
def fit_patient_threshold(calibration):
    scores = compute_nonconformity(calibration)
    slice_counts = calibration.groupby("patient")["id"].transform("size").to_numpy()
    required_weight = (1 - alpha) * (calibration["patient"].nunique() + 1)
    order = np.argsort(scores)
    # The small constant allows for rounding in sums such as 1/3 + 1/3 + 1/3.
    is_sufficient = np.cumsum(1 / slice_counts[order]) >= required_weight - 1e-9
    return min(scores[order][is_sufficient], default=np.inf)


# %% [markdown]
# The library's `fit_conformal_threshold` is this second version, and `predict_sets` applies it.
# We use the unscaled probabilities. A temperature that was fitted on the calibration patients
# would make their scores differ from a new patient's, and so void the guarantee.

# %%
from brainmri_lib.evaluation import fit_conformal_threshold, predict_sets

threshold = fit_conformal_threshold(calibration, alpha)
assert np.isclose(threshold, fit_patient_threshold(calibration))
sets = predict_sets(test, threshold)
set_names = sets.apply(lambda row: "{" + ", ".join(row.index[row]) + "}", axis=1)
counts = pd.crosstab(set_names.rename("Prediction set"), test["label"].rename("Label"))
styled(counts, "Recorded: the sets of Reddy's CNN on one test half, by ground truth")

# %% [markdown] tags=["optional"]
# ### Checking coverage by patient
#
# The check must match the guarantee. We compute the fraction of each test patient's slices that
# are covered, and then average over the patients. The guarantee is also an average over
# calibration sets, so we repeat the random split many times, with both thresholds. A random
# split makes the patients exchangeable by construction. So this checks the method, and not
# whether future patients will resemble these.

# %% tags=["optional"]
from brainmri_lib.evaluation import score_prediction_sets


def compute_patient_coverage(test, threshold):
    scored = score_prediction_sets(test, threshold)
    return scored.groupby("patient")["is_covered"].mean().mean()


methods = {"By slice": fit_slice_threshold, "By patient": fit_patient_threshold}
coverages = pd.DataFrame(
    {
        name: compute_patient_coverage(pair[1], fit(pair[0]))
        for name, fit in methods.items()
    }
    for repeat in range(20)
    for pair in split_calibration_patients(cnn_predictions, seed + repeat)
)

# %% tags=["hide-input", "slide-output", "optional"]
figure, (ax,) = create_figure(title=f"Reddy's CNN: {cnn_record.source}")
bin_edges = np.linspace(coverages.min(axis=None), 1, 25)
for name, values in coverages.items():
    ax.hist(values, bin_edges, alpha=0.6, label=f"{name}: mean {values.mean():.3f}")
ax.axvline(1 - alpha, color="black", linestyle="--", label="target")
ax.set(xlabel="coverage, averaged over the test patients", ylabel="splits")
ax.legend()
show(figure, f"The coverage of {len(coverages)} random splits, for both thresholds.")
below_target = (coverages < 1 - alpha).mean()
say(
    f"The target is {1 - alpha:.0%}. The threshold by slice reaches a mean coverage of "
    f"{coverages['By slice'].mean():.1%}, and the threshold by patient reaches "
    f"{coverages['By patient'].mean():.1%}. Even with the valid method, "
    f"{below_target['By patient']:.0%} of the individual splits fall below the target, "
    "because each half is a small sample of patients."
)

# %% [markdown]
# ### Set size and the limits of the guarantee
#
# Coverage alone is easy to achieve, by always including every class. So we report the mean
# set size too. We also compute the coverage of each class, because the guarantee is
# *marginal*: it holds on average over all patients and calibration sets, and not for each
# class or for each patient.

# %% tags=["hide-input"]
from brainmri_lib.evaluation import make_patient_mean_metric

fit_threshold = partial(fit_conformal_threshold, alpha=alpha)
set_metrics = {
    "Coverage": (make_patient_mean_metric("is_covered"), ".1%"),
    "Mean set size": (make_patient_mean_metric("set_size"), ".2f"),
}
scored_sets = {
    name: cross_calibrate(predictions, fit_threshold, score_prediction_sets)
    for name, predictions in classifiers.items()
}
by_class = scored_sets["Reddy's CNN"].groupby("label")
tabulate_metrics(
    scored_sets | {f"Reddy's CNN, {label} only": rows for label, rows in by_class},
    set_metrics,
    f"Recorded sets for α = {alpha}, averaged over patients: {cnn_record.source}",
)

# %% [markdown]
# A set may be empty, if no class is probable enough. That happens mostly with a classifier
# whose accuracy is above $1 - \alpha$. An empty set counts as not covered, and in use it should
# be treated as an abstention. As with the temperatures, these CIs treat the thresholds as
# fixed.
#
# Patients from another hospital are not exchangeable with the calibration patients, so the
# guarantee does not apply to them. To recover it at a new hospital, label a random sample
# of that hospital's patients and fit the threshold again. That needs no retraining.

# %% [markdown] tags=["optional"]
# ### Coverage under domain shift
#
# We calibrate the probe of fold 1 on each half of its Figshare test patients. Each
# threshold is applied to the gliomas of the other half and to the external gliomas, so the
# two rows have the same model and the same thresholds. Both rows are for one class, so even
# the internal one has no guarantee.

# %% tags=["optional"]
internal_sets, external_sets = [], []
fold_predictions = probe_record.select_fold(1).predictions
for calibration_half, test_half in split_calibration_patients(fold_predictions, seed):
    threshold = fit_conformal_threshold(calibration_half, alpha)
    test_gliomas = test_half.query("label == 'glioma'")
    internal_sets.append(score_prediction_sets(test_gliomas, threshold))
    external_sets.append(score_prediction_sets(external_gliomas, threshold))

# %% tags=["hide-input", "optional"]
tabulate_metrics(
    {
        "Internal: Figshare": pd.concat(internal_sets),
        "External: tcga_lgg_t1ce": pd.concat(external_sets),
    },
    set_metrics,
    f"Recorded: the probe of Figshare's fold 1, on gliomas, for α = {alpha}",
)

# %% [markdown] tags=["optional"]
# Whatever the external coverage turns out to be, nothing ensured it.

# %% [markdown] tags=["slide"]
# ### CLAIM and Metrics Reloaded guide the report
#
# - The CLAIM checklist lists what to state: data sources, reference standard, partitions,
#   failures and more.
# - Metrics Reloaded derives the metrics from the properties of the problem.
# - Choose the metrics before you see the test results.
# - An external test set that has guided changes is a validation set.
#
# Notes: The chapter answers some of CLAIM's topics for our own external test. Where an
# answer is unknown, the correct report says so. Ask which topics the five papers of this
# course leave open.

# %% [markdown]
# ## Reporting
#
# A reader can judge a result only if the paper says how it was obtained. The *CLAIM
# checklist* (Checklist for Artificial Intelligence in Medical Imaging) lists what to state
# {cite:p}`mongan2020`. For a submission, use its 2024 update {cite:p}`tejani2024`. It calls
# the ground truth the *reference standard*, a term which admits that labels have errors
# too.
#
# The table answers some of CLAIM's topics for our external test of the U-Net. Where we do not
# know an answer, the correct report says so.

# %% tags=["hide-input"]
tested, info = unet_record.predictions, unet_record.info
report = {
    "Study design": "Retrospective, on public data. Not for clinical use",
    "Data sources": f"Trained on {info.model_origin['dataset']}, and tested on "
    f"{info.dataset}: {len(tested):,} slices of {tested['patient'].nunique()} patients "
    f"from {get_hospitals(tested).nunique()} hospitals",
    "Eligibility": "Gliomas of grade II or III with T1-CE. Every third axial slice",
    "Reference standard": "The publisher's masks, drawn on FLAIR. We did not measure "
    "their inter-rater variability",
    "Partitions": "By patient. The test set was not used for training or selection",
    "Model and training": f"The experiment {info.experiment}, profile {info.profile}, "
    f"seed {info.seed}. The record lists every hyperparameter",
    "Metrics and uncertainty": "Mean Dice on tumour slices, and the false positive "
    "rate on the others, with 95% CIs from a bootstrap of patients",
    "Demographics": "Not analysed, so we cannot say for whom the model works less well",
    "Failure analysis": "The record keeps example masks, from the best to the worst",
}
styled(pd.Series(report, name="Our answer").to_frame(), "Some topics of CLAIM")

# %% [markdown]
# CLAIM asks which metrics were used, and *Metrics Reloaded* {cite:p}`maierhein2024` helps to
# choose them. It starts from a *problem fingerprint*: a structured description of the clinical
# interest, the target structure, the dataset and the model's output. Each property of the
# problem excludes some metrics or requires others. Here is that reasoning for our own tasks.
#
# | Property of the problem | Consequence |
# |---|---|
# | The prevalences differ between sites | Accuracy and precision change with prevalence, so report each class's sensitivity, or the balanced accuracy |
# | The decision threshold may change | Add a metric over all thresholds, such as the AUC |
# | People will act on the probabilities | Add a proper scoring rule and a calibration error |
# | The boundary matters | Add a distance, such as HD95, to the Dice |
# | Some ground-truth masks are empty | Dice is uninformative there, so report the false positives separately |
# | A patient has many slices | Aggregate within each patient first, and resample patients |
#
# We follow the last row only in part. Apart from the conformal sets, our scores weight every
# slice equally, as the other chapters do, and only their CIs account for patients.
#
# Choose the metrics before you see the test results. An external test set that has guided
# changes to the model has become a validation set, and a new one is needed.

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Only external validation measures domain shift.
# - An internal test shares the training set's shortcuts.
# - Fit temperatures and thresholds on a calibration set.
# - OOD detection rejects unfamiliar images, and selective prediction rejects uncertain
#   ones.
# - Conformal sets hold on average, for exchangeable patients.
#
# Notes: Ask what a hospital should measure before it uses a model from elsewhere. Exercise
# 1 has three claims of external validation, and suits a closing discussion.

# %% [markdown]
# ## Summary
#
# - Cross-validation is internal. Only data from another source measures the effect of domain
#   shift. An internal test set shares the training set's shortcuts, so its score hides them.
# - Fit temperatures and thresholds on a calibration set, whose patients are neither trained on
#   nor scored.
# - Temperature scaling changes the confidence but not the predicted class. An ensemble averages
#   several networks, and their disagreement estimates epistemic uncertainty.
# - An OOD detector rejects unfamiliar images, and selective prediction rejects uncertain ones.
#   Report how many cases each rejects.
# - Conformal sets have guaranteed coverage on average, if the patients are exchangeable. Weight
#   patients equally, and calibrate again at each new site.
# - CLAIM lists what to report, and Metrics Reloaded derives the metrics from the problem.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Every glioma in a dataset comes from one scanner, and every other tumour from a second.
# Which test would reveal that a model relies on the scanner?
#
# - [ ] A patient-level cross-validation with more folds.
# - [x] A test set in which the scanner is independent of the class.
# - [ ] A comparison of several networks with different seeds.
#
# Any internal test has the same confounder as the training set, so the shortcut works there
# too. Networks with different seeds learn it from the same data.

# %% [markdown] tags=["quiz"]
# What does temperature scaling change?
#
# - [x] The confidence of each prediction.
# - [ ] The predicted class of the uncertain slices.
# - [ ] The accuracy at a new hospital.
#
# Dividing all logits by one positive number preserves their order, so the predicted class
# and the accuracy stay the same on any dataset.

# %% [markdown] tags=["quiz"]
# A tumour classifier gives 99% confidence to a slice from an MRI sequence that it has never
# seen. What follows?
#
# - [ ] The prediction is correct with a probability of 99%.
# - [ ] The slice must be close to the training distribution.
# - [x] Little about either the prediction or the slice.
#
# A softmax divides all the probability among the known classes, whatever the input.
# Calibration holds at best for the domain on which it was measured, so an unfamiliar input
# needs a separate check.

# %% [markdown] tags=["quiz"]
# In which case does a two-member ensemble have the highest disagreement?
#
# - [ ] Both members give each of two classes a probability of 0.5.
# - [x] Each member is certain, but of a different class.
# - [ ] Both members are certain of the same wrong class.
#
# The first two cases have the same mean prediction, but only in the second do the members
# differ. The third shows that agreement does not imply that a prediction is correct.

# %% [markdown] tags=["quiz"]
# Conformal sets are calibrated for 90% coverage on a random sample of one hospital's
# patients. What is guaranteed?
#
# - [ ] At least 90% coverage of each tumour type, at that hospital.
# - [ ] At least 90% coverage on average, at any hospital.
# - [ ] A single class in at least 90% of the sets, at that hospital.
# - [x] At least 90% coverage on average, at that hospital.
#
# A random sample is exchangeable with that hospital's other patients. The guarantee is
# marginal, so one class can be covered less often. It says nothing about the size of the
# sets, and it does not hold under domain shift.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: which test is external?
#
# Three teams claim an external validation. The first pools five hospitals and holds out a
# random fifth of the patients. The second tests on a sixth hospital, where it also chooses the
# decision threshold with the highest accuracy. The third trains on BraTS, and tests on the
# Medical Segmentation Decathlon's brain tumours, which the [BraTS chapter](brats) describes.
# What is wrong with each claim?

# %% [markdown] tags=["solution"]
# The first test is internal, because every test hospital is also in the training set. The second
# has fitted a parameter on its test patients. It should either keep the original threshold, or
# select a new one on some of that hospital's patients and score the others. The third has data
# leakage: the Decathlon's cases come from BraTS, so a dataset with another name can still
# contain the training patients.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: correct a prevalence shift
#
# Suppose that only the prevalences change, from $\pi_k$ in training to $\pi'_k$ at a new
# clinic. By Bayes' rule, a calibrated probability $p_k$ must be multiplied by $\pi'_k / \pi_k$,
# and the results renormalised. Write
# `correct_prevalence(probabilities, old_prevalences, new_prevalences)` for probabilities of
# shape (slices, classes) and prevalences of shape (classes,). Could temperature scaling do the same?


# %% tags=["solution"]
def correct_prevalence(probabilities, old_prevalences, new_prevalences):
    # BEGIN SOLUTION
    # A temperature cannot do this, since it never changes the order of the classes.
    weighted = probabilities * new_prevalences / old_prevalences
    return weighted / weighted.sum(axis=1, keepdims=True)
    # END SOLUTION


# %% tags=["check"]
# A test with a sensitivity and a specificity of 90%, moved from 50% prevalence to 1%.
corrected = correct_prevalence(
    np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([0.5, 0.5]), np.array([0.01, 0.99])
)
assert np.allclose(corrected, [[9 / 108, 99 / 108], [1 / 892, 891 / 892]])
old, new = np.random.default_rng(seed).dirichlet(np.ones(3), 2)
assert np.allclose(correct_prevalence(old[None], old, new), new)

# %% [markdown] tags=["exercise"]
# ### Exercise 3: remove the shortcut
#
# Simulate a better study, in which the scanner is independent of the diagnosis. Assign each
# *patient* of `train_set` to scanner A or B at random, such that about half of each class's
# patients have each scanner. Store one boolean per slice in `is_scanner_b`, and train
# `balanced_network` with `mix_scanners` and `train_network`. Add it to a copy of the
# dictionary `networks`, and pass that to `tabulate_scanner_tests`, which made this
# chapter's table of scanner tests. Why is this better than training on scanner A alone?

# %% tags=["solution"]
# BEGIN SOLUTION
patients = train_set.table[["label", "patient"]].drop_duplicates()
b_patients = patients.groupby("label").sample(frac=0.5, random_state=seed)["patient"]
is_scanner_b = np.isin(train_set.patients, b_patients)
balanced_network = train_network(mix_scanners(train_images, is_scanner_b))
say(
    "The scanner no longer predicts the class, so there is no shortcut to learn. Unlike "
    "the control, this network has also seen scanner B, which is now in-distribution."
)
tabulate_scanner_tests(networks | {"Balanced": balanced_network})
# END SOLUTION

# %% tags=["check"]
assignments = train_set.table.assign(is_scanner_b=np.asarray(is_scanner_b))
assert assignments.groupby("patient")["is_scanner_b"].nunique().max() == 1
b_fractions = assignments.drop_duplicates("patient").groupby("label")["is_scanner_b"]
assert b_fractions.mean().between(0.3, 0.7).all()
balanced_score, confounded_score = (
    estimate(build_predictions(logits), compute_balanced_accuracy).value
    for logits in (
        compute_outputs(network, scanner_tests["All others from B"])
        for network in (balanced_network, networks["Confounded"])
    )
)
assert balanced_score > confounded_score + 0.1
mixed_images = mix_scanners(train_images, is_scanner_b)
logits = compute_outputs(balanced_network, mixed_images)
assert (logits.argmax(dim=1) == train_labels).float().mean() > 0.6
# It must fit its slices from scanner B better than a network that saw only scanner A.
b_rows = np.flatnonzero(assignments["is_scanner_b"]).tolist()
balanced_loss, control_loss = (
    F.cross_entropy(compute_outputs(net, mixed_images[b_rows]), train_labels[b_rows])
    for net in (balanced_network, networks["Control"])
)
assert balanced_loss < control_loss

# %% [markdown] tags=["exercise"]
# ### Exercise 4: cover every slice of a patient
#
# A stricter guarantee is that, with a probability of at least $1 - \alpha$, *all* the slices of
# a new patient are covered. Write `fit_worst_slice_threshold(calibration)`, which achieves it.
# Use `compute_nonconformity`, and reduce each patient to a single score. What happens to the
# size of the sets?


# %% tags=["solution"]
def fit_worst_slice_threshold(calibration):
    # BEGIN SOLUTION
    # Every slice is covered exactly if the highest score is. The threshold can only
    # rise, so the sets become larger.
    scored = calibration.assign(nonconformity=compute_nonconformity(calibration))
    worst_slices = scored.loc[scored.groupby("patient")["nonconformity"].idxmax()]
    return fit_slice_threshold(worst_slices)
    # END SOLUTION


# %% tags=["check"]
for rows, _ in split_calibration_patients(cnn_predictions, seed):
    threshold = fit_worst_slice_threshold(rows)
    is_covered = score_prediction_sets(rows, threshold).groupby("patient")["is_covered"]
    expected_count = np.ceil((1 - alpha) * (is_covered.ngroups + 1))
    assert is_covered.all().sum() >= expected_count
    scored = score_prediction_sets(rows, np.nextafter(threshold, 0))
    assert scored.groupby("patient")["is_covered"].all().sum() < expected_count

# %% [markdown] tags=["exercise"]
# ### Exercise 5: how many calibration patients?
#
# A hospital asks for prediction sets with a coverage of 99% within each of the three classes. It
# offers 1,000 labelled slices from 50 patients. Is that enough?

# %% [markdown] tags=["solution"]
# No. The weights sum to $K$, so a finite threshold needs $K \ge (1 - \alpha)(K + 1)$, which is
# $K \ge 1 / \alpha - 1 = 99$ patients. With fewer, every set holds all three classes, which has
# full coverage but no use. The number of slices does not enter. A guarantee within each class
# needs a separate threshold for each, fitted on that class's patients, so the hospital must
# label at least 297 patients. With exactly that many, each threshold is the highest score of
# its class, and the sets would probably be large.

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
