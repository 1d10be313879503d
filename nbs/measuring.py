# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Evaluation and data leakage
#
# A paper reports that its model classifies brain tumours with 99% accuracy. That figure is
# meant to predict how the model will perform on new patients, and the prediction can fail in
# four ways. The metric may hide the errors that matter. The test set may have too few patients.
# Information about the test set may have reached the training. Or the model may rely on
# something other than the tumour.
#
# This chapter demonstrates each of these failures, and shows how to detect it. It introduces
# the statistics that it needs, and trains no network.
#
# By the end of this chapter you can:
#
# - choose a metric for a classifier or a segmentation mask, and say what it hides;
# - compute a confidence interval by resampling patients, and interpret a p-value;
# - expose data leakage with random labels, and prevent it with patient-level cross-validation;
# - test a dataset for confounders and selection bias, by hand and with `brainmri audit`.
#
# **You need** [Your first network](first_network), for training and test sets. **Allow** three
# hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for public datasets
protocol = "patient"  # unused: this chapter uses every protocol
profile = "quick"  # unused: the experiments always use all the data
seed = 0  # seeds the folds, the random labels and the exercises' inputs

# %% tags=["hide-input"]
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from brainmri_lib import load_cohort
from brainmri_lib.plots import (
    Panel,
    build_ablation_table,
    create_figure,
    format_estimate,
    plot_confusion_matrices,
    plot_image_grid,
    plot_roc_curves,
    say,
    say_which_data,
    show,
    show_source,
    styled,
)

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown] tags=["slide"]
# ### A test score can mislead in four ways
#
# - The metric hides the errors that matter.
# - The test set has too few patients.
# - Information about the test set reached the training.
# - The model relies on something other than the tumour.
#
# Notes: Ask what the class would want to know about a paper that claims near-perfect accuracy. Sort their questions under these four points. The lecture takes them in this order.

# %% [markdown]
# ## Live and recorded results
#
# From here on, the book has two kinds of result. A *live* result is computed while the page runs.
# A *recorded* result comes from a longer run on real scans, whose predictions are distributed with
# the library. The caption of a result names its dataset, its protocol, its profile and its folds, which are the parts of the data
# that were tested.
#
# We begin with the *record* of a tumour detector that [the PMS-BCC chapter](pms_bcc) builds. Its
# `predictions` table has one row for each tested slice, with the ground-truth label and the
# predicted one.

# %%
from brainmri_lib.results import align_profiles, recorded

detector = recorded("pms-bcc", "tcga_lgg", task="detection")
predictions = detector.predictions
excerpt = predictions.groupby(["label", "predicted"]).head(1)  # one of each outcome
styled(excerpt[["patient", "label", "predicted"]], detector.source).hide()

# %% [markdown] tags=["slide"]
# ### A confusion matrix separates the two kinds of error
#
# - A false positive is a normal slice that is classified as tumour.
# - A false negative is a tumour that is missed.
#
# Notes: Rows are the ground truth, and columns are the predictions. Have the class name each of the four cells. Ask which error is worse for a patient, and whether accuracy distinguishes them.

# %% [markdown]
# ## Metrics for classification
#
# A *metric* summarises a model's predictions as one number. To define the usual metrics, we call the
# class that we are looking for, here "tumour", *positive*, and the other class *negative*. Each
# prediction then has one of four outcomes:
#
# - A *true positive* ($TP$) is a tumour slice that is classified as tumour.
# - A *true negative* ($TN$) is a normal slice that is classified as normal.
# - A *false positive* ($FP$) is a normal slice that is classified as tumour. It can lead to anxiety and
#   unnecessary tests.
# - A *false negative* ($FN$) is a tumour slice that is classified as normal. It can delay treatment.
#
# A *confusion matrix* counts the slices for each combination of true and predicted class.

# %% tags=["hide-input", "slide-output"]
show(
    plot_confusion_matrices([detector]),
    "The detector's predictions, against the ground truth.",
)

# %% [markdown] tags=["slide"]
# ### Each metric answers a different question
#
# $$
# \text{sensitivity} = \frac{TP}{TP + FN} \quad \text{specificity} = \frac{TN}{TN + FP}
# $$
#
# $$
# \text{precision} = \frac{TP}{TP + FP}
# $$
#
# - Sensitivity: what fraction of the tumours is found?
# - Specificity: what fraction of the normal slices is recognised as normal?
# - Precision: what fraction of the positive predictions is correct?
#
# Notes: Sensitivity and specificity each use one row of the confusion matrix, and precision uses a column. Ask which of them changes if we add many normal slices. Precision falls, because it depends on the prevalence.

# %% [markdown]
# The correct predictions lie on the diagonal. The false positives are at the top right, and the false
# negatives at the bottom left. The usual metrics are ratios of these four counts, and each answers a
# different question.
#
# | Metric | Formula | Question |
# |---|---|---|
# | *Accuracy* | $(TP + TN) / (TP + TN + FP + FN)$ | What fraction of all predictions is correct? |
# | *Sensitivity*, or *recall* | $TP / (TP + FN)$ | What fraction of the tumour slices is found? |
# | *Specificity* | $TN / (TN + FP)$ | What fraction of the normal slices is classified as normal? |
# | *Precision* | $TP / (TP + FP)$ | What fraction of the positive predictions is correct? |
# | $F_1$ *score* | $2\,TP / (2\,TP + FP + FN)$ | Are sensitivity and precision both high? |
# | *Balanced accuracy* | (sensitivity + specificity) / 2 | What would the accuracy be if the classes were equally frequent? |
#
# To see what each metric hides, we compare the detector with two *baselines*. A baseline is a simple method
# that shows what can be achieved without solving the task. Ours ignore the image, and always predict the same class. The library
# has a function for each metric, and Python's `partial` fixes its `label` argument to the positive class.

# %%
from brainmri_lib.evaluation import bootstrap_paired_difference, estimate, metrics

metric_functions = {
    "accuracy": metrics.accuracy,
    "sensitivity": partial(metrics.compute_sensitivity, label="tumour"),
    "specificity": partial(metrics.compute_specificity, label="tumour"),
    "precision": partial(metrics.compute_precision, label="tumour"),
    "F1": partial(metrics.compute_f1, label="tumour"),
    "balanced accuracy": metrics.compute_balanced_accuracy,
}
constant_baselines = {
    f"Always “{label}”": predictions.assign(predicted=label)
    for label in ("normal", "tumour")
}

# %% [markdown] tags=["slide"]
# ### A useless model can be perfect by one metric
#
# - Report several metrics, and compare them with those of the majority class.
#
# Notes: The two baselines never look at an image. Find the metric by which each is perfect. Only the balanced accuracy gives both of them the same chance-level score.

# %% tags=["hide-input", "slide-output"]
table = {
    name: {
        title: format_estimate(estimate(rows, metric), ".0%")
        for title, metric in metric_functions.items()
    }
    for name, rows in ({"The detector": predictions} | constant_baselines).items()
}
styled(pd.DataFrame(table), f"{detector.source}, with 95% confidence intervals")

# %% [markdown]
# The ranges in brackets express uncertainty, and we derive them later in this chapter. One baseline has
# perfect specificity and the other has perfect sensitivity, although both are useless. Never judge a model by
# one metric alone. (The baseline that always predicts “normal” makes no positive prediction, so its precision is 0/0, which the library
# reports as 0.)
#
# ### Prevalence and class imbalance
#
# The *prevalence* of a class is the fraction of the cases that belong to it. If the classes have very different
# prevalences, the dataset has *class imbalance*, and accuracy becomes misleading. A baseline that always predicts
# the most frequent class, the *majority class*, has an accuracy equal to that class's prevalence. If 99% of the
# cases are normal, it is 99% accurate. Its balanced accuracy on two classes is always 50%.
#
# Precision also depends on the prevalence. When tumours are rare, even a small fraction of the many normal cases
# can outnumber the true positives. A precision that was measured on a balanced test set therefore does not apply
# to a population in which few people have a tumour. Exercise 1 works through an example.

# %% [markdown] tags=["slide"]
# ### A macro average gives every class the same weight
#
# - Balanced accuracy is the macro average of the sensitivities.
# - Accuracy weights each class by its prevalence.
#
# Notes: Each class in turn is treated as the positive one. Find the class with the lowest sensitivity, and compare its prevalence with the others. Ask which of the last two rows would reveal a failure on a rare class.

# %% [markdown]
# ### More than two classes
#
# With several classes, we treat each in turn as positive and all the others as negative, which is called
# *one-versus-rest*. This gives one value of a metric per class. The unweighted mean of these values is the *macro
# average*, in which a rare class counts as much as a frequent one. In general, balanced accuracy is the macro average
# of the sensitivities. The table shows it for the recorded classifier of [the Maqsood chapter](maqsood).

# %% tags=["hide-input", "slide-output"]
classifier = recorded("maqsood", "figshare")
predictions = classifier.predictions
prevalences = predictions["label"].value_counts(normalize=True).sort_index()
row_metrics = {
    f"{label} (prevalence {prevalence:.0%})": partial(
        metrics.compute_sensitivity, label=label
    )
    for label, prevalence in prevalences.items()
} | {
    "Macro average (balanced accuracy)": metrics.compute_balanced_accuracy,
    "Average weighted by prevalence (accuracy)": metrics.accuracy,
}
table = {
    title: format_estimate(estimate(predictions, metric))
    for title, metric in row_metrics.items()
}
styled(pd.Series(table).to_frame("Sensitivity"), classifier.source)

# %% [markdown] tags=["slide"]
# ### An ROC curve shows every threshold at once
#
# - A lower threshold raises sensitivity and lowers specificity.
# - The AUC is 1 for a perfect ranking, and 0.5 for a random one.
#
# Notes: Follow the tumour curve from the bottom left, where no slice is positive, to the top right, where all are. A deployed model operates at one point of this curve. Ask where a screening test should operate.

# %% [markdown]
# Either average can hide a weak class, so read the rows for the individual classes as well.
#
# ### Thresholds and the ROC curve
#
# A detector outputs a continuous value, such as the probability of a tumour, and predicts "tumour" if that value exceeds
# a *threshold*. Lowering the threshold finds more tumours, but also causes more false positives. The *receiver operating
# characteristic* (ROC) curve shows this trade-off. It plots the sensitivity against the *false positive rate*, which is
# 1 − specificity, for every possible threshold.
#
# The *area under the curve* (AUC) summarises the curve. It equals the probability that a random positive slice receives a
# higher output than a random negative one. A perfect detector has an AUC of 1, and random outputs have an AUC of 0.5.

# %% tags=["hide-input", "slide-output"]
show(
    plot_roc_curves([detector]),
    "ROC curves, with each class in turn as the positive class.",
)

# %% [markdown] tags=["slide"]
# ### Dice measures the overlap of two masks
#
# - It is twice the intersection, divided by the sum of the two areas.
# - The same displacement costs a small tumour more.
#
# Notes: Pixel accuracy is useless here, because nearly all pixels are background. Every predicted mask in this figure is displaced by the same three pixels. Ask whether Dice scores from datasets with different tumour sizes are comparable.

# %% [markdown]
# Follow the curve for "tumour". The nearer it passes to the top left corner, the better the detector separates the classes.
# The AUC does not say which threshold to use. That is a hyperparameter, which we choose on the validation set.
#
# ## Metrics for segmentation
#
# Segmentation classifies every pixel, and its class imbalance is extreme. A tumour covers only a few pixels in a hundred, so
# an empty mask has a very high pixel accuracy. The *Dice coefficient* gives no credit for the background. For a predicted mask
# $P$ and a ground-truth mask $G$, it is
#
# $$
# \text{Dice}(P, G) = \frac{2\,|P \cap G|}{|P| + |G|} ,
# $$
#
# where $|P|$ is the number of pixels in $P$, and $P \cap G$ holds the pixels that are in both masks. Dice is 1 for identical
# masks, and 0 for masks that do not overlap. It equals the $F_1$ score of the pixels. Here is the library's implementation,
# which we then apply to discs of four sizes.

# %%
from brainmri_lib.evaluation import compute_dice

show_source(compute_dice)

# %% tags=["hide-input", "slide-output"]
y, x = np.mgrid[:64, :64] - 32
panels = []
for radius in (24, 12, 6, 3):
    ground_truth_mask = np.hypot(x, y) <= radius
    shifted_mask = np.hypot(x - 3, y) <= radius
    title = f"Dice {compute_dice(shifted_mask, ground_truth_mask):.2f}"
    panels.append(
        Panel(0.3 * ground_truth_mask, title, ground_truth_mask, shifted_mask)
    )
show(
    plot_image_grid(panels, "Synthetic discs"),
    "The same shift of three pixels lowers Dice far more for a small tumour than for a large one.",
)

# %% [markdown]
# Dice therefore depends on the tumour's size as well as on the model. The formula is also undefined if both masks are empty,
# where `compute_dice` returns 1 by convention. This book averages Dice over the slices that contain a tumour, and
# reports false positives on the other slices separately. [Segmentation with a U-Net](unet) introduces further metrics for masks.

# %% [markdown] tags=["optional"]
# ### Dice when both masks are empty
#
# If both masks are empty, the formula gives 0/0. Some programs return 1, some return 0, and some exclude the slice. The choice
# matters whenever many slices have no tumour. We apply each convention to a recorded segmentation model, and to a baseline that
# always predicts an empty mask. In the record, `tumour_share` is the fraction of a slice's pixels that are tumour.

# %% tags=["optional"]
segmenter = recorded("reddy-segmentation", "tcga_lgg")
mask_scores = segmenter.predictions
is_normal = mask_scores["tumour_share"] == 0
methods = {
    "The segmenter": mask_scores,
    "Always an empty mask": mask_scores.assign(dice=1.0 * is_normal),
}
conventions = {
    "Two empty masks score 1": lambda rows: rows,
    "Two empty masks score 0": lambda rows: rows.assign(dice=rows["dice"] * ~is_normal),
    "Only slices with a tumour count": lambda rows: rows[~is_normal],
}

# %% tags=["hide-input", "optional"]
table = {
    method: {
        name: format_estimate(
            estimate(apply_convention(rows), metrics.make_mean_metric("dice")), ".2f"
        )
        for name, apply_convention in conventions.items()
    }
    for method, rows in methods.items()
}
styled(pd.DataFrame(table), f"Mean Dice: {segmenter.source}")

# %% [markdown] tags=["optional"]
# The same predictions receive three very different scores, and under the first convention even the baseline appears to work. Before
# you compare two papers' Dice scores, check that they use the same convention.

# %% [markdown] tags=["slide"]
# ### The bootstrap estimates how much a score could vary
#
# - Sample as many patients as the test set has, with replacement.
# - Compute the metric on their slices.
# - Repeat this many times.
# - The middle 95% of the results is the 95% confidence interval.
#
# Notes: Another sample of patients would have given another score. We cannot collect one, so we imitate it by resampling the patients that we have. Ask what would happen if we sampled without replacement.

# %% [markdown]
# ## How precise is a score?
#
# ### Confidence intervals
#
# A test set is a sample from all the patients on whom a model might be used, and another sample would have given another score. This
# variation is called *sampling variance*, and it is larger for smaller samples. A *95% confidence interval* (CI) expresses it as a
# range around the score. The range is constructed so that, if we repeated the study many times, about 95% of the intervals would
# contain the model's true performance on that population.
#
# We cannot repeat the study, but the *bootstrap* imitates doing so:
#
# 1. Sample as many patients as the test set has, *with replacement*, so that some patients occur several times and others not at all.
#    This is a *bootstrap resample*.
# 2. Compute the metric on all the slices of those patients.
# 3. Repeat these steps 2,000 times. Discard the lowest 2.5% and the highest 2.5% of the results. The range of the rest is the CI.
#
# It is tempting to resample slices instead of patients, so we try both on the three-class classifier. The function counts the correct
# predictions and the slices of each unit, which is a patient or a single slice. It then resamples the rows of that table with
# `rng.choice`, which samples with replacement. The column `id` identifies a slice.

# %%
is_correct = predictions["label"] == predictions["predicted"]
rng = np.random.default_rng(seed)


def bootstrap_accuracy(unit_column):
    by_unit = is_correct.groupby(predictions[unit_column])
    counts = by_unit.agg(["sum", "size"]).to_numpy()
    accuracies = []
    for _ in range(2000):
        correct_count, slice_count = rng.choice(counts, len(counts)).sum(axis=0)
        accuracies.append(correct_count / slice_count)
    return accuracies


resampled_accuracies = {
    "slices": bootstrap_accuracy("id"),
    "patients": bootstrap_accuracy("patient"),
}

# %% [markdown] tags=["slide"]
# ### Resample patients, because slices are not independent
#
# - Resampling slices gives a confidence interval that is too narrow.
#
# Notes: Both histograms come from the same predictions. A patient's slices tend to be right or wrong together. The precision of a score depends mainly on the number of patients.

# %% tags=["hide-input", "slide-output"]
figure, (ax,) = create_figure(height=2.6, title=classifier.source)
bin_edges = np.linspace(0.88, 0.98, 51)
for unit, accuracies in resampled_accuracies.items():
    ax.hist(accuracies, bin_edges, alpha=0.7, label=f"resampling {unit}")
ax.set(xlabel="accuracy", ylabel="bootstrap resamples")
ax.legend()
show(figure, "The accuracy of 2,000 bootstrap resamples of slices, and of patients.")
slice_width, patient_width = (
    np.ptp(np.quantile(accuracies, [0.025, 0.975]))
    for accuracies in resampled_accuracies.values()
)
effective_sample_size = len(predictions) * (slice_width / patient_width) ** 2
say(
    f"Resampling patients gives a confidence interval {patient_width / slice_width:.1f} times as wide. A patient's slices "
    f"tend to be correct or incorrect together, so these {len(predictions):,} slices carry about as much "
    f"evidence as {round(effective_sample_size, -1):.0f} independent ones."
)

# %% [markdown] tags=["slide"]
# ### Compare two models on the same patients
#
# - A paired difference is inconclusive if its confidence interval contains 0.
# - Overlapping individual intervals do not settle the question.
#
# Notes: Each bootstrap resample scores both models, so the effect of drawing easy or difficult patients largely cancels. Compare the width of the difference's interval with the widths of the individual ones. Inconclusive does not mean equal.

# %% [markdown]
# The narrower histogram overstates our certainty, because it treats every slice as independent evidence. The library's `estimate` therefore
# resamples patients, and it computes the confidence intervals throughout this book.
#
# ### Comparing two models
#
# To compare two models, it is not enough to check whether their intervals overlap. Much of each interval's width comes from patients who are
# easy or difficult for both models. Instead, we score both models on the *same* bootstrap resamples and subtract, which cancels that shared
# variation. The result is a *paired difference*. If its CI excludes 0, we have evidence that one model is better. If the CI contains 0, the
# comparison is inconclusive, which does not show that the models are equally good.
#
# `compare_records` computes paired differences between records. Here it compares our classifier with that of
# [the Reddy chapter](reddy). The library also installs a terminal command, `brainmri`. For your own runs,
# [`brainmri compare`](../book/compare.md) prints the same tables.

# %% tags=["slide-output"]
from brainmri_lib import compare_records

pair = {"Maqsood": classifier, "Reddy": recorded("reddy", "figshare")}
first_classifier, second_classifier = align_profiles(pair).values()  # at one profile
compare_records([first_classifier, second_classifier])

# %% [markdown]
# The differences are in *percentage points*: 90% minus 88% is 2 points. Notice that the two models' own intervals overlap, and that the interval
# of their difference is narrower than either.

# %% [markdown] tags=["optional"]
# ### The library's bootstrap
#
# `estimate` represents each resample by a weight for every row, which is the number of times that the row's patient was drawn. A metric can then be
# computed for hundreds of resamples in one array operation. `bootstrap_paired_difference` passes the same weights to both models.

# %% tags=["optional"]
show_source(estimate, bootstrap_paired_difference)

# %% [markdown] tags=["slide"]
# ### A p-value measures how surprising a difference would be
#
# - The null hypothesis says that the two models are equally good.
# - The p-value is the probability, under that hypothesis, of a difference at least as large as ours.
# - It is not the probability that the hypothesis is true.
# - It says nothing about the size of the difference.
#
# Notes: In a permutation test, we exchange the two models' results at random for each patient. Ask how many of twenty comparisons between equally good models we should expect to be significant at the 5% level. The answer is one.

# %% [markdown]
# ### p-values
#
# Papers often report a comparison as a *p-value*. We start from the *null hypothesis* that the two models are equally good. The p-value is the
# probability, if that hypothesis were true, of observing a difference at least as large as ours. By convention, a difference with $p < 0.05$ is
# called *statistically significant*.
#
# A *permutation test* computes this probability by simulation. For each patient, we subtract the second model's number of correct
# slices from the first model's. If the models were interchangeable, this difference would be as likely to be negative as
# positive. We therefore give each patient's difference a random sign many times, and count how often the total is at least as far
# from 0 as the observed total.


# %%
def count_correct_per_patient(record):
    rows = record.predictions
    return (rows["label"] == rows["predicted"]).groupby(rows["patient"]).sum()


first_counts = count_correct_per_patient(first_classifier)
differences = (first_counts - count_correct_per_patient(second_classifier)).to_numpy()
signs = rng.choice([-1, 1], size=(10_000, len(differences)))
p_value = np.mean(np.abs(signs @ differences) >= abs(differences.sum()))
say(f"For the difference in accuracy between the two classifiers, p = {p_value:.3f}.")

# %% [markdown]
# A 95% CI that only just excludes 0 corresponds to a p-value near 0.05, and results on either side of that boundary are almost equally strong evidence. A
# p-value is not the probability that the null hypothesis is true, and it does not say whether a difference is large enough to matter. Moreover, about one
# in twenty comparisons between equally good models is significant by chance. This book reports confidence intervals, because they also show the size of a
# difference.
#
# Both tools account only for the sampling of test patients. They omit *training variance*, the variation between runs with different seeds. Nor can they
# detect an error in the design of the experiment, to which we now turn.

# %% [markdown] tags=["slide"]
# ### Cross-validation tests every example once
#
# - Each fold is predicted by a model that was trained on the other folds.
#
# Notes: Each row is a separate model. We pool the test predictions of all five, which gives a narrower confidence interval than one test set would. The decisive question is how the slices are assigned to folds.

# %% [markdown]
# ## Cross-validation
#
# A single test set uses only a fraction of the patients, so its confidence interval is wide. *Cross-validation* uses all of them. We split the data into
# several parts, called *folds*, of which this book uses five. For each fold, we train a new model on the other four and predict the held-out fold. Every
# slice thus receives one prediction from a model that was not trained on it, and we compute the metrics from all these predictions together.

# %% tags=["hide-input", "slide-output"]
from matplotlib.colors import to_rgba

figure, (ax,) = create_figure(height=2.2)
for model_index, fold_index in np.ndindex(5, 5):
    role, colour = ("test", "C1") if model_index == fold_index else ("training", "C0")
    ax.barh(model_index, 0.96, left=fold_index - 0.48, color=to_rgba(colour, 0.4))
    ax.text(fold_index, model_index, role, ha="center", va="center")
ax.set_xticks(range(5), [f"fold {number}" for number in range(1, 6)])
ax.set_yticks(range(5), [f"model {number}" for number in range(1, 6)])
ax.invert_yaxis()
show(
    figure,
    "Five-fold cross-validation. A model that needs a validation set takes it from its "
    "training folds.",
)

# %% [markdown] tags=["slide"]
# ### This classifier sees only a 16 × 16 thumbnail
#
# - It predicts the label of the most similar training thumbnail.
#
# Notes: Ask whether anyone can find the tumour in the lower row. Then ask the class to predict this classifier's accuracy on three classes, and write their estimates down.

# %% [markdown]
# ## Data leakage
#
# Cross-validation is valid only if the folds are formed correctly. To show what can go wrong, we build a classifier that has almost no information about
# tumours. It downsamples each slice to a *thumbnail* of 16 × 16 pixels, in which a typical tumour covers only a few pixels. To classify a slice, it finds
# the training thumbnail with the smallest sum of squared pixel differences, the *nearest neighbour*, and returns that thumbnail's label.

# %%
from brainmri_lib.imaging import compute_block_means

cohort = load_cohort("figshare" if data == "real" else data)
images = cohort.images(256)
thumbnails = np.array([compute_block_means(image, 16).ravel() for image in images])

# %% tags=["hide-input", "slide-output"]
example_indices = cohort.table.groupby("label").sample(2, random_state=1).index
panels = list(map(Panel, images[example_indices], cohort.labels[example_indices]))
panels += [
    Panel(pixels.reshape(16, 16) / pixels.max())
    for pixels in thumbnails[example_indices]
]
show(
    plot_image_grid(panels, cohort.title, column_count=6),
    "Slices (top), and the thumbnails that are this classifier's only input (bottom).",
)

# %% [markdown]
# We take the classifier from scikit-learn, the standard Python library for classical machine learning. Its models are trained with `fit(features, labels)`
# and applied with `predict(features)`, where `features` has one row of numbers per example. `KNeighborsClassifier(1)` is the
# classifier with one nearest neighbour. Later chapters also use a model's `score` method, which returns its accuracy, and
# `make_pipeline`, which combines several steps into one model.
#
# `cross_val_predict` performs the cross-validation, with the folds that a *splitter* defines. We first use `KFold`, which assigns the slices to folds at
# random. This is a *slice-level split*, and many papers use one.

# %%
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier


def cross_validate_accuracy(cohort, splitter, groups=None):
    predicted_labels = cross_val_predict(
        KNeighborsClassifier(1), thumbnails, cohort.labels, cv=splitter, groups=groups
    )
    return estimate(cohort.table.assign(predicted=predicted_labels), metrics.accuracy)


slice_splitter = KFold(5, shuffle=True, random_state=seed)
score = cross_validate_accuracy(cohort, slice_splitter)
say(f"On {cohort.title}, the accuracy is **{score:.1%}**.")

# %% [markdown]
# That is far better than such a crude method should be. When a score is surprisingly good, inspect the examples behind it. For each test slice of the first
# fold, we look up the training slice that was its nearest neighbour, and check whether the two have the same patient.

# %%
from sklearn.metrics import pairwise_distances_argmin

train_indices, test_indices = next(slice_splitter.split(thumbnails))
nearest_indices = train_indices[
    pairwise_distances_argmin(thumbnails[test_indices], thumbnails[train_indices])
]
is_same_patient = cohort.patients[test_indices] == cohort.patients[nearest_indices]

# %% [markdown] tags=["slide"]
# ### With shuffled slices, the classifier recognises the patient
#
# - Data leakage: training has access to information that it would not have about a new patient.
#
# Notes: The upper row has test slices, and the lower row has their nearest training slices. Read out the patient IDs. The test slice was not in the training set, but an adjacent slice of the same head was, together with its label.

# %% tags=["hide-input", "slide-output"]
sample_positions = np.random.default_rng(0).choice(len(test_indices), 4, replace=False)
panels = [
    Panel(images[index], f"{partition}, patient {cohort.patients[index]}")
    for partition, indices in {"test": test_indices, "train": nearest_indices}.items()
    for index in indices[sample_positions]
]
show(
    plot_image_grid(panels, cohort.title),
    "Random test slices (top) and their nearest training slices (bottom). Compare the patient IDs.",
)
say(
    f"For {is_same_patient.sum()} of the {len(test_indices)} test slices in this fold, the nearest "
    "training slice is from the same patient."
)

# %% [markdown]
# The classifier has not seen the test slice, but it has often seen an adjacent slice of the same head, together with its label. It can then succeed by
# recognising the *patient*, without recognising the tumour. In a hospital this would be impossible, because a new patient has no labelled slices in the
# training set.
#
# This is *data leakage*: information reaches the training that would not be available for a new patient, and so the test score is too optimistic. The
# remedy here is a *patient-level split*, which puts **all the slices of a patient in the same fold**. `GroupKFold` does this when we pass the patient IDs as
# its groups.

# %%
patient_splitter = GroupKFold(5, shuffle=True, random_state=seed)
score = cross_validate_accuracy(cohort, patient_splitter, cohort.patients)
say(f"On unseen patients of {cohort.title}, the accuracy is **{score:.1%}**.")

# %% [markdown] tags=["slide"]
# ### The remedy is to split by patient
#
# ```python
# slice_splitter = KFold(5, shuffle=True)         # data leakage
# patient_splitter = GroupKFold(5, shuffle=True)
#
# cross_val_predict(
#     model, features, labels, cv=patient_splitter, groups=patient_ids
# )
# ```
#
# - Stratification also keeps the class proportions equal, but does not prevent leakage.
#
# Notes: The correction is one line, provided that the dataset has patient IDs. Papers often describe their split as stratified, which says nothing about patients. StratifiedGroupKFold does both.

# %% [markdown]
# The classifier and the slices are unchanged. Only the split differs, and only this second figure estimates the accuracy on new patients.
#
# ### Stratification
#
# With few patients, a random split can put most of one class into one fold. *Stratification* prevents this by giving every fold about the same class
# proportions as the whole dataset. The library's `assign_folds` makes folds that are both patient-level and stratified, with scikit-learn's
# `StratifiedGroupKFold`. We count the slices of each class in each fold.

# %%
from brainmri_lib.data import assign_folds

folds = assign_folds(cohort, "patient", seed)
slice_counts = pd.crosstab(cohort.labels, folds, rownames=["class"], colnames=["fold"])
styled(slice_counts, f"Slices per fold: {cohort.title}")

# %% [markdown]
# The counts along each row are similar. They need not be equal, because a patient's slices must stay together. Note that stratification alone does not prevent
# data leakage: a paper's "stratified split" may still be a slice-level split.
#
# ### A test with random labels
#
# We can demonstrate the leakage more directly. We give each patient one of three labels at random, and use it for all of that patient's slices. The labels now
# have no relation to the tumours, so no method can predict them for a new patient. A valid evaluation must give an accuracy near one third, which is the *chance
# level*.

# %%
from brainmri_lib.methods import baselines

random_label_cohort = baselines.assign_random_labels(cohort, seed)
slice_level_score = cross_validate_accuracy(random_label_cohort, slice_splitter)
patient_level_score = cross_validate_accuracy(
    random_label_cohort, patient_splitter, cohort.patients
)
say(
    f"On {cohort.title} with random labels, the accuracy is **{slice_level_score:.1%}** "
    f"with a slice-level split, and **{patient_level_score:.1%}** with a patient-level split."
)

# %% [markdown] tags=["slide"]
# ### With data leakage, even random labels can be predicted
#
# - Each patient has a random label, so a valid accuracy is about one third.
# - A slice-level split reports far more.
#
# Notes: This is the most important table of the course. Start with the column of random labels, in which there is nothing to learn about tumours. Then ask what a high accuracy under a slice-level split proves about any model.

# %% [markdown]
# Whatever the slice-level split scores above chance is due to data leakage alone.
#
# The book calls a way of splitting the data a *protocol*, and has three:
#
# - `patient` is a patient-level split, and is the default.
# - `published` is the split that a paper used, as we read it. It is usually a slice-level split.
# - `official` uses the five folds that are distributed with Figshare. They keep each of its 233 patient IDs in one fold, but divide 16 of our 209 patient groups.
#
# The table shows recorded runs of the thumbnail classifier on the real Figshare slices, under all three protocols.

# %% tags=["hide-input", "slide-output"]
protocol_titles = {
    "published": "Slice-level split (data leakage)",
    "official": "Official folds (possible leakage)",
    "patient": "Patient-level split",
}
load_baseline_record = partial(recorded, "baselines", "figshare")
accuracies = {
    name: {
        title: estimate(
            load_baseline_record(key, task=task).predictions, metrics.accuracy
        )
        for key, title in protocol_titles.items()
    }
    for name, task in {"True labels": None, "Random labels": "random-labels"}.items()
}
table = {
    name: {title: format_estimate(accuracy) for title, accuracy in column.items()}
    for name, column in accuracies.items()
}
styled(pd.DataFrame(table), "Accuracy of the nearest thumbnail: figshare, 5 folds")

# %% tags=["remove-input"]
leaked_accuracy = accuracies["Random labels"][protocol_titles["published"]].value
say(
    f"**With a slice-level split, a method can score {leaked_accuracy:.0%} on Figshare "
    "even if the labels mean nothing.** A high accuracy under that protocol does not "
    "by itself show that a model recognises tumours. The few patient groups that the "
    "official folds divide make little difference to this classifier."
)

# %% [markdown] tags=["slide"]
# ### Data leakage has several routes
#
# - Slices of one patient are in both the training set and the test set.
# - Duplicates or augmented samples are made before the split.
# - Features are selected, or preprocessing is fitted, on all the data.
# - Hyperparameters are chosen by their test score.
#
# Notes: One rule prevents all four: split the patients first, and keep the test fold out of every step that learns or selects. Neural networks are affected as well as thumbnails. We will meet several of these routes in the five papers.

# %% [markdown]
# ### Data leakage in the literature
#
# Neural networks profit from data leakage too. {cite:t}`yagis2021` trained CNNs on other brain scans with two random labels. They report an accuracy of about
# 96% with a slice-level split, and the chance level of 50% with a patient-level split.
#
# Two public code repositories compare the splits on Figshare, with the true labels. **The figures below are theirs, and we have not rerun them.** The first two
# models are CNN classifiers, whose patient-level split is the official folds. The third is a segmentation network, with its own folds of the 233 patient IDs.
#
# | Model | Metric | Slice-level split | Patient-level split |
# |---|---|---|---|
# | MobileNetV2 {cite:p}`samsondare` | Accuracy | 97.7% | 93.6% |
# | DenseNet121 {cite:p}`samsondare` | Accuracy | 98.2% | 95.3% |
# | U-Net {cite:p}`supti` | Dice | 0.815 | 0.772 |
#
# A few points may seem little, but the classifiers make more than twice as many errors on unseen patients. The problem also extends beyond medical imaging:
# {cite:t}`kapoor2023` count 294 affected papers in 17 scientific fields, and distinguish eight types of leakage. Besides the slice-level split, three forms occur
# in this book:
#
# - Images are duplicated or augmented before the split, so that versions of one image are in both sets.
# - The most informative features, or input values, of a classifier are selected on all the data, including the test set.
# - Hyperparameters are chosen by their test score. The validation set exists to prevent this.
#
# One rule prevents them all: **split the patients first, and keep the test patients out of every step that learns or selects anything.**

# %% [markdown] tags=["slide"]
# ### A patient-level split does not remove shortcuts
#
# - A shortcut predicts the label in one dataset, without being evidence of the disease.
# - A confounder, such as the hospital, affects the image and is associated with the label.
# - Selection bias arises from how the cases were chosen.
# - To find a shortcut, hide the tumour and measure what remains.
#
# Notes: The test patients come from the same dataset, so they have the same shortcuts. Ask for a confounder that would arise if tumours came from a cancer centre and normal scans from volunteers.

# %% [markdown]
# ## Confounders and selection bias
#
# Even with a patient-level split, the thumbnails classify Figshare far better than chance. This suggests a *shortcut*: a feature that predicts the label in this
# dataset, but is not the evidence that we want the model to use. No random split removes a shortcut, because the test patients have it too. Shortcuts have two
# common causes:
#
# - A *confounder* is a third variable that affects the image and is associated with the label. If all the tumours were scanned at one hospital and all the normal
#   cases at another, a model could classify them by recognising the scanner.
# - *Selection bias* arises when the way in which the cases were chosen makes them unrepresentative of those on which the model will be used. An example is a dataset
#   that has only clear, typical tumours.
#
# To test for a shortcut, we hide the tumour from a baseline, and measure how well the baseline still predicts the label.
#
# ### The head's silhouette
#
# We fill the head with white, so that nothing of the brain remains, and downsample the result to 16 × 16 pixels. The baseline is a *linear classifier*, which scores
# each class by a weighted sum of these pixels.

# %% tags=["hide-input"]
from brainmri_lib.evaluation import (
    BASELINE_TITLES,
    create_baseline_classifier,
    extract_baseline_features,
)

example_indices = cohort.table.groupby("label").sample(6, random_state=2).index
panels = [
    Panel(extract_baseline_features(image)["outline"].reshape(16, 16), label)
    for image, label in zip(
        images[example_indices], cohort.labels[example_indices], strict=True
    )
]
show(
    plot_image_grid(panels, cohort.title, column_count=6),
    "Six random head silhouettes of each class.",
)

# %% [markdown] tags=["slide"]
# ### The head's silhouette alone predicts the tumour type
#
# - Each slice was selected because it shows a tumour, so its shape reveals the tumour's position.
#
# Notes: This baseline sees no brain tissue, and the split is by patient. Compare it with the majority class. A pituitary tumour lies low in the head and on the midline, so the slices through it have characteristic shapes.

# %% [markdown]
# No tumour is visible in these images. The table compares this baseline with the majority class, in a recorded patient-level run on Figshare.


# %% tags=["hide-input", "slide-output"]
def compare_with_majority_class(dataset, name):
    record = recorded("baselines", dataset)
    variants = {
        BASELINE_TITLES[key]: record.predictions.assign(
            predicted=record.predictions[f"predicted_{key}"]
        )
        for key in ("commonest", name)
    }
    table = build_ablation_table(variants)
    table["Balanced accuracy"] = [
        format_estimate(estimate(rows, metrics.compute_balanced_accuracy))
        for rows in variants.values()
    ]
    return styled(table, record.source)


compare_with_majority_class("figshare", "outline")

# %% [markdown]
# The silhouette is clearly better than the majority class. Our explanation is selection bias: each slice was *chosen* because it passes through a tumour. A slice
# through the pituitary gland lies low in the head or on its midline, and its silhouette shows that. {cite:t}`wallis2022` also report that this dataset's tumour types
# can be predicted without the tumour.
#
# A tumour's position is legitimate evidence of its type. Here, however, a person has already found the tumour, and the choice of slice passes that knowledge to the
# model. A model that depends on this choice could not analyse a whole scan without that person.
#
# Our other datasets have shortcuts too, which the optional sections measure. In `kaggle253` the image's dimensions predict the label, and in `tcga_lgg` the slice's
# position does. None of this proves that a particular network *uses* a shortcut. It does show that a model's score is evidence of recognising tumours only to the extent
# that it exceeds these baselines.

# %% [markdown] tags=["optional"]
# ### Shortcut: the image's dimensions
#
# `kaggle253` has images of many sizes. This baseline receives an image's height, its width and their ratio, and no pixel values. It is a small *decision tree*, which
# classifies by comparing its inputs with a sequence of learned thresholds.

# %% tags=["hide-input", "optional"]
compare_with_majority_class("kaggle253", "shape")

# %% tags=["hide-input", "optional"]
from brainmri_lib.data import read_image

if data == "real":
    kaggle = load_cohort("kaggle253")
    shapes = np.array([read_image(path).shape for path in kaggle.get_paths()])
    figure, (ax,) = create_figure(height=2.4, title=kaggle.title)
    aspect_ratios = [
        np.divide(*shapes[kaggle.labels == label].T) for label in kaggle.classes
    ]
    ax.hist(aspect_ratios, np.arange(0.525, 1.6, 0.05), label=kaggle.classes)
    ax.set(xlabel="aspect ratio (height / width)", ylabel="images")
    ax.legend()
    show(figure, "The aspect ratios of the normal images, and of those with a tumour.")

# %% [markdown] tags=["optional"]
# With so few images, the gain in accuracy is uncertain, but the balanced accuracy is clearly above the chance level of 50%. The two classes were probably collected
# from different sources, which makes the source a confounder. Resizing all images to a square does not remove the shortcut, because it distorts the head by an amount
# that depends on the original aspect ratio.

# %% [markdown] tags=["optional"]
# ### Shortcut: the slice's position
#
# In `tcga_lgg`, each patient contributes axial slices from the bottom of the head to the top. This baseline receives only a slice's position in that order.

# %% tags=["hide-input", "optional"]
compare_with_majority_class("tcga_lgg", "position")

# %% [markdown] tags=["optional"]
# Gliomas grow inside the brain, so the first and the last slices of a scan are nearly always normal. A network can infer the position from the anatomy, and classify
# those slices correctly without detecting anything. This table includes all the slices. The detector at the start of the chapter excludes the nearly empty ones, so the
# majority class has a lower accuracy there.

# %% [markdown] tags=["optional"]
# ### How the baselines are implemented
#
# The first function extracts the input of each baseline from an image, and the second creates its classifier. `commonest` is the majority class, `outline` is the
# silhouette, and `shape` is the image's dimensions.

# %% tags=["optional"]
show_source(extract_baseline_features, create_baseline_classifier)

# %% [markdown]
# ### External validation
#
# Cross-validation is a form of *internal validation*: the test patients come from the same source as the training patients. It cannot tell us how a model will perform
# at another hospital, with other scanners and other patients. That requires *external validation*, in which the finished model is tested on an independently collected
# dataset. A shortcut that the new dataset does not share no longer helps there. [External validation and uncertainty](uncertainty) performs such a test.
#
# ## Auditing a dataset
#
# `brainmri audit` runs this chapter's baselines on any dataset, and also searches for duplicate images. To try it, we store some slices as many public datasets do, in
# `train` and `test` directories without patient IDs. We then add two defects: a test image that is a flipped JPEG copy of a training image, and an image that is stored
# under two labels.

# %% tags=["hide-input"]
from PIL import Image, ImageOps

from brainmri_lib.data import sample_patients, split_cohort

temporary_directory = tempfile.TemporaryDirectory()
dataset_directory = Path(temporary_directory.name) / f"from {cohort.title}"
split = split_cohort(sample_patients(cohort, 30, seed), "published", 1, seed)
for name, partition in {"train": split.train, "test": split.test}.items():
    for index, (path, label) in enumerate(
        zip(partition.get_paths(), partition.labels, strict=True)
    ):
        (dataset_directory / name / label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, dataset_directory / name / label / f"{index}.png")

first_path, *_, last_path = sorted(dataset_directory.glob("train/glioma/*"))
ImageOps.mirror(Image.open(first_path)).save(
    dataset_directory / "test/glioma/flipped.jpg"
)
_ = shutil.copyfile(last_path, dataset_directory / "train/meningioma/mislabelled.png")

# %% [markdown]
# In a terminal, `brainmri audit DIRECTORY` prints the findings and writes a report with images. From Python, we call `audit`, and then display the duplicates that it found.

# %%
from brainmri_lib.audit import audit
from brainmri_lib.data import read_image

result = audit(dataset_directory)
print(result)

# %% [markdown] tags=["slide"]
# ### An audit finds duplicates, but cannot replace patient IDs
#
# - Run `brainmri audit DIRECTORY` before you train on a new dataset.
#
# Notes: The first pair is a flipped copy that crosses the split, and the second pair has conflicting labels. Different slices of one head are not duplicates. Without patient IDs, they can still leak.

# %% tags=["hide-input", "slide-output"]
groups = {finding.key: finding.groups for finding in result.findings}
pairs = [
    next(group for group in groups[key] if group["image"].str.contains(name).any())[:2]
    for key, name in {
        "duplicates_across_split": "flipped",
        "duplicates_across_labels": "mislabelled",
    }.items()
]
panels = [
    Panel(read_image(dataset_directory / row.image), f"{row.split}, {row.label}")
    for row in pd.concat(pairs).itertuples()
]
show(
    plot_image_grid(panels, cohort.title),
    "The two injected duplicates, as the audit found them.",
)

# %% [markdown]
# We added two groups of duplicates. Any others came with the data, since adjacent slices of one head can be similar enough to count as duplicates. The audit also scores
# the baselines under several splits.

# %% tags=["hide-input"]
styled(result.score_table(), f"Accuracy of the baselines: {result.cohort.title}")

# %% [markdown]
# The first column assigns the images to folds at random, and the last uses our `train` and `test` directories. The middle column
# is the best that the audit can do without patient IDs: an *image-level split*, which keeps duplicates in one fold. Different
# slices of one patient are still in different folds, so none of the columns estimates the accuracy on unseen patients. **Nothing
# replaces a patient ID.** [The audit's reference page](../book/audit.md) explains how it detects duplicates, and what it misses.

# %% [markdown] tags=["slide"]
# ### Summary: five questions to ask of any score
#
# - Which metric is it, and what does the majority class achieve?
# - How many patients were tested, and how wide is the confidence interval?
# - Could a patient or a duplicate be in both sets?
# - Did the test set influence any choice?
# - What do simple baselines achieve on the same split?
#
# Notes: Return to the questions that the class raised at the start. We will put these five to each of the papers. A model that passes them all still needs external validation.

# %% [markdown]
# ## Summary
#
# - Sensitivity, specificity and precision describe different errors. Accuracy and precision depend on the prevalence, so report balanced accuracy under class imbalance.
#   The AUC summarises all thresholds, and Dice measures the overlap of masks.
# - Compute confidence intervals by resampling patients, and compare models by their paired difference. A p-value does not measure the size of a difference.
# - A slice-level split causes data leakage, and can give a high accuracy even on random labels. Use stratified, patient-level cross-validation.
# - Confounders and selection bias create shortcuts that survive a patient-level split. Baselines and external validation can reveal them.
#
# Ask these five questions of any reported score:
#
# 1. Which metric is it, and what would the majority class or an empty mask achieve?
# 2. How many *patients* were tested, and how wide is the confidence interval?
# 3. Could a patient, or a duplicate of an image, be in both the training set and the test set?
# 4. Did the test set influence any choice?
# 5. What do simple baselines achieve on the same split?
#
# Metrics Reloaded {cite:p}`maierhein2024` gives fuller guidance on choosing metrics, and the CLAIM checklist {cite:p}`tejani2024` lists what a paper should report. The
# [next chapter](unet) trains and evaluates a segmentation network. We then put the five questions to five papers, beginning with [the Maqsood chapter](maqsood).
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# In a test set, 95% of the slices are normal. A detector has an accuracy of 95%. What can you conclude about its sensitivity?
#
# - [ ] It is within a few points of 95%.
# - [ ] It lies between 50% and 95%.
# - [x] It may be as low as 0%.
#
# A detector that always predicts "normal" has this accuracy and finds no tumour. Under class imbalance, report sensitivity and specificity, or their mean, the balanced accuracy.

# %% [markdown] tags=["quiz"]
# Why do we resample patients, and not slices, to compute a confidence interval?
#
# - [x] A patient's slices tend to be correct or incorrect together.
# - [ ] Resampling patients gives a narrower interval.
# - [ ] Resampling patients removes the effect of data leakage.
#
# Slices of one patient are not independent evidence, so resampling them gives an interval that is too narrow. No method of resampling can repair predictions that came from a split with data leakage.

# %% [markdown] tags=["quiz"]
# A comparison of two models gives p = 0.30. What does this mean?
#
# - [ ] The probability that the models are equally good is 30%.
# - [x] Equally good models would often differ by this much.
# - [ ] The models have been shown to be equally good.
# - [ ] One model is better on 30% of the patients.
#
# The p-value is the probability of a difference at least this large if the models are equally good. A large p-value is inconclusive, because a test on few patients can easily miss a real difference.

# %% [markdown] tags=["quiz"]
# A paper shuffles its slices into five stratified folds, and tests each slice once. Why may its accuracy be too high?
#
# - [ ] Stratification gives the folds different class proportions.
# - [ ] Five folds leave too few slices for training.
# - [ ] Each test slice was also used to train its own model.
# - [x] A model can recognise test patients from their other slices.
#
# No model was trained on its own test slices, but it was trained on nearly identical slices of the same patients. Stratification balances the classes, and does nothing to keep a patient in one fold.

# %% [markdown] tags=["quiz"]
# All of a dataset's tumours come from hospital A, and all its normal scans from hospital B. Which test could show that a model relies on the scanner?
#
# - [ ] Patient-level cross-validation on this dataset.
# - [x] Testing on both classes from a third hospital.
# - [ ] A bootstrap with many more resamples.
#
# The hospital is a confounder, and it predicts the label equally well in every fold of this dataset. In external validation with both classes from one hospital, the scanner no longer reveals the label.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: a rare disease
#
# A detector has a sensitivity of 99% and a specificity of 99%, on a test set in which the prevalence of tumours is 50%. It is then used in a population with a prevalence
# of one in a thousand. What is its precision in each case?

# %% [markdown] tags=["solution"]
# On the test set, the precision is 99%. Among 100,000 people of the population, 100 have a tumour, and 99 of these are true positives. Of the other 99,900 people, 1% are
# false positives, which is 999. The precision is therefore 99 / 1,098, or 9%. Precision depends on the prevalence, as accuracy does in general, so neither can be
# transferred from a test set that was balanced by design.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: implement balanced accuracy
#
# Write `compute_balanced_accuracy(labels, predicted_labels)`, the macro average of the sensitivities, for two NumPy arrays with any number of classes.


# %% tags=["solution"]
def compute_balanced_accuracy(labels, predicted_labels):
    # BEGIN SOLUTION
    sensitivities = [
        np.mean(predicted_labels[labels == label] == label)
        for label in np.unique(labels)
    ]
    return np.mean(sensitivities)
    # END SOLUTION


# %% tags=["check"]
from sklearn.metrics import balanced_accuracy_score

rng = np.random.default_rng(seed)
labels, predicted_labels = rng.choice([*"abc"], (2, 200), p=[0.6, 0.3, 0.1])
expected = balanced_accuracy_score(labels, predicted_labels)
assert np.isclose(compute_balanced_accuracy(labels, predicted_labels), expected)

# %% [markdown] tags=["exercise"]
# ### Exercise 3: pooled Dice
#
# Some papers pool the pixels of all slices, and compute a single Dice coefficient. Write `compute_pooled_dice(rows)` for a table with one row per slice. Its columns are
# `dice`, `tumour_share` and `outlined_share`, of which the last two are the areas of the ground-truth mask and the predicted
# mask, as fractions of the slice. First solve the formula of Dice for the area of the intersection.
#
# Apply your function to `recorded("reddy-segmentation", "tcga_lgg").predictions`, the table of a recorded segmentation model. Why
# does the result differ from the mean Dice of the slices with a tumour?


# %% tags=["solution"]
def compute_pooled_dice(rows):
    # BEGIN SOLUTION
    areas = rows["tumour_share"] + rows["outlined_share"]
    return (rows["dice"] * areas).sum() / areas.sum()
    # END SOLUTION


# BEGIN SOLUTION
slice_scores = recorded("reddy-segmentation", "tcga_lgg").predictions
tumour_scores = slice_scores[slice_scores["tumour_share"] > 0]
say(
    f"It is {compute_pooled_dice(slice_scores):.3f}, against {tumour_scores['dice'].mean():.3f}. Pooling "
    "weights each slice by its area, so it favours large tumours, which are the easy ones. It "
    "also counts the false positives on normal slices, and needs no rule for empty masks."
)
# END SOLUTION

# %% tags=["check"]
fractions = np.reshape([0, 0.1, 0.3, 0.8], (4, 1, 1))
rng = np.random.default_rng(seed)
predicted_masks, ground_truth_masks = rng.random((2, 4, 16, 16)) < fractions
columns = {
    "outlined_share": predicted_masks.mean(axis=(1, 2)),
    "tumour_share": ground_truth_masks.mean(axis=(1, 2)),
    "dice": list(map(compute_dice, predicted_masks, ground_truth_masks)),
}
expected = compute_dice(np.hstack(predicted_masks), np.hstack(ground_truth_masks))
assert np.isclose(compute_pooled_dice(pd.DataFrame(columns)), expected)

# %% [markdown] tags=["exercise"]
# ### Exercise 4: check a split for data leakage
#
# Write `find_leaked_patients(patients, folds)`. Its arguments are arrays with each slice's patient and fold. It returns the set of patients who have slices in more than one fold.


# %% tags=["solution"]
def find_leaked_patients(patients, folds):
    # BEGIN SOLUTION
    fold_counts = pd.Series(folds).groupby(patients).nunique()
    return set(fold_counts.index[fold_counts > 1])
    # END SOLUTION


# %% tags=["check"]
folds = assign_folds(cohort, "patient", seed)
assert find_leaked_patients(cohort.patients, folds) == set()
moved_index = np.random.default_rng(seed).choice(
    cohort.table.duplicated("patient").to_numpy().nonzero()[0]
)
folds[moved_index] = 9
assert find_leaked_patients(cohort.patients, folds) == {cohort.patients[moved_index]}

# %% [markdown] tags=["exercise"]
# ### Exercise 5: data leakage and the number of slices per patient
#
# Write `compute_leaky_accuracy(slice_count)`. It keeps the first `slice_count` slices of each patient in `random_label_cohort`, and returns the nearest-thumbnail accuracy on
# those slices, with the folds of `slice_splitter`. The rows of the cohort's `table` correspond to those of `thumbnails`, and
# pandas' `groupby("patient").head` selects each patient's first rows. Try 1, 2, 3 and 9. How does the accuracy grow, and why is
# there no leakage with one slice per patient?


# %% tags=["solution"]
def compute_leaky_accuracy(slice_count):
    # BEGIN SOLUTION
    indices = random_label_cohort.table.groupby("patient").head(slice_count).index
    features, labels = thumbnails[indices], random_label_cohort.labels[indices]
    predicted_labels = cross_val_predict(
        KNeighborsClassifier(1), features, labels, cv=slice_splitter
    )
    return np.mean(predicted_labels == labels)
    # END SOLUTION


# BEGIN SOLUTION
say(
    "On {}, the accuracies are {:.0%}, {:.0%}, {:.0%} and {:.0%}. With one slice each, a slice-level split is "
    "a patient-level split. A second slice is in the training set four times in five, so the first few "
    "slices cause most of the data leakage.".format(
        cohort.title, *map(compute_leaky_accuracy, (1, 2, 3, 9))
    )
)
# END SOLUTION

# %% tags=["check"]
assert compute_leaky_accuracy(1) < 0.6
assert np.isclose(compute_leaky_accuracy(10_000), slice_level_score.value)

# %% [markdown]
# ## References
#
# ```{bibliography}
# :filter: docname in docnames
# ```
