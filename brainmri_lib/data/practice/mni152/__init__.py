"""The MNI152 brain atlas. The file NOTICE gives its source and licence."""

from pathlib import Path
from typing import Literal

from nibabel import Nifti1Image


def load_template(name: Literal["t1", "grey_matter", "white_matter"]) -> Nifti1Image:
    """Load one volume of the MNI152 atlas.

    Parameters
    ----------
    name : {"t1", "grey_matter", "white_matter"}
        The T1-weighted template (2 mm voxels), or a tissue probability map (1 mm).

    Returns
    -------
    Nifti1Image
        uint8 voxels in RAS axis order. In a probability map, 255 is probability 1.
    """
    return Nifti1Image.from_filename(Path(__file__).with_name(f"{name}.nii.gz"))
