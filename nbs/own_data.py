# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own data
#
# The datasets in this book were prepared for you. Scans from a hospital or a public archive
# are not: they come with repeated files, inconsistent patient IDs, and differences between
# the classes that have nothing to do with the disease. Training does not fail on such
# faults. It usually reports a higher score. This chapter therefore follows a new dataset
# from a directory of files to a trained model, and checks the data before it trains anything.
#
# By the end of this chapter you can:
#
# - describe a dataset in a manifest, and interpret the library's error messages about it;
# - audit a dataset for duplicates, data leakage and shortcuts, and act on each finding;
# - train a paper's method or your own network on the corrected manifest;
# - apply the shipped model, or one that you have trained, to new files.
#
# **You need** [Your first network](first_network), [Evaluation and data leakage](measuring)
# and any one of the papers' chapters. **Allow** two hours with the exercises.

# %% tags=["parameters"]
data = "practice"  # "practice" for synthetic patients, "real" for Figshare
protocol = "patient"  # "patient" or "published"
profile = "quick"  # "quick", "course" or, on a GPU, "paper"
seed = 0  # seeds the sample of patients, the training runs and the exercises' inputs

# %% tags=["hide-input"]
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader

from brainmri_lib import InputError, load_cohort
from brainmri_lib.evaluation import metrics
from brainmri_lib.plots import (
    Panel,
    build_metric_table,
    plot_flowchart,
    plot_image_grid,
    plot_network_diagram,
    say,
    say_which_data,
    show,
    styled,
)

say_which_data(data, "Jun Cheng's dataset (CC BY 4.0)")

# %% [markdown]
# ## From files to predictions
#
# The diagram shows the steps of this chapter. The first four cost little, and each can
# reveal a fault that would invalidate hours of training.

# %% [markdown] tags=["slide"]
# ### Check the data before you train on it
#
# - A faulty dataset rarely causes an error. It usually raises the score.
#
# Notes: Walk through the six steps. Ask which of them students have skipped in earlier
# projects. The first four need no GPU.

# %% tags=["hide-input", "slide-output"]
steps = {
    "Describe": "A manifest row for each image",
    "Validate": "Paths, labels and patient IDs",
    "Audit": "Duplicates, data leakage and shortcuts",
    "Correct": "Each group of duplicates in one partition",
    "Train": "Cross-validation beside the baselines",
    "Predict": "A saved model on new files",
}
show(plot_flowchart(steps), "The steps from a directory of scans to predictions.")

# %% [markdown] tags=["slide"]
# ### Scans are personal data
#
# - Use only scans that you have the right to use.
# - De-identification covers headers, file names and text in the pixels.
# - The patient ID may be a pseudonym, but each person needs exactly one.
# - Manifests, audit reports and records repeat your IDs and file names.
#
# Notes: Ask where a name could hide in a DICOM export. Point out that deleting the patient
# ID altogether makes a patient-level split impossible.

# %% [markdown]
# Use only scans that you have the right to use. *De-identification* removes the information
# that links a scan to a person, and it must cover the file's name and any text in the pixels
# as well as the header. Do not remove the patient ID altogether, because a patient-level
# split needs it. Replace it with a *pseudonym*: a code that is the same for all the scans of
# one person, and reveals nothing about them.
#
# To stand in for your files, we copy some slices to a temporary directory, `my_scans`. It
# has a subdirectory for each class, and each file's name starts with its patient ID. Later
# we apply the *shipped model* to them: the trained network of [A multi-task model](joint),
# whose weights come with the library. It was not trained on these patients. We also inject
# a common fault: one slice is saved a second time, flipped, under the ID `stranger`.

# %% tags=["hide-input"]
from brainmri_lib.data import sample_patients
from brainmri_lib.imaging import crop_heads
from brainmri_lib.methods import joint
from brainmri_lib.prediction import SHIPPED_MODEL_PATH

source = load_cohort("figshare" if data == "real" else data)
model_card = joint.JointModel.load(SHIPPED_MODEL_PATH).card
source = sample_patients(source[model_card.is_unseen(source.patients)], 30, seed)
temporary_directory = tempfile.TemporaryDirectory()
project_directory = Path(temporary_directory.name).resolve()
dataset_directory = project_directory / "my_scans"
sample = source.table.groupby("patient").sample(6, replace=True, random_state=seed)
for row in sample.itertuples():
    destination = dataset_directory / row.label / f"{row.patient}_{row.Index}.png"
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source.root / row.image, destination)
first_path = min(dataset_directory.glob("*/*.png"))
ImageOps.mirror(Image.open(first_path)).save(first_path.with_name("stranger_0.png"))

# %% [markdown]
# ## Write a manifest
#
# A *manifest* is a CSV file with one row for each image. Two columns are required: `image`,
# the file's path relative to the manifest, and `label`, its class. Add the column `patient`
# whenever you can, because it keeps all the images of a person in one *partition*: the
# training, validation or test set. The [data page](../book/data.md#your-own-images) lists
# the file formats and the optional columns, such as `mask`, and `synthetic`, which marks
# generated scans in every table. It also describes the layouts that need no manifest, such
# as BIDS and nnU-Net, and how a dataset's own training and test sets are kept.
#
# The next cell derives the columns from the paths of our files. The function `load_cohort`
# then reads and validates the manifest.

# %% [markdown] tags=["slide"]
# ### A manifest has one row for each image
#
# - `image` and `label` are required.
# - `patient` makes a patient-level split possible.
#
# Notes: Point at the line that extracts the patient ID from the file name. That line differs
# for every dataset, and it is the one to check by hand.

# %% tags=["slide-code"]
files = sorted(
    path.relative_to(dataset_directory) for path in dataset_directory.glob("*/*.png")
)
manifest = pd.DataFrame(
    {
        "image": [file.as_posix() for file in files],
        "label": [file.parent.name for file in files],
        "patient": [file.stem.rpartition("_")[0] for file in files],
        "synthetic": "yes" if source.synthetic else "no",
    }
)
manifest.to_csv(dataset_directory / "manifest.csv", index=False)
cohort = load_cohort(dataset_directory)
styled(manifest.head(4), f"The first 4 of the manifest's {len(cohort)} rows").hide()

# %% [markdown] tags=["optional"]
# ### A manifest saved by a spreadsheet
#
# You can also write the manifest in a spreadsheet program. Such a program may save it with
# semicolons, a byte-order mark, capital letters in the header, backslashes and stray spaces.
# The next cell imitates all of these, and verifies that the cohort's *fingerprint*, a hash
# of its image IDs, labels and patients, does not change.

# %% tags=["optional"]
exported = manifest.assign(image=manifest["image"].str.replace("/", "\\"))
exported = (exported + " ").rename(columns=str.title)
exported.to_csv(
    dataset_directory / "excel.csv", sep=";", encoding="utf-8-sig", index=False
)
exported_cohort = load_cohort(dataset_directory / "excel.csv")
assert exported_cohort.compute_fingerprint() == cohort.compute_fingerprint()

# %% [markdown]
# ## Validate it
#
# If a manifest is ambiguous or cannot be split, the library raises an `InputError` before
# any training starts. To see these messages, we write a function that saves a table, tries
# to split it for the Qureshi experiment, and returns the error. We then call the function on
# four damaged copies of our manifest.

# %%
from brainmri_lib import Run, get_experiment


def get_error_message(table):
    trial_path = dataset_directory / "trial.csv"
    table.to_csv(trial_path, index=False)
    try:
        Run(get_experiment("qureshi"), load_cohort(trial_path)).split(1)
    except InputError as error:
        return str(error).replace(f"{dataset_directory}{os.sep}", "")


# %% [markdown] tags=["slide"]
# ### An ambiguous manifest is refused before training
#
# Notes: Ask whether patients 007 and 7 are one person. The library cannot know, and a wrong
# guess would put one person on both sides of the split, so it stops.

# %% tags=["hide-input", "slide-output"]
invalid_manifests = {
    "A missing image": manifest.replace(manifest["image"][2], "glioma/lost.png"),
    "Patients 007 and 7": manifest.assign(
        patient=["007", "7", *manifest["patient"][2:]]
    ),
    "One class": manifest.assign(label="glioma"),
    "Too few patients": manifest.groupby("label").head(8),
}
table = pd.Series(
    {name: get_error_message(table) for name, table in invalid_manifests.items()}
)
styled(table.to_frame("Error message"), "Four invalid manifests")

# %% [markdown]
# Rows are numbered as a spreadsheet shows them, so the header is row 1. The second message
# is typical of a spreadsheet's damage: it drops leading zeros, and one person then appears
# to be two.
#
# ## Audit it
#
# A valid manifest can still describe a misleading dataset. An *audit* reads the images
# themselves. It searches for duplicates, checks that no patient or duplicate crosses a
# given split, and measures how well trivial baselines predict the label. In a terminal,
# [`brainmri audit my_scans`](../book/audit.md) also writes a report that shows the images
# and says what to do about each finding. In Python, the result prints as a summary.

# %% [markdown] tags=["slide"]
# ### An audit examines the images as well as the table
#
# - It finds exact and near duplicates.
# - It checks that no patient or duplicate crosses a given split.
# - It tests whether trivial baselines predict the label.
#
# ```bash
# brainmri audit my_scans
# ```
#
# Notes: Validation asks whether the table can be read, and the audit asks whether the data
# can be trusted. If there is time, run the command and open its report.

# %%
from brainmri_lib.audit import audit

result = audit(dataset_directory)
print(result)

# %% [markdown]
# We read this summary with three questions in mind.
#
# ### How many patients are there?
#
# The slices of one patient are strongly correlated, so the number of patients determines
# the width of a confidence interval far more than the number of slices does. Five folds need
# at least five patients of each class, and a precise estimate needs many more.

# %% [markdown] tags=["slide"]
# ### The sample size is the number of patients
#
# - More slices of the same patients hardly narrow a confidence interval.
#
# Notes: Compare the two columns. Ask how many patients of each class one test fold of five
# will have.

# %% tags=["slide-output"]
counts = cohort.table.groupby("label")["patient"].agg(slices="size", patients="nunique")
styled(counts.rename_axis(None), f"Class sizes: {cohort.title}")

# %% [markdown]
# ### Is any image filed under two patients?
#
# *Exact duplicates* have identical pixels, so a hash finds them. *Near duplicates* are copies
# that were resized, compressed, flipped or rotated, and the audit finds them by correlating
# their fine detail. If two copies have different patient IDs, a split by ID alone can put one
# in the training set and the other in the test set, which is data leakage.

# %% [markdown] tags=["slide"]
# ### A duplicate can hide under another patient ID
#
# - A hash misses a flipped or resized copy.
#
# Notes: Ask how the two images differ. A split by ID alone could train on one and test on
# the other.

# %% tags=["hide-input", "slide-output"]
groups = {finding.key: finding.groups for finding in result.findings}
duplicates = cohort.select_ids(groups["duplicates_across_patients"][0]["id"][:2])
titles = [f"patient {patient}" for patient in duplicates.patients]
show(
    plot_image_grid(list(map(Panel, duplicates.images(256), titles)), source.title, 2),
    "Near duplicates under different patient IDs.",
)

# %% [markdown]
# The audit has found the flipped copy that we injected. Always inspect the images before you
# delete one, because adjacent thin slices of one scan can also match.
#
# ### What do trivial baselines score?
#
# The baselines of [Evaluation and data leakage](measuring) see little or nothing of a tumour.
# One always predicts the majority class, one copies the label of the nearest 16 × 16
# thumbnail, and the others see only the head's silhouette or the image's dimensions.

# %% [markdown] tags=["slide"]
# ### Trivial baselines set the score that a model must beat
#
# - A higher score on shuffled images is a sign of data leakage.
#
# Notes: Read along the nearest thumbnail's row. Then ask what accuracy a network would need
# here before it had shown anything.

# %% tags=["slide-output"]
styled(result.score_table(), f"Accuracy of the baselines: {cohort.title}")

# %% [markdown]
# Brackets hold 95% confidence intervals. The last column keeps each patient in one fold,
# and is the score that a model must beat. The first column assigns the slices to folds at
# random, so any advantage that it has over the last is a sign of data leakage.
#
# A *shortcut* is a feature that predicts the label without showing the disease. Accuracy
# favours the largest class, so the audit judges shortcuts by balanced accuracy. A baseline's
# *gain* is its balanced accuracy minus that of the majority class, and the audit reports a
# possible shortcut if the whole confidence interval of the gain is above zero.

# %% [markdown] tags=["slide"]
# ### A gain above zero points to a possible shortcut
#
# - The gain is measured in balanced accuracy, over the majority class.
#
# Notes: Find the intervals that exclude zero. Ask what could relate each of those features
# to the label.

# %% tags=["hide-input", "slide-output"]
styled(result.build_shortcut_table(), f"Baselines on unseen patients: {cohort.title}")

# %% tags=["hide-input"]
names = "; ".join(score.title.lower() for score in result.shortcuts) or "none"
say(f"The possible shortcuts in this sample are: {names}.")

# %% [markdown]
# A shortcut in the data does not prove that a network uses it, and a thumbnail can reflect
# the real location of a tumour. Look for a confounder, such as a scanner or an imaging plane
# that is more frequent in one class. No split removes such a confounder. You can collect
# every class from every source or test on data from another source, and you should always
# report the baseline beside your model.
#
# ## Use the corrected manifest
#
# Unlike a shortcut, leakage through duplicates can be corrected mechanically. The audit
# writes a new manifest and leaves yours unchanged. It makes three corrections:
#
# - Patients who share a duplicate get one ID. The merging is *transitive*: if A shares an
#   image with B, and B shares another with C, all three become one group.
# - If the dataset has its own split, a group that crosses it moves to the earliest of the
#   training, validation and test sets, so that no training image becomes a test image.
# - Rows that a run would refuse, such as those of unreadable files, are omitted.
#
# The command `brainmri audit` does this by itself. In Python we call
# `write_corrected_manifest`, which also returns a command that trains on the result.

# %% [markdown] tags=["slide"]
# ### The corrected manifest keeps each group in one partition
#
# - Patients who share a duplicate are merged, transitively.
# - A group that crosses a given split moves out of the test set.
# - Without patient IDs, the split is still image-level.
# - Wrong labels and shortcuts are left for you to resolve.
#
# Notes: Draw patients A, B and C, where A and C each share an image with B. Ask why A and C
# must be in the same fold.

# %%
from brainmri_lib.audit import write_corrected_manifest

with chdir(project_directory):
    corrected = write_corrected_manifest(result)
print(*corrected.changes, corrected.command, sep="\n")

# %% [markdown]
# The new manifest has all our columns, and two more. The column `duplicate_group` names each
# group of duplicates, and `audit_changes` records the old and new value of every changed cell.

# %% [markdown] tags=["slide"]
# ### The corrected manifest records what it changed
#
# Notes: Both copies now have one patient ID. The last column keeps the old ID, so the change
# can be reviewed and reversed.

# %% tags=["slide-output"]
cohort = load_cohort(corrected.path)
duplicate_rows = cohort.table[cohort.table["duplicate_group"] != ""]
columns = ["id", "patient", "duplicate_group", "audit_changes"]
styled(duplicate_rows[columns].head(8), "Duplicates in the corrected manifest").hide()

# %% [markdown]
# The merged patient has the ID that sorts first. Any other group in the table consists of
# matching slices that came with the data.
#
# We can verify the correction directly. The next cell splits by the `patient` column alone,
# with scikit-learn's `GroupKFold`, and asserts that each group of duplicates lies in one fold.
# The library's own runs merge such patients in any case, but the corrected manifest also
# protects code that knows nothing about duplicates.

# %% [markdown] tags=["slide"]
# ### Verify that no duplicate crosses a fold
#
# - Any tool that splits by `patient` now keeps the copies together.
#
# Notes: This is plain scikit-learn. Ask what could happen to the assertion with the original
# patient IDs.

# %% tags=["slide-code"]
from sklearn.model_selection import GroupKFold

folds = pd.Series(0, cohort.table.index)
splits = GroupKFold(5).split(cohort.table, groups=cohort.patients)
for fold, (_, test_indices) in enumerate(splits, start=1):
    folds.iloc[test_indices] = fold
fold_counts = folds.groupby(duplicate_rows["duplicate_group"]).nunique()
assert (fold_counts == 1).all()

# %% [markdown]
# Merging is the cautious choice, but only the data's source can tell you which ID was right.
# The same holds for duplicates with different labels. If a dataset has no patient IDs at all,
# the corrected manifest groups duplicates and similar images, and every record says that its
# split is image-level. Two different slices of one person can then still be on both sides.
#
# ## Run a paper's method
#
# Any experiment that suits the data runs with one command. The [runs page](../book/runs.md)
# lists the experiments and what each requires.
#
# ```bash
# brainmri run qureshi --data my_scans_corrected/manifest.csv --profile course --out runs/mine
# ```
#
# The next cell does the same from Python, with this page's profile. The method is that of
# [the Qureshi chapter](qureshi).

# %% [markdown] tags=["slide"]
# ### With few patients, the confidence interval is wide
#
# - Report the interval, and compare it with the baselines.
#
# Notes: One command runs any of the papers on the corrected manifest. Ask whether this
# interval separates the method from the nearest thumbnail.

# %% tags=["slide-output"]
run_protocol = protocol.replace("official", "patient")  # only Figshare has those folds
run = Run(get_experiment("qureshi"), cohort, run_protocol, profile, seed=seed)
record = run.cross_validate(project_directory / "runs" / "mine")
styled(
    build_metric_table({"Qureshi": record}, {"Accuracy": metrics.accuracy}), "Your run"
)

# %% [markdown]
# With so few patients, the confidence interval tells you more than the accuracy itself, so
# always report both. If your manifest has masks, `brainmri run unet` trains a segmenter, and
# `brainmri run joint` trains the [multi-task model](joint) on your classes.
#
# ## Train your own network
#
# You do not have to use the book's experiments. The function `split_cohort` makes a
# patient-level split of any cohort, and the method `to_torch_dataset` converts each part to a
# PyTorch `Dataset`. Exercise 5 trains the following small convolutional network in this way.

# %% [markdown] tags=["slide"]
# ### A cohort converts to a PyTorch dataset
#
# - Split by patient first, and then convert each part.
#
# Notes: From here on, everything is plain PyTorch. The last layer takes its size from the
# dataset's classes.

# %% tags=["slide-code"]
from brainmri_lib.data import split_cohort

split = split_cohort(cohort, "patient", fold=1, seed=seed)
training_set = split.train.to_torch_dataset(size=32)


def build_network(class_count):
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, class_count),
    )


# %% [markdown] tags=["slide"]
# ### Only the last layer depends on your classes
#
# Notes: Follow the shapes from the input to the logits. Ask which layer must change for
# another number of classes, and which for another image size.

# %% tags=["hide-input", "slide-output"]
block = "3 × 3 convolution, ReLU, 2 × 2 max pooling"
layers = {"0": block, "1": block, "2": "Flatten", "3": "Fully connected"}
show(
    plot_network_diagram(build_network(len(cohort.classes)), (1, 32, 32), layers),
    "A small classifier, with the output shape of each layer.",
)

# %% [markdown]
# Each block halves the height and the width, and the last layer outputs one logit for each
# class of your manifest.
#
# ## Predict with the shipped model
#
# Applying a trained model to new inputs is called *inference*. The shipped model both
# segments and classifies a tumour, and needs no manifest and no training. The command reads
# [common image and volume formats](../book/data.md#formats), including NIfTI and DICOM, and
# writes a table of predictions, with a mask for each scan and an *overlay*, which draws
# that mask on the image.
#
# ```bash
# brainmri predict scan.png volume.nii.gz dicom_directory --out predictions
# ```
#
# We give the model one slice of each class, a blank image, and a file that is not an image.
# Its network was trained only on contrast-enhanced T1 scans. An input that is
# unlike those, such as another MRI sequence, is called *out-of-distribution*. The model
# should *abstain* on such an input: it predicts `undetermined` instead of a class. It
# accepts some of our synthetic heads, which imitate that sequence, and refuses others.

# %%
from brainmri_lib import predict

blank_path, text_path = dataset_directory / "blank.png", dataset_directory / "notes.png"
Image.new("L", (256, 256)).save(blank_path)
text_path.write_text("not an image")
examples = cohort[cohort.table.groupby("label").sample(1, random_state=0).index]
scan_paths = [path.resolve() for path in examples.get_paths()] + [blank_path, text_path]
output_directory = project_directory / "predictions"
predictions = predict(scan_paths, output_directory)

# %% [markdown] tags=["slide"]
# ### The shipped model abstains on unfamiliar inputs
#
# Notes: Every file gets a row, so one damaged file does not stop the rest. Point at the
# reasons. The model is for teaching and research, not for diagnosis.

# %% tags=["hide-input", "slide-output"]
table = predictions.filter(regex="file|predicted|reason|probability").rename(
    columns=lambda name: name.removeprefix("probability_")
)
for column in ("file", "reason"):
    table[column] = table[column].str.replace(f"{dataset_directory}{os.sep}", "")
styled(table, f"Part of predictions.csv. {predictions['notice'][0]}").hide()

# %% [markdown]
# Every file has a row. The last columns hold the class probabilities, and `reason` explains
# each missing prediction. The overlays below are the quickest way to notice a wrong one.

# %% tags=["hide-input"]
overlays = [
    Panel(np.asarray(Image.open(output_directory / name).convert("RGB")))
    for name in predictions["overlay"][:3]
]
show(plot_image_grid(overlays, source.title, 3), "The overlays of the three slices.")

# %% [markdown]
# The command `brainmri app` does the same in a browser, and also shows the scan after each
# paper's preprocessing. The [prediction page](../book/predict.md) covers both commands, and
# the [model card](../book/model_card.md) states the model's limits. The model is for teaching
# and research, not for diagnosis.
#
# ## Predict with a model that you have trained
#
# A run saves the fitted model of each fold in its directory, so any model that you
# train can be applied to new files. We demonstrate this with the `baselines` experiment,
# because it is the cheapest. Its main model is a *nearest-neighbour classifier*,
# which reduces an image to a 16 × 16 thumbnail and predicts the class of the most similar
# training thumbnail. The steps are the same for the papers' models.
#
# The function `load_model` takes the directory of a run and returns the model of one
# fold, with its preprocessing and its hyperparameters. The model of fold 1 was fitted
# without the images of fold 1.

# %% [markdown] tags=["slide"]
# ### A run saves the model of each fold
#
# - The saved model includes its preprocessing.
# - Most classifiers cannot abstain, so check that new scans resemble the training set.
#
# Notes: Pass the loaded model to the same predict function. Ask what this classifier would
# predict for a photograph.

# %% tags=["slide-code"]
from brainmri_lib import load_model

run_directory = project_directory / "runs" / "baselines"
run = Run(get_experiment("baselines"), cohort, run_protocol, profile, seed=seed)
record = run.cross_validate(run_directory)
model = load_model(run_directory, fold=1)
model

# %% [markdown]
# Passing this model to `predict` applies it in place of the shipped one. The test images
# of fold 1 stand in for new files here, which also lets us verify that the loaded model
# reproduces the predictions in the run's record.

# %%
recorded_predictions = record.select_fold(1).predictions
test_set = cohort.select_ids(recorded_predictions["id"])
output_directory = project_directory / "baseline_predictions"
predictions = predict(test_set.get_paths(), output_directory, model=model)
assert list(predictions["predicted"]) == list(recorded_predictions["predicted"])

# %% tags=["hide-input"]
table = pd.DataFrame(
    {
        "file": test_set.table["id"],
        "ground truth": test_set.labels,
        "predicted": predictions["predicted"],
    }
)
styled(
    table.groupby("ground truth").head(2),
    f"Predictions of the nearest-neighbour classifier: {cohort.title}",
).hide()

# %% [markdown]
# The table shows two test images of each class. The same steps take two commands in a terminal.
#
# ```bash
# brainmri run baselines --data my_scans_corrected/manifest.csv --out runs/baselines
# brainmri predict new_scans --model runs/baselines --out predictions
# ```
#
# The outputs depend on the model. This classifier predicts only a class, whereas a neural
# network adds a probability for each class, and a segmentation model writes a mask and an
# overlay for each image. Only the multi-task model can abstain.
# Every other classifier assigns one of its training classes to any image, even to a
# photograph, so you must check that new scans resemble the training set.

# %% [markdown] tags=["slide"]
# ### Summary
#
# - Describe the data in a manifest, with one ID for each person.
# - Audit it for duplicates, data leakage and shortcuts.
# - Train on the corrected manifest.
# - Report the confidence interval and the baselines.
# - Check that new scans resemble the training set.
#
# Notes: Ask which faults the audit cannot correct. They are wrong labels, shortcuts and
# missing patient IDs.

# %% [markdown]
# ## Summary
#
# - A manifest lists each image with its label and its patient. The patient ID may be a
#   pseudonym, but it must identify a person and not a visit.
# - Validation rejects a manifest that is ambiguous or cannot be split. An audit also reads the
#   images, and finds duplicates, data leakage and possible shortcuts.
# - The corrected manifest keeps duplicates and their patients in one partition. It cannot
#   correct a label, remove a shortcut or recover missing patient IDs.
# - The number of patients limits the precision of a score. Report the confidence interval,
#   and the baselines on the same split.
# - A run saves each fold's model for inference. Most classifiers cannot abstain, so check
#   that new scans resemble the training set.
#
# ## Quiz

# %% [markdown] tags=["quiz"]
# A dataset has no patient IDs, and its audit finds no duplicates. What follows about a split of it?
#
# - [ ] It has no data leakage, because every image is distinct.
# - [ ] It is patient-level, because similar images are grouped.
# - [x] It may still put slices of one person on both sides.
#
# Two slices of one head need not be duplicates, but a model can still recognise the head.
# Only patient IDs can rule out this kind of leakage.

# %% [markdown] tags=["quiz"]
# Patient A shares an image with B, and B shares another with C. Which patients must be in one fold?
#
# - [x] All three, although A and C share no image.
# - [ ] B and whichever of A and C has more images.
# - [ ] None, provided that their patient IDs differ.
#
# Separating B from either of the others would put a duplicate on both sides of a split. The
# groups must therefore be merged transitively.

# %% [markdown] tags=["quiz"]
# Image dimensions alone predict the label on a patient-level split. What is the best response?
#
# - [ ] Resize all the images, which removes the confounder.
# - [ ] Use the corrected manifest, which removes the shortcut.
# - [ ] Repeat the split with other seeds until the gain disappears.
# - [x] Check whether the classes come from different sources.
#
# The dimensions are probably one trace of a confounder, such as the scanner. Resizing hides
# that trace and leaves the others, and no split removes any of them.

# %% [markdown] tags=["quiz"]
# Which change narrows the confidence interval of a test accuracy the most?
#
# - [ ] Doubling the number of slices from each test patient.
# - [x] Doubling the number of patients in the test set.
# - [ ] Doubling the number of bootstrap resamples.
#
# The slices of one patient are correlated, so more of them add little information. More
# resamples estimate the same interval more precisely, and do not narrow it.

# %% [markdown] tags=["quiz"]
# You apply a saved three-class tumour classifier to a scan of a knee. What should you expect?
#
# - [ ] An error, because the scan is out-of-distribution.
# - [ ] A probability of one third for each of the classes.
# - [x] A tumour class, possibly with a high probability.
#
# An ordinary classifier must choose among its training classes. It abstains only if it has
# a separate out-of-distribution check, as the multi-task model does.

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### Exercise 1: visits and patients
#
# A hospital gives each visit a new number, and you put that number in the `patient`
# column. What data leakage does this allow, and would the audit find it?

# %% [markdown] tags=["solution"]
# Two visits of one person can be on different sides of a split, and a model can then
# recognise the head. The audit finds this only if two slices are near duplicates, which
# scans from different days seldom are. Ask the hospital for an ID of the person. Figshare
# appears to have this problem, since some of its IDs differ only in a last letter.

# %% [markdown] tags=["exercise"]
# ### Exercise 2: patients with several labels
#
# Write `find_mixed_label_patients(table)`, which returns a sorted list of the patients who
# have more than one label. When is that an error, and when is it expected?


# %% tags=["solution"]
def find_mixed_label_patients(table):
    # BEGIN SOLUTION
    # It is expected if each slice is labelled as normal or tumour, and is probably an
    # error if the label is the tumour's type.
    label_counts = table.groupby("patient")["label"].nunique()
    return sorted(label_counts.index[label_counts > 1])
    # END SOLUTION


# %% tags=["check"]
table = pd.DataFrame({"patient": list("aabb"), "label": list("xyxx")})
assert find_mixed_label_patients(table) == ["a"]

# %% [markdown] tags=["exercise"]
# ### Exercise 3: a manifest without patient IDs
#
# Write `remove_patient_ids(manifest)`. It saves the table under a new name in
# `dataset_directory`, with `unknown` in every row of the `patient` column, and returns the
# loaded cohort. How many groups does the library now keep together, and how do the cohort's
# `notes` describe the split?


# %% tags=["solution"]
def remove_patient_ids(manifest):
    # BEGIN SOLUTION
    anonymous_path = dataset_directory / "anonymous.csv"
    manifest.assign(patient="unknown").to_csv(anonymous_path, index=False)
    return load_cohort(anonymous_path)
    # END SOLUTION


anonymous = remove_patient_ids(manifest)
# BEGIN SOLUTION
say(
    f"The library makes {len(set(anonymous.patients))} groups, where the corrected "
    f"manifest has {len(set(cohort.patients))}. The note says: {anonymous.notes[0]}"
)
# END SOLUTION

# %% tags=["check"]
assert len(anonymous) == len(cohort)
assert not anonymous.has_patient_ids

# %% [markdown] tags=["exercise"]
# ### Exercise 4: inject a shortcut
#
# Write `write_shortcut_dataset(cohort, output_directory)`, which saves the slices in one
# subdirectory of `output_directory` for each class. Make every glioma 10% wider, as if it
# came from another scanner. Does the audit detect the shortcut?


# %% tags=["solution"]
def write_shortcut_dataset(cohort, output_directory):
    # BEGIN SOLUTION
    # It does: the aspect ratio alone now identifies every glioma, under any split.
    for path, label in zip(cohort.get_paths(), cohort.labels, strict=True):
        image = Image.open(path)
        if label == "glioma":
            image = image.resize((image.width * 11 // 10, image.height))
        (output_directory / label).mkdir(parents=True, exist_ok=True)
        image.save(output_directory / label / path.name)
    # END SOLUTION


# %% tags=["check"]
write_shortcut_dataset(cohort, project_directory / "shortcut")
shortcut_result = audit(project_directory / "shortcut")
assert len(shortcut_result.cohort) == len(cohort)
assert "shape" in [score.baseline for score in shortcut_result.shortcuts]

# %% [markdown] tags=["exercise"]
# ### Exercise 5: train your own network
#
# Write `train_network(network, dataset)`, which trains the network in place for 30 epochs.
# Use shuffled mini-batches of 16 images, the cross-entropy loss, and Adam with a learning
# rate of 0.003. The check prints the accuracy on the training and test sets. Which of the two
# should you compare with the audit's baselines?


# %% tags=["solution"]
def train_network(network, dataset):
    # BEGIN SOLUTION
    # Only the test accuracy is comparable, since the network can memorise its training
    # set. It comes from the few patients of one fold, so it is very imprecise.
    optimiser = torch.optim.Adam(network.parameters(), lr=0.003)
    for _ in range(30):
        for images, labels in DataLoader(dataset, batch_size=16, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
    # END SOLUTION


# %% tags=["check"]
torch.manual_seed(seed)
network = build_network(len(cohort.classes))
train_network(network, list(training_set))  # a list, so that each file is read once
accuracies = {}
for name, subset in {"Training": split.train, "Test": split.test}.items():
    dataset = subset.to_torch_dataset(size=32, classes=training_set.classes)
    images, labels = next(iter(DataLoader(dataset, batch_size=len(dataset))))
    accuracies[name] = (network(images).argmax(dim=1) == labels).float().mean().item()
    print(f"{name} accuracy: {accuracies[name]:.1%}")
majority_fraction = split.train.table["label"].value_counts(normalize=True).max()
assert accuracies["Training"] > majority_fraction + 0.15

# %% [markdown] tags=["exercise"]
# ### Exercise 6: another file format
#
# Write `save_16_bit_tiff(path)`, which saves a slice in the same directory as a 16-bit TIFF
# file, with its intensities multiplied by 16, and returns the new path. Should the shipped
# model's prediction change?


# %% tags=["solution"]
def save_16_bit_tiff(path):
    # BEGIN SOLUTION
    # No. Each slice is normalised by its own intensities, so their scale has no effect.
    tiff_path = path.with_suffix(".tif")
    Image.fromarray(16 * np.asarray(Image.open(path), dtype=np.uint16)).save(tiff_path)
    return tiff_path
    # END SOLUTION


# %% tags=["check"]
paths = [scan_paths[0], save_16_bit_tiff(scan_paths[0])]
predictions = predict(paths, project_directory / "formats", overwrite=True)
assert Image.open(paths[1]).mode == "I;16"
assert predictions["predicted"].nunique() == 1
# The model may abstain on a synthetic head, so compare the network's inputs.
_, cropped_images = crop_heads(np.asarray(Image.open(path)) for path in paths)
assert np.abs(np.diff(cropped_images.astype(int), axis=0)).max() <= 1
