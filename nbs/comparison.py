# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Comparing the five papers
#
# Each of the five papers claims an accuracy of about 99%. It would be natural to conclude
# that their methods are equally good, but the papers use different datasets, splits and
# metrics, so their claims cannot be compared. This chapter first examines how close our
# reimplementations come to each claim. It then evaluates all five methods on the same
# patients, which is the only way to rank them.
#
# By the end of this chapter you can:
#
# - separate the effect of data leakage from the other reasons why a reproduction falls
#   short;
# - interpret an accuracy relative to a trivial baseline;
# - compare several methods with paired differences, allowing for multiple comparisons;
# - weigh a gain in accuracy against its cost in parameters and training time;
# - state what a failed reproduction does and does not show.
#
# **You need** [Evaluation and data leakage](measuring), and at least one paper's chapter.
# **Allow** two hours with the exercises. The chapter trains no network.

# %% tags=["parameters"]
data = "practice"  # every result here is recorded, so these three are unused
protocol = "patient"
profile = "quick"
seed = 0  # seeds the exercises' inputs

# %% tags=["hide-input"]
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from brainmri_lib import InputError
from brainmri_lib.evaluation import (
    Estimate,
    accuracy,
    bootstrap_paired_difference,
    estimate,
    metrics,
)
from brainmri_lib.papers import EXPERIMENTS, HEADLINES, qureshi
from brainmri_lib.plots import (
    BLUE,
    build_segmenter_table,
    create_figure,
    format_estimate,
    format_percentage_points,
    plot_flowchart,
    plot_scoreboard,
    say,
    show,
    styled,
)
from brainmri_lib.results import recorded

say("**Every result on this page comes from a recorded run on real scans.**")

# %% [markdown] tags=["slide"]
# ### Five methods claim about 99% on different tests
#
# - Maqsood: a pretrained CNN, feature selection and an SVM.
# - Qureshi: a shallow CNN, texture features and an SVM.
# - Reddy: a small CNN with heavy augmentation.
# - PMS-BCC: a VGG network, feature selection and layer-wise training.
# - Rani: counts of edge patterns and a 3D AlexNet.
#
# Notes: Have the students who studied each paper summarise it in one sentence. Ask the
# class to predict the ranking on a common test, and keep the predictions.

# %% [markdown]
# ## The five methods
#
# The table summarises the methods, so that you need not have read every chapter. Three
# papers classify the tumour type on Figshare {cite:p}`cheng2017`. The other two perform
# *detection*, which here means classifying a slice as normal or abnormal. We do not have
# their datasets, so we use substitutes.
#
# | Paper | Method | Task | Our dataset |
# |---|---|---|---|
# | [Maqsood](maqsood) {cite:p}`maqsood2022` | Features of a pretrained MobileNetV2, selected by entropy and classified by a support vector machine (SVM) | Tumour type | Figshare |
# | [Qureshi](qureshi) {cite:p}`qureshi2022` | Features of a shallow CNN and texture statistics, classified by an SVM | Tumour type | Figshare |
# | [Reddy](reddy) {cite:p}`reddy2023` | A small CNN, trained on nine versions of each image | Detection | `kaggle253`, a substitute |
# | [PMS-BCC](pms_bcc) {cite:p}`pmsbcc2024` | Features of a VGG network, selected by a random search and classified by a network that is trained layer by layer | Detection | `tcga_lgg`, a substitute |
# | [Rani](rani) {cite:p}`rani2022` | Counts of 256 edge patterns, classified by a 3D AlexNet | Tumour type | Figshare |
#
# We add two reference points. The *joint model* is this book's own network, which
# segments and classifies, and is built in [A multi-task model](joint). The scoreboard shows
# its version with a transformer, which also learns from a second dataset. The
# *nearest-thumbnail baseline* is a trivial classifier that we describe below.

# %% [markdown] tags=["slide"]
# ### Each claim is compared with two of our results
#
# - Orange uses the paper's split.
# - Blue uses a patient-level split.
#
# Notes: Read one row from right to left. Then ask the class which row looks wrong, and
# why a trivial baseline scores so well. The next slides answer both questions.

# %% [markdown]
# ## The scoreboard
#
# The scoreboard gives each paper three numbers. The *claimed* accuracy is the paper's
# own. The accuracy *as published* is our reimplementation's under the paper's split, in
# which a patient's slices can be in both the training and the test set. The accuracy *on
# unseen patients* comes from the same code with a patient-level split. Each row names its
# profile, which is the largest at which all its folds were recorded under both protocols.
# `paper` is the published size, and `course` reduces the images or networks so that a CPU
# can train them.

# %% tags=["hide-input", "slide-output"]
comparisons = {
    f"{title}\n{headline.caption}": headline.compare_accuracies()
    for title, headline in HEADLINES.items()
}
show(
    plot_scoreboard(comparisons, "The fullest recorded runs"),
    "The claimed accuracy of each paper, and our results under two protocols.",
)

# %% [markdown]
# Compare the markers within a row, and compare rows only if they share a dataset. Reddy's
# substitute dataset has no patient IDs, so its stricter result comes from an *image-level
# split*. That split keeps an image with its duplicates and augmented samples, but cannot
# keep a patient's other slices out of the training set.
#
# Two rows need more explanation: the nearest-thumbnail baseline's, and PMS-BCC's.

# %% [markdown] tags=["slide"]
# ### A trivial baseline scores well on Figshare
#
# - It copies the label of the most similar 16 × 16 thumbnail.
# - With data leakage, it even predicts random labels.
#
# Notes: The second row has no medical information, so its high score can only come from
# recognising patients. A method should be judged against the first row under the same
# split.

# %% [markdown]
# ### The nearest-thumbnail baseline
#
# This baseline downsamples every slice to a *thumbnail* of 16 × 16 pixels. For a test
# slice, it finds the training thumbnail at the smallest Euclidean distance, and predicts
# that thumbnail's label. It is thus a *nearest-neighbour classifier* with no trained
# parameters, at a resolution at which most tumours cover only a few pixels. Its accuracy
# shows how much can be achieved without analysing the tumour.
#
# As a control, we also run it after giving each patient a random label, which no feature
# of a tumour can predict.


# %% tags=["hide-input", "slide-output"]
def score_record(*run_options, metric=accuracy, **changes):
    return estimate(recorded(*run_options, **changes).predictions, metric)


split_titles = {"published": "Slice-level split", "patient": "Patient-level split"}
table = {
    split_title: {
        title: format_estimate(score_record("baselines", "figshare", name, task=task))
        for title, task in {
            "True labels": None,
            "Random labels": "random-labels",
        }.items()
    }
    for name, split_title in split_titles.items()
}
styled(
    pd.DataFrame(table),
    "Accuracy of the nearest-thumbnail baseline: figshare, course, 5 folds",
)

# %% [markdown]
# With a slice-level split, the nearest thumbnail is usually another slice of the same
# patient, so the baseline predicts even the random labels correctly. This is data leakage.
# With a patient-level split, the random labels fall to the chance level of one third.
#
# The true labels remain well above chance, because the plane and level of a slice are
# associated with the tumour type. A pituitary tumour, for example, always lies at the
# base of the skull. The scoreboard shows this patient-level result. A method on Figshare
# has demonstrated something about tumours only to the extent that it exceeds this
# baseline.

# %% [markdown] tags=["slide"]
# ### PMS-BCC's protocols differ in the amount of data
#
# - The published protocol uses only 200 slices.
# - With all the slices, the two splits agree.
#
# Notes: The first and last rows are the scoreboard's two protocols, and they differ in two
# ways. The middle row separates the effects. Every patient has both normal and abnormal
# slices, so recognising a patient does not reveal the label.

# %% [markdown]
# ### Why PMS-BCC can be more accurate on unseen patients
#
# Data leakage normally raises a score, yet at the `course` profile PMS-BCC's result as
# published is the lower of its two. The reason is that its two protocols differ in more than the split. The paper
# uses only 200 slices, so our `published` protocol samples 100 normal and 100 abnormal
# slices, whereas the `patient` protocol uses all the slices that are not nearly empty.
# Our copy of the paper is incomplete and does not describe its split, so the five
# slice-level folds are our assumption.
#
# A third run separates the two effects, by applying the slice-level split to all the
# slices. The full set has unequal classes, so the table also gives the balanced accuracy.

# %% tags=["hide-input", "slide-output"]
load_pms_bcc_record = partial(
    recorded, "pms-bcc", "tcga_lgg", profile="course", task="detection"
)
pms_bcc_records = {
    "Sample, slice-level split (as published)": load_pms_bcc_record("published"),
    "All slices, slice-level split": load_pms_bcc_record("published", slices=2000),
    "All slices, patient-level split": load_pms_bcc_record("patient"),
}
table = {
    title: {
        "Slices": f"{len(record.predictions):,}",
        "Accuracy": format_estimate(estimate(record.predictions, accuracy)),
        "Balanced accuracy": format_estimate(
            estimate(record.predictions, metrics.compute_balanced_accuracy)
        ),
    }
    for title, record in pms_bcc_records.items()
}
styled(pd.DataFrame(table).T, "PMS-BCC, normal against abnormal: tcga_lgg, course")

# %% [markdown]
# The first two rows differ in the amount of data, which has a large effect. The last two
# use the same slices with different splits, and are almost equal. In this dataset, each
# patient contributes both normal and abnormal slices, so recognising the patient does not
# reveal the label. The difference between its protocols is therefore the cost of a small
# training set, and not a benefit of the patient-level split.

# %% [markdown] tags=["slide"]
# ### The gap to a claim has two parts
#
# $$
# \text{claimed} - \text{unseen} = \underbrace{\text{claimed} - \text{as published}}_\text{reproduction gap} + \underbrace{\text{as published} - \text{unseen}}_\text{protocol effect}
# $$
#
# - We measure the protocol effect with the same code on both sides.
# - The reproduction gap could be entirely due to our implementation.
#
# Notes: Only the second term is a controlled experiment. Ask for possible causes of the
# first term, and note that most of them are on our side.

# %% [markdown]
# ## Why do our results differ from the claims?
#
# The difference between a claim and our result on unseen patients is the sum of two
# terms.
#
# 1. The *reproduction gap* is the claim minus our result as published. It includes the
#    effects of any reduction in size, our substitute data, our interpretation of missing
#    details, and any error in the claim. We cannot fully separate these, so the whole gap
#    could be due to our implementation.
# 2. The *protocol effect* is our result as published minus our result with the stricter
#    split. Both runs have the same code and profile, so this term is measured.

# %% [markdown] tags=["slide"]
# ### The protocol effect is large for some methods
#
# - Positive values mean that the published protocol scores higher.
#
# Notes: Find the papers with a small reproduction gap, and read their protocol effects.
# Where the gap is large, we cannot say much about the claim.

# %% tags=["hide-input", "slide-output"]
table = {}
for name, headline in HEADLINES.items():
    if headline.claim:
        claim, published, unseen, image_level, row_profile = (
            headline.compare_accuracies()
        )
        held_out = unseen or image_level
        reproduction_gap = Estimate(*(claim - np.array(published)[[0, 2, 1]]))
        published_rows = headline.load_record("published").predictions
        patient_rows = headline.load_record("patient").predictions
        paired_rows = (
            published_rows[published_rows["id"].isin(patient_rows["id"])],
            patient_rows[patient_rows["id"].isin(published_rows["id"])],
        )
        table[name] = {
            "Profile": row_profile,
            "Claimed": f"{claim:.1%}",
            "Reproduction gap": format_percentage_points(reproduction_gap),
            "Protocol effect": format_percentage_points(
                Estimate(*[published.value - held_out.value] * 3)
            ).split()[0],
            "Stricter split": format_estimate(held_out),
            "Paired protocol effect": format_percentage_points(
                bootstrap_paired_difference(*paired_rows, accuracy)
            ),
        }
styled(
    pd.DataFrame(table).T,
    "Overall accuracy, and differences in percentage points. The stricter split is "
    "image-level for Reddy, and patient-level for the others",
)

# %% [markdown]
# The last column uses only the images that both protocols tested, so it is a paired
# difference and has a confidence interval. It differs from the unpaired effect where the
# published protocol tests other images: a fifth of the dataset for Qureshi, augmented
# samples as well for Reddy, and 200 slices for PMS-BCC.
#
# Two claims need a note on their metric. Qureshi's paper defines accuracy differently, so
# we recomputed its overall accuracy from its counts. Rani's claim is as printed, although
# [we infer](rani) that it is a mean of one-vs-rest accuracies. That metric scores each
# class against the other two, so with three classes its error rate is only two thirds of
# the overall error rate.
#
# Our other recorded runs indicate what each reproduction gap may contain.

# %% tags=["remove-input"]
maqsood_gaps = [
    HEADLINES["Maqsood"].claim
    - score_record("maqsood", "figshare", "published", name).value
    for name in ("course", "paper")
]
qureshi_scores = [
    score_record(
        "qureshi", "figshare", "published", name, metric=qureshi.compute_paper_accuracy
    )
    for name in ("course", "paper")
]
reddy_record = recorded("reddy", "kaggle253", "published")
reddy_score = estimate(reddy_record.predictions.query("id == source_id"), accuracy)
score_pms_bcc = partial(
    score_record, "pms-bcc", "tcga_lgg", "published", "course", task="detection"
)
rani_record = recorded("rani", "figshare", "published")
rani_score = estimate(rani_record.predictions, metrics.compute_one_vs_rest_accuracy)


def format_rani_gain(**changes):
    variant = recorded("rani", "figshare", profile="course", **changes).predictions
    baseline = recorded("rani", "figshare", profile="course").predictions
    difference = bootstrap_paired_difference(variant, baseline, accuracy)
    return format_percentage_points(difference)


say(
    "**Maqsood: little of the gap remains at full size.** The data is the paper's, with "
    f"hyperparameters that we had to choose. The gap is {100 * maqsood_gaps[0]:.1f} "
    f"points at the `course` profile, and {100 * maqsood_gaps[1]:.1f} at `paper`.\n\n"
    "**Qureshi: our reading matches the paper only at a small size.** By its own metric, "
    f"the paper's result rises from {qureshi.SIZE_CLAIMS[64]}% at 64 px to "
    f"{qureshi.SIZE_CLAIMS[224]}% at 224 px. Ours goes from {qureshi_scores[0]:.1%} to "
    f"{qureshi_scores[1]:.1%}, and our larger network overfits more. Its chapter "
    "describes two other readings of the text.\n\n"
    "**Reddy: our data could explain the whole gap.** The errors are all on augmented "
    f"samples, and the original images score {reddy_score.value:.0%} as published, at the "
    f"`{reddy_record.info.profile}` profile. The "
    "paper's slices come from one atlas, and may be easier than ours.\n\n"
    "**PMS-BCC: our data could explain much of the gap.** At the `course` profile, "
    "selecting the largest tumours "
    f"for the 200 slices raises the accuracy from {score_pms_bcc():.1%} to "
    f"{score_pms_bcc(clearest=True):.1%}. That profile also has a quarter of the filters and "
    "small images, and our copy of the paper is incomplete. This is our weakest test of a claim.\n\n"
    "**Rani: the cause may be our interpretation.** The data is the paper's. Its "
    f"probable metric raises our result to {rani_score:.1%} at the "
    f"`{rani_record.info.profile}` profile. On unseen patients at `course`, longer "
    f"training adds {format_rani_gain(patience=65)} percentage points, and another "
    f"interpretation of the network's input adds {format_rani_gain(feed='wireframe')}. That "
    "profile has neither the full network width nor 30 rotated copies of each slice, and at "
    "any size our edge detector is an interpretation of the text."
)

# %% [markdown]
# ### Does the reduced size explain the gap?
#
# The `course` profile uses smaller images or fewer epochs than the papers. To measure what
# this costs, the table lists each main experiment that also has a record at the `paper`
# profile, and scores both profiles on the same images. If a full-size run has only some of
# its folds, its row covers only those, and the scoreboard keeps the complete smaller run.

# %% tags=["hide-input"]
full_size_runs = {
    f"{name}, {title}": (headline.experiment, headline.dataset, split, headline.task)
    for name, headline in HEADLINES.items()
    for split, title in {
        "published": "as published",
        "patient": "stricter split",
    }.items()
    if headline.claim
} | {"Maqsood's segmenter, Dice": ("maqsood-segmentation", "figshare", "patient", None)}
full_size_records = {}
for title, (*run_options, task) in full_size_runs.items():
    with suppress(InputError):  # the run has no full-size record
        full_size_records[title] = recorded(*run_options, "paper", task)

table = {}
for title, record in full_size_records.items():
    info, paper_rows = record.info, record.predictions
    course_rows = recorded(
        info.experiment, info.dataset, info.protocol, "course", info.task
    ).predictions
    course_rows = course_rows[course_rows["id"].isin(paper_rows["id"])]
    metric = metrics.make_mean_metric("dice") if "dice" in paper_rows else accuracy
    all_folds = EXPERIMENTS[info.experiment].list_test_folds(info.protocol, "paper")
    table[title] = {
        "Data": record.data,
        "Folds": f"{len(info.folds)} of {len(all_folds)}",
        "course": format_estimate(estimate(course_rows, metric)),
        "paper": format_estimate(estimate(paper_rows, metric)),
        "Paired difference": format_percentage_points(
            bootstrap_paired_difference(paper_rows, course_rows, metric)
        ),
    }
styled(pd.DataFrame(table).T, "Overall accuracy, or mean Dice, at the two profiles")

# %% [markdown]
# At full size, Maqsood's method comes within a point of its claim under the published
# protocol. Reddy's hardly changes and Qureshi's is lower, so the reduced size is not what
# separates us from those two claims. For these three methods, the stricter split lowers the
# accuracy at both sizes. Each cell is one training run per fold, so the intervals omit the
# variance between runs.

# %% [markdown] tags=["slide"]
# ### A benchmark fixes everything except the method
#
# - Every method predicts the same slices in the same folds.
#
# Notes: Ask which of these steps differed between the five papers. Identical test
# patients are what make a paired comparison possible.

# %% [markdown]
# ## A common benchmark
#
# To rank the methods, we need a *benchmark*: one dataset, split and metric for all of
# them. The diagram shows ours.

# %% tags=["hide-input", "slide-output"]
steps = {
    "One dataset": "Figshare, with three tumour types",
    "One split": "The same five patient-level folds",
    "Each method": "Trained per fold at the course profile",
    "Paired test": "Bootstrap over the same patients",
}
show(plot_flowchart(steps), "The benchmark's protocol.")

# %% [markdown]
# Reddy's network and PMS-BCC were designed for other data and other classes. We ran each
# with the hyperparameters of its own chapter and tuned nothing, so their scores here test
# no claim of their authors. Not every method has a full-size record on Figshare, so all
# use the `course` profile, and the joint model is its small version, which learns from
# Figshare alone. The next cell loads each method's record, and indexes its
# predictions by slice.

# %%
load_record = partial(recorded, dataset="figshare", profile="course")
records = {
    "Joint model": load_record("joint"),
    "Maqsood": load_record("maqsood"),
    "Qureshi": load_record("qureshi"),
    "Reddy": load_record("reddy"),
    "PMS-BCC": load_record("pms-bcc", task="as-labelled"),
    "Rani": load_record("rani"),
    "Nearest thumbnail": load_record("baselines"),
}
predictions = {
    name: record.predictions.set_index("id", drop=False).sort_index()
    for name, record in records.items()
}

# %% [markdown] tags=["slide"]
# ### Verify the pairing before comparing
#
# - A mismatch would silently invalidate every paired difference.
#
# Notes: The assertion compares the patient, fold and label of every slice. Encourage the
# students to put such a check into their own comparisons.

# %% [markdown]
# A paired comparison requires that every method was tested on the same slices in the same
# folds. We verify this before we compute the accuracies.

# %% tags=["slide-code"]
reference, source = predictions["Joint model"], records["Joint model"].source
shared_columns = ["patient", "fold", "label"]
for method_predictions in predictions.values():
    assert method_predictions[shared_columns].equals(reference[shared_columns])
scores = {name: estimate(predictions[name], accuracy) for name in predictions}
ranked_names = sorted(scores, key=scores.get, reverse=True)

# %% [markdown] tags=["slide"]
# ### Similar claims conceal very different methods
#
# - Meningioma separates the methods most clearly.
#
# Notes: Compare this ranking with the class's predictions. Point out the position of the
# nearest-thumbnail baseline, and that every method finds most pituitary tumours.

# %% tags=["hide-input", "slide-output"]
table = {
    name: {"Accuracy": format_estimate(scores[name])}
    | {
        f"Sensitivity: {label}": format_estimate(estimate(rows, accuracy), ".0%")
        for label, rows in predictions[name].groupby("label")
    }
    for name in ranked_names
}
caption = f"{len(reference):,} slices of {reference['patient'].nunique()} patient groups: {source}"
styled(pd.DataFrame(table).T, caption)

# %% [markdown]
# The methods differ far more than their claims do. Even the baseline identifies most
# pituitary tumours, whereas the sensitivity for meningioma separates the methods clearly.

# %% [markdown] tags=["slide"]
# ### Paired differences show which gaps are reliable
#
# - An interval that contains zero leaves the order undecided.
#
# Notes: Find two methods whose separate intervals overlap although their paired
# difference excludes zero. Then find a pair that this test cannot rank.

# %% [markdown]
# ### Which differences are statistically significant?
#
# Overlapping confidence intervals do not show that two methods are equal. Much of each
# interval's width comes from which patients happen to be in the dataset, and that affects
# both methods alike. A paired bootstrap removes this shared variance by scoring both
# methods on each resample of patients. A difference is statistically significant at the
# 5% level if its 95% confidence interval excludes zero.
#
# We compare each method with the baseline, with the best method, and with the next method
# in the ranking.


# %%
def compare_accuracy(first_name, second_name):
    return bootstrap_paired_difference(
        predictions[first_name], predictions[second_name], accuracy
    )


# %% tags=["hide-input", "slide-output"]
table = {}
for name, next_name in zip(ranked_names, [*ranked_names[1:], None], strict=True):
    other_names = {
        "Against the baseline": "Nearest thumbnail",
        "Against the best": ranked_names[0],
        "Against the next row": next_name,
    }
    table[name] = {
        title: format_percentage_points(compare_accuracy(name, other_name))
        if other_name not in (name, None)
        else None
        for title, other_name in other_names.items()
    }
styled(
    pd.DataFrame(table).T,
    f"Paired differences in accuracy, in percentage points: {source}",
)

# %% tags=["remove-input"]
paper_names = [
    name for name in ranked_names if name not in ("Joint model", "Nearest thumbnail")
]
above_baseline = [
    name for name in paper_names if compare_accuracy(name, "Nearest thumbnail").low > 0
]
below_joint_model = [
    name for name in paper_names if compare_accuracy("Joint model", name).low > 0
]
accuracy_range = scores[paper_names[0]].value - scores[paper_names[-1]].value
say(
    f"The accuracies of the papers' methods span **{100 * accuracy_range:.0f} percentage points**. "
    f"Of the {len(paper_names)} methods, {len(above_baseline)} significantly outperform the baseline ({', '.join(above_baseline)}), and "
    f"the joint model significantly outperforms {len(below_joint_model)} of them."
)
for name in paper_names:
    info = records[name].info
    record = recorded(info.experiment, "figshare", task=info.task)
    if record.info.profile != info.profile:
        lead = bootstrap_paired_difference(reference, record.predictions, accuracy)
        say(
            f"Against {name}'s method at full size ({record.source}), the same joint "
            f"model's lead is {format_percentage_points(lead)} points."
        )

# %% [markdown] tags=["slide"]
# ### The confidence intervals omit several uncertainties
#
# - Multiple comparisons: among many tests, some are significant by chance.
# - Training variance: each method ran with one seed.
# - Scale: the methods were reduced by different amounts.
# - Tuning: our own model had pilot runs, and also learns from masks.
#
# Notes: The bootstrap accounts only for the sampling of test patients. Ask which of the
# table's differences would survive all four objections.

# %% [markdown]
# Four cautions apply to this ranking.
#
# - The table makes *multiple comparisons*. Each test has a 5% chance of finding a
#   difference between equal methods, so among many tests we must expect some false
#   positives (Exercise 1).
# - Each method was trained with one seed. A difference of one or two points could be
#   training variance, which the bootstrap does not include.
# - The papers' methods ran below their published sizes, and by different amounts.
# - The joint model's design was selected in ten *pilot runs*, which are short trials, on
#   patients who are tested here. It also learns from the masks as well as the labels.

# %% [markdown] tags=["slide"]
# ### Pretraining appears to save training time
#
# - The parameter count is a poor predictor of time.
#
# Notes: The best position is the upper left. The two pretrained methods lead, but the
# methods differ in many other ways, so this is not a controlled experiment.

# %% [markdown]
# ### Computational cost
#
# A more accurate method may not be worth a much longer training time. Each record stores
# the duration of every epoch. We estimate the training time as the fastest epoch
# multiplied by the number of epochs, which reduces the influence of other work on the
# computer. The estimate covers the networks only, and excludes preprocessing, SVMs and
# feature selection.


# %%
def estimate_training_minutes(record):
    group_columns = record.history.filter(["fold", "network"]).columns.tolist()
    epoch_seconds = record.history.groupby(group_columns)["seconds"]
    total_seconds = (epoch_seconds.min() * epoch_seconds.size()).sum()
    return total_seconds / len(record.info.folds) / 60


minutes_per_fold = {
    name: estimate_training_minutes(records[name])
    for name in ranked_names
    if name != "Nearest thumbnail"
}

# %% tags=["hide-input"]
table = {}
for name, minutes in minutes_per_fold.items():
    info = records[name].info
    paper_size = EXPERIMENTS[info.experiment].make_settings("paper", {}).size
    table[name] = {
        "Parameters": f"{info.folds[0].details['parameters'] / 1e6:.2f} M",
        "Initialisation": "ImageNet" if info.settings.get("pretrained") else "Random",
        "Input size in pixels (paper profile)": f"{info.settings['size']} ({paper_size})",
        "Minutes per fold": f"{minutes:.1f}",
        "Recorded on": info.hardware,
    }
styled(pd.DataFrame(table).T, f"Each method's main network: {source}")

# %% tags=["hide-input", "slide-output"]
figure, (ax,) = create_figure(height=3.6, title=source)
for name, minutes in minutes_per_fold.items():
    value, low, high = scores[name]
    ax.errorbar(minutes, value, [[value - low], [high - value]], fmt="o", color=BLUE)
    suffix = " (float32)" * ("float32" in records[name].info.hardware)
    ax.annotate(
        name + suffix, (minutes, value), xytext=(6, -3), textcoords="offset points"
    )
baseline_accuracy = scores["Nearest thumbnail"].value
ax.axhline(baseline_accuracy, color="grey", linestyle="--", label="nearest thumbnail")
ax.set(xlabel="training time per fold, in minutes", ylabel="accuracy, with its 95% CI")
ax.set_xlim(0, 1.3 * max(minutes_per_fold.values()))
ax.yaxis.set_major_formatter("{x:.0%}")
ax.legend(loc="lower right")
show(figure, "Accuracy on unseen patients, against the time spent training.")

# %% [markdown]
# Two of these times are imprecise. PMS-BCC ran on an older processor without bfloat16
# arithmetic, which is several times slower, so its time is overstated. Reddy's ran on a
# busy computer, on which equal epochs differed by a factor of two.
#
# The two methods that are pretrained on ImageNet lead, and neither is the largest. The
# smallest network, Reddy's, comes close to Maqsood's accuracy from a random
# initialisation, but trains several times as long, on each slice and eight augmented
# samples of it. This suggests that pretraining mainly saves time. It is not a controlled
# experiment, because the methods differ in other ways too: Qureshi's and PMS-BCC, for
# example, receive much smaller images. The parameter count says little about the time,
# which also depends on the size and number of the images and on the number of epochs.

# %% [markdown] tags=["slide"]
# ### The methods fail on many of the same slices
#
# - Independent errors would make each column constant, apart from the diagonal.
#
# Notes: Choose a column, and compare its cells with the last row. Correlated errors limit
# what a majority vote can gain.

# %% [markdown]
# ### Do the methods fail on the same slices?
#
# An *ensemble* combines the predictions of several models, and helps most when their
# errors are independent. In that case, a slice that one method misclassifies would be no
# more difficult for another. To test this, we compute each method's error rate on the
# slices that each other method misclassifies.

# %%
is_error = pd.DataFrame(
    {
        name: predictions[name]["label"] != predictions[name]["predicted"]
        for name in ranked_names
    }
)
conditional_error_rates = pd.DataFrame(
    {name: is_error[is_error[name]].mean() for name in ranked_names}
).T
conditional_error_rates.loc["(all slices)"] = is_error.mean()

# %% tags=["hide-input", "slide-output"]
import seaborn as sns

figure, (ax,) = create_figure(height=3.6, title=source)
sns.heatmap(
    conditional_error_rates,
    annot=True,
    fmt=".0%",
    cmap="Blues",
    vmin=0,
    vmax=1,
    cbar=False,
    ax=ax,
)
ax.set(
    ylabel="of the slices that this method misclassifies",
    xlabel="the fraction that this method also misclassifies",
)
ax.tick_params(length=0)
show(
    figure, "Conditional error rates. The last row is each method's overall error rate."
)
best_name, second_name = ranked_names[:2]
say(
    f"{second_name} misclassifies {is_error[second_name].mean():.0%} of all slices, but "
    f"{conditional_error_rates.at[best_name, second_name]:.0%} of those that the {best_name.lower()} misclassifies. The errors are "
    "therefore correlated, which limits what an ensemble can gain (Exercise 3)."
)

# %% [markdown] tags=["slide"]
# ### Segmenters are compared with a U-Net
#
# - Only slices that every method tested are used.
#
# Notes: The U-Net is the standard baseline for segmentation. Check whether each paired
# difference excludes zero.

# %% [markdown]
# ## Segmentation
#
# Maqsood's paper, Reddy's paper and the joint model also predict masks, and their baseline
# is the network of [Segmentation with a U-Net](unet). The table compares Maqsood's 17-layer
# segmenter and both joint models with it, on the Figshare slices that all have tested.
# A negative difference means a lower Dice than the U-Net's. The joint model's record does
# not say which masks are empty, so that cell has no value. Reddy's segmenter was recorded
# on another dataset, and has an optional section below.

# %% tags=["slide-output"]
segmenters = {
    "U-Net": recorded("unet", "figshare"),
    "Maqsood": recorded("maqsood-segmentation", "figshare"),
    "Joint, small": records["Joint model"],
    "Joint, transformer": HEADLINES["Our joint model"].load_record("patient"),
}
styled(*build_segmenter_table(segmenters))

# %% [markdown]
# Check whether the confidence interval of each difference excludes zero. The caption gives
# each record's profile, since a difference may be one of size as well as of method.

# %% [markdown] tags=["optional"]
# ### Comparison: Reddy's segmenter and false positives
#
# Reddy's segmenter, FL-MSCM, is a spiking neuron model that groups neighbouring pixels of
# similar intensity. It was recorded on `tcga_lgg`, which also has tumour-free slices, so
# this table adds the false positive rate. We show FL-MSCM with and without the CNN that
# first decides whether a slice is abnormal. The two datasets differ in their tumours and
# MRI sequences, so do not compare these scores with those on Figshare.

# %% tags=["optional"]
spiking_record = recorded("reddy-segmentation", "tcga_lgg")
segmenters = {
    "U-Net": recorded("unet", "tcga_lgg"),
    "FL-MSCM": spiking_record,
    "FL-MSCM with the CNN": spiking_record,
}
styled(*build_segmenter_table(segmenters, variants={"FL-MSCM": "alone"}))

# %% [markdown] tags=["optional"]
# Without the CNN, FL-MSCM segments something in almost every tumour-free slice. The CNN
# removes most of those false positives, but also rejects some slices that contain a
# tumour, which lowers the Dice.

# %% [markdown] tags=["slide"]
# ### Others also report lower scores on unseen patients
#
# - Two independent repositories compare both splits on Figshare.
# - Their classifiers and their U-Net lose several points with a patient-level split.
# - Some published patient-level results exceed all of ours.
#
# Notes: The chapter lists these figures, which we have not rerun. They are not paired
# with ours. The direction agrees with our protocol effect.

# %% [markdown]
# ## Results reported by others
#
# Independent results help to show whether our findings depend on our code. The table
# lists results on Figshare from sources that separate patients. **These are other
# people's figures. We have not rerun them**, and the references say which sources we know
# only second-hand. The abstract of {cite:t}`diazpernas2021` gives only the accuracy, so we
# know its Dice and its folds second-hand.
#
# | Source | Model and metric | Slice-level split | Split by patient | Which patient split |
# |---|---|---|---|---|
# | {cite:t}`samsondare` | Fine-tuned MobileNetV2, accuracy | 97.7% | 93.6% | Official folds |
# | {cite:t}`samsondare` | Fine-tuned DenseNet121, accuracy | 98.2% | 95.3% | Official folds |
# | {cite:t}`supti` | U-Net, Dice | 0.815 | 0.772 | Its own five folds |
# | {cite:t}`diazpernas2021` | Multiscale CNN, accuracy | | 97.3% | Believed to be the official folds |
# | {cite:t}`diazpernas2021` | Multiscale CNN, Dice | | 0.828 | Believed to be the official folds |
# | {cite:t}`yurdakul2026` | Several segmenters, Dice | | 0.840 to 0.896 | Its own patient-grouped split |
#
# Wherever both splits are reported, the slice-level split gives the higher score, as it
# does in our Figshare runs. The last three rows exceed our joint model's scores, so
# better results appear to be attainable. These comparisons are not paired, however, and
# Figshare's official folds leave some patient groups on both sides. The first three rows
# come from code repositories, and not from peer-reviewed papers.

# %% [markdown] tags=["optional"]
# ### Reference: every recorded result
#
# The command `brainmri results` prints this table. It lists every complete run that is
# not an ablation, including the other tasks and datasets.

# %% tags=["hide-input", "optional"]
from brainmri_lib.evaluation import build_scoreboard, is_headline
from brainmri_lib.results import find_records

headline_records = [
    record
    for record in find_records()
    if is_headline(record, EXPERIMENTS[record.info.experiment])
]
scoreboard = build_scoreboard(headline_records, EXPERIMENTS)
styled(scoreboard, "The recorded results. The column Run gives the profile").hide()

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Claims from different tests cannot be compared.
# - Judge an accuracy against a trivial baseline under the same split.
# - Change one thing at a time to attribute a difference.
# - Rank methods by paired differences on the same patients.
# - A failed reproduction does not refute a claim.
#
# Notes: Return to the class's predicted ranking. Ask what each paper could have reported
# to make this chapter unnecessary.

# %% [markdown]
# ## Summary
#
# - Similar claims can conceal very different methods. Ranking them requires one benchmark
#   and paired differences on the same patients.
# - On Figshare, a nearest-thumbnail baseline is far above chance even on unseen patients.
#   An accuracy is meaningful only relative to such a baseline under the same split.
# - Maqsood's, Qureshi's and Reddy's methods come within six points of their claims with the
#   papers' splits, and lose accuracy with a stricter split. Where a reproduction gap
#   remains, we cannot say how much of it is due to our implementation.
# - PMS-BCC's published protocol uses only 200 slices, so it can score lower than the
#   patient-level one.
# - A failed reproduction does not show that a claim is false. Our runs do show that a
#   result with data leakage is not a reliable estimate of the accuracy on new patients.
#
# The next part of the book turns to current practice, starting with
# [3D segmentation on BraTS](brats).
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# Two papers report 99.0% and 98.6% on different datasets. What can you conclude about
# their methods?
#
# - [ ] The first is slightly more accurate.
# - [ ] They are about equally accurate.
# - [x] Nothing about which is more accurate.
#
# An accuracy depends on the dataset, the task and the split as well as on the method. On
# our common benchmark, methods with almost identical claims are far apart.

# %% [markdown] tags=["quiz"]
# Each patient is given a random label. Why does the nearest-thumbnail baseline still score
# well under a slice-level split?
#
# - [x] It finds another slice of the same patient.
# - [ ] It detects the position of the tumour type.
# - [ ] It always predicts the majority class.
#
# Random labels are unrelated to the tumour, so only the patient's identity can predict
# them. Adjacent slices are very similar, and a slice-level split places them in both the
# training and the test set.

# %% [markdown] tags=["quiz"]
# At the `course` profile, PMS-BCC scores lower as published than on unseen patients. What
# is the main cause?
#
# - [ ] Data leakage reduces the accuracy of this method.
# - [x] The published protocol has far fewer training slices.
# - [ ] The unseen patients have larger tumours.
# - [ ] The two results use different metrics.
#
# The two protocols differ in both the split and the amount of data. When both use all the
# slices, their results are nearly equal.

# %% [markdown] tags=["quiz"]
# The 95% confidence intervals of two methods overlap, and both were tested on the same
# patients. What should you do?
#
# - [ ] Report that the methods are equivalent.
# - [ ] Report the method with the higher accuracy as better.
# - [x] Compute a confidence interval for the paired difference.
#
# Difficult patients lower both accuracies together. The paired difference removes that
# shared variance, so it can exclude zero even when the separate intervals overlap.

# %% [markdown] tags=["quiz"]
# A reimplementation at a reduced size is far below a paper's claim, even with the paper's
# split. What does that show?
#
# - [ ] Data leakage explains the paper's claim.
# - [x] The claim is unconfirmed, and the cause is unknown.
# - [ ] The paper's reported result is incorrect.
#
# Both results use the same split, so data leakage cannot explain their difference. The
# cause could be the reduced size, a detail that the paper omits, an error of ours or an
# error in the paper.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: multiple comparisons
#
# Our seven methods form 21 pairs. Suppose that all the methods were equally accurate. How
# many of the 95% confidence intervals of their differences would you expect to exclude
# zero? Which of this chapter's findings does that put in doubt?

# %% [markdown] tags=["solution"]
# We would expect about one, which is 5% of 21. This casts doubt on any difference whose
# interval barely excludes zero, especially if it was selected after seeing the results.
# The lead of Maqsood's method over Reddy's is such a case. A difference of ten points
# with an interval of a few points is not in doubt.
#
# One remedy is to specify the primary comparison in advance. Another is the *Bonferroni
# correction*, which divides the 5% error rate by the number of comparisons, and therefore
# widens every interval.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: discordant predictions
#
# Write `count_discordant_slices(first, second)` for two tables from `predictions`. It
# returns the number of slices that only the first method classifies correctly, and the
# number that only the second does. These two counts determine the paired difference in
# accuracy.


# %% tags=["solution"]
def count_discordant_slices(first, second):
    # BEGIN SOLUTION
    is_first_correct = first["label"] == first["predicted"]
    is_second_correct = second["label"] == second["predicted"]
    first_only_count = (is_first_correct & ~is_second_correct).sum()
    second_only_count = (is_second_correct & ~is_first_correct).sum()
    return first_only_count, second_only_count
    # END SOLUTION


# %% tags=["check"]
first_name, second_name = np.random.default_rng(seed).choice(
    ranked_names, 2, replace=False
)
first_only_count, second_only_count = count_discordant_slices(
    predictions[first_name], predictions[second_name]
)
expected = compare_accuracy(first_name, second_name).value
assert np.isclose((first_only_count - second_only_count) / len(reference), expected)
is_discordant = is_error[first_name] != is_error[second_name]
assert first_only_count + second_only_count == is_discordant.sum()

# %% [markdown] tags=["exercise"]
# ### Exercise 3: a majority vote
#
# Write `predict_by_majority_vote(names)`. It returns a copy of `reference` whose
# `predicted` column holds the most frequent prediction of the named methods. In a tie,
# the method that is named first decides. Is an ensemble of the best three methods more
# accurate than the best one?


# %% tags=["solution"]
def predict_by_majority_vote(names):
    # BEGIN SOLUTION
    votes = np.column_stack([predictions[name]["predicted"] for name in names]).tolist()
    return reference.assign(predicted=[max(row, key=row.count) for row in votes])
    # END SOLUTION


# BEGIN SOLUTION
difference = bootstrap_paired_difference(
    predict_by_majority_vote(ranked_names[:3]), predictions[ranked_names[0]], accuracy
)
say(
    f"The ensemble changes the accuracy by {format_percentage_points(difference)} "
    "percentage points. Two weaker methods that share their errors can outvote a stronger one. We also selected the "
    "three by their test scores, so even a gain would need new patients to confirm it."
)
# END SOLUTION

# %% tags=["check"]
first_name, second_name = np.random.default_rng(seed).choice(
    ranked_names, 2, replace=False
)
tied_rows = predict_by_majority_vote([first_name, second_name])
assert (tied_rows["predicted"] == predictions[first_name]["predicted"]).all()
majority_rows = predict_by_majority_vote([first_name, second_name, second_name])
assert (majority_rows["predicted"] == predictions[second_name]["predicted"]).all()

# %% [markdown] tags=["exercise"]
# ### Exercise 4: weighting patients equally
#
# Our accuracy gives more weight to a patient with many slices than to one with few. Write
# `compute_mean_patient_accuracy(predictions)`, which computes the accuracy of each
# patient and returns the mean. Does the ranking change?


# %% tags=["solution"]
def compute_mean_patient_accuracy(predictions):
    # BEGIN SOLUTION
    is_correct = predictions["label"] == predictions["predicted"]
    return is_correct.groupby(predictions["patient"]).mean().mean()
    # END SOLUTION


# BEGIN SOLUTION
patient_accuracies = {
    name: compute_mean_patient_accuracy(predictions[name]) for name in ranked_names
}
reranked_names = sorted(patient_accuracies, key=patient_accuracies.get, reverse=True)
ranking_text = ", ".join(
    f"{name} {patient_accuracies[name]:.1%}" for name in reranked_names
)
say(
    f"The ranking {'is unchanged' if reranked_names == ranked_names else 'changes'}: {ranking_text}. Meningioma patients have "
    "the fewest slices each, so this metric gives more weight to that class."
)
# END SOLUTION

# %% tags=["check"]
sample = predictions["Rani"].sample(500, random_state=seed)
weights = 1 / sample.groupby("patient")["label"].transform("size").to_numpy()
assert np.isclose(
    compute_mean_patient_accuracy(sample), accuracy(sample, weights[None])[0]
)

# %% [markdown] tags=["exercise"]
# ### Exercise 5: a small test set
#
# Write `estimate_reversal_rate(patient_count, rng)`. It draws 500 samples of
# `patient_count` distinct patients, and returns the fraction of samples in which
# Maqsood's method classifies at least as many slices correctly as the joint model. How
# often would a test set of 10, 40 or 100 patients fail to rank the joint model first?


# %% tags=["solution"]
def estimate_reversal_rate(patient_count, rng):
    # BEGIN SOLUTION
    error_counts = is_error.groupby(reference["patient"]).sum()
    differences = (error_counts["Maqsood"] - error_counts["Joint model"]).to_numpy()
    totals = [
        rng.choice(differences, patient_count, replace=False).sum() for _ in range(500)
    ]
    return np.mean(np.array(totals) <= 0)
    # END SOLUTION


# BEGIN SOLUTION
rng = np.random.default_rng(seed)
say(
    "It fails in {:.0%}, {:.0%} and {:.0%} of the samples. One fold has about 40 patient "
    "groups, which is why the book pools all five.".format(
        *(estimate_reversal_rate(patient_count, rng) for patient_count in (10, 40, 100))
    )
)
# END SOLUTION

# %% tags=["check"]
rng = np.random.default_rng(seed)
assert estimate_reversal_rate(reference["patient"].nunique(), rng) == 0
assert 0 < estimate_reversal_rate(40, rng) < estimate_reversal_rate(5, rng) < 1

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
