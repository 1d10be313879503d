"""Figures of slices, with segmentation masks and saliency maps as overlays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from brainmri_lib.data.cohort import Cohort
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.records import Record
from brainmri_lib.evaluation.scoring import select_best_to_worst
from brainmri_lib.imaging.intensity import normalise_min_max
from brainmri_lib.imaging.resize import resize_image, resize_mask
from brainmri_lib.plots.style import ORANGE, PAGE_WIDTH, SKY, create_figure

# For each mask field of `Panel`: the legend label and the colour.
CONTOUR_STYLES = {
    "ground_truth_mask": ("ground-truth mask", SKY),
    "predicted_mask": ("predicted mask", ORANGE),
}


@dataclass(frozen=True)
class Panel:
    """One image of `plot_image_grid`. Its overlays are resized to the image's shape.

    Attributes
    ----------
    image : ndarray, shape (height, width)
        Intensities in [0, 255] if uint8, and otherwise in [0, 1].
    title : str
    ground_truth_mask, predicted_mask : 2D ndarray of bool, optional
        Drawn as a blue and an orange contour.
    saliency_map : 2D ndarray, optional
        Normalised to [0, 1], and drawn as a translucent overlay.
    """

    image: np.ndarray
    title: str = ""
    ground_truth_mask: np.ndarray | None = None
    predicted_mask: np.ndarray | None = None
    saliency_map: np.ndarray | None = None


def plot_image_grid(
    panels: Sequence[Panel], source: str, column_count: int = 4
) -> Figure:
    """Plot images and their overlays in a grid.

    Parameters
    ----------
    panels : sequence of Panel
        In row-major order.
    source : str
        The figure's title, which names the source of the scans.
    column_count : int, default 4

    Returns
    -------
    Figure

    Raises
    ------
    InputError
        If `panels` is empty.

    Examples
    --------
    >>> image = np.eye(8)
    >>> panels = [Panel(image, "image"), Panel(image, "with its mask", image > 0)]
    >>> len(plot_image_grid(panels, "A diagonal", column_count=2).axes)
    2
    """
    if not panels:
        raise InputError("An image grid needs at least one panel, and panels is empty.")
    row_count = math.ceil(len(panels) / column_count)
    title_line_count = 1 + max(panel.title.count("\n") for panel in panels)
    height = row_count * (PAGE_WIDTH / column_count + 0.17 * title_line_count) + 0.6
    figure, axes = create_figure(row_count, column_count, height, source)
    for ax in axes:
        ax.set_axis_off()
    for ax, panel in zip(axes, panels, strict=False):
        _draw_panel(ax, panel)
    handles = [
        Line2D([], [], color=colour, label=label)
        for field, (label, colour) in CONTOUR_STYLES.items()
        if any(getattr(panel, field) is not None for panel in panels)
    ]
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure


def plot_recorded_masks(record: Record, cohort: Cohort) -> tuple[Figure, str]:
    """Plot eight of a record's predicted masks, from the highest Dice to the lowest.

    Parameters
    ----------
    record : Record
    cohort : Cohort
        If it is the record's dataset, the scans and ground-truth masks are drawn too.
        A record stores neither.

    Returns
    -------
    figure : Figure
    caption : str

    Raises
    ------
    InputError
        If the record stores no predicted masks.
    """
    if not record.masks:
        raise InputError(
            f"This record of {record.info.experiment} stores no predicted masks. Only "
            "a segmenter that was tested on slices with tumour has them."
        )
    predictions = record.predictions.set_index("id")
    image_ids = select_best_to_worst(predictions.loc[list(record.masks), "dice"], 8)
    rows = predictions.loc[image_ids]
    titles = [f"{row.label}: {row.dice:.2f}" for row in rows.itertuples()]
    masks = [record.masks[image_id] for image_id in image_ids]
    caption = "The recorded run's masks and their Dice, from best to worst."
    if cohort.compute_fingerprint() == record.info.fingerprint:
        subset = cohort.select_ids(image_ids)
        images, ground_truth_masks = subset.images(256), subset.load_masks(256)
        panels = list(map(Panel, images, titles, ground_truth_masks, masks))
    else:
        panels = [
            Panel(0.4 * mask, title, predicted_mask=mask)
            for mask, title in zip(masks, titles, strict=True)
        ]
        caption += " Build the book on real data to see the scans beneath."
    return plot_image_grid(panels, record.source), caption


def _draw_panel(ax: Axes, panel: Panel) -> None:
    shape = panel.image.shape
    max_intensity = 255 if panel.image.dtype == np.uint8 else 1
    ax.imshow(panel.image, cmap="gray", vmin=0, vmax=max_intensity)
    ax.set_title(panel.title, fontsize="small")
    if panel.saliency_map is not None:
        saliency_map = resize_image(normalise_min_max(panel.saliency_map), shape)
        ax.imshow(saliency_map, cmap="inferno", alpha=0.5, vmin=0, vmax=1)
    for field, (_, colour) in CONTOUR_STYLES.items():
        mask = getattr(panel, field)
        if mask is not None and mask.any():
            ax.contour(resize_mask(mask, shape), [0.5], colors=colour, linewidths=1)
