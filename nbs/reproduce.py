# ---
# jupyter:
#   accelerator: GPU
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Full-size runs on a Colab GPU
#
# This notebook runs `brainmri reproduce`, which trains the papers' models at their published
# sizes. It keeps its records and checkpoints on your Google Drive. **When Colab ends the
# runtime, connect again and choose "Run all".** Finished folds are kept, and an interrupted fold
# resumes from its last epoch. [Runs at the papers' own sizes](../book/paper_scale.md) describes
# the command.
#
# The notebook has been tested with a local directory in place of the Drive, but not on Colab itself.
#
# If the next cell does not install the library, upload its wheel with the Files panel, and run
# `%pip install` on that file first. Use the same version in every session, because a fold that
# was trained with other code starts again.

# %% [markdown]
# ## Settings
#
# Rehearse with `profile = "quick"`, which fits one small fold of each run. Leave a few gigabytes
# free on the Drive for checkpoints and saved models.

# %%
drive_subdirectory = "brainmri/paper"  # the output directory, under My Drive
datasets = ["figshare", "kaggle253", "tcga_lgg"]  # runs on other datasets are skipped
only = ""  # only the runs with this text in their names, such as "qureshi/"
profile = "paper"
minutes = 180  # the time limit of this session
jobs = 1  # the number of folds to fit at once

# %% [markdown]
# ## Check the GPU
#
# If this cell lists no GPU, select one under "Runtime", "Change runtime type".

# %%
# !nvidia-smi --list-gpus

# %% [markdown]
# ## Mount the Drive
#
# Colab asks for your permission. The runtime's own disk is erased when the runtime ends.

# %%
from pathlib import Path

from google.colab import drive

mount_point = Path("drive").absolute()
drive.mount(str(mount_point))
output_directory = mount_point / "MyDrive" / drive_subdirectory

# %% [markdown]
# ## Download the datasets
#
# They are downloaded to the runtime's disk in each session, because training reads thousands of
# small files.

# %%
from brainmri_lib.data import fetch_dataset

for name in datasets:
    print(f"{name} is ready in {fetch_dataset(name)}")

# %% [markdown]
# ## Train
#
# The command skips the runs that the book or the output directory already has, and ends with the
# status of every run. Run the cell again to continue after the time limit.

# %%
# !brainmri reproduce --out "{output_directory}" --only "{only}" --profile {profile} --minutes {minutes} --jobs {jobs}

# %% [markdown]
# ## Results
#
# The table has the runs whose folds are all finished.

# %%
# !brainmri results "{output_directory}"

# %% [markdown]
# Colab uploads files to the Drive in the background. The last cell waits for that, and unmounts
# the Drive, so start from "Mount the Drive" if you train again.

# %%
drive.flush_and_unmount()
