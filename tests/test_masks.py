"""Masks as annotation tools save them give the same pixels, aligned with the image."""

import matplotlib
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image, ImageOps
from scan_files import SAGITTAL, write_dicom, write_nifti, write_with_itk
from scipy import ndimage
from skimage.draw import disk

from brainmri_lib.data.readers import read_image, read_mask
from brainmri_lib.errors import InputError


def make_labels(scale=1):
    """Return off-centre nested labels 1 to 3 and a separate label 4, on 80 × 80."""
    labels = np.zeros((80 * scale, 80 * scale), np.uint8)
    discs = [((28, 50), 17), ((28, 50), 11), ((28, 50), 5), ((62, 20), 7)]
    for label, (centre, radius) in enumerate(discs, start=1):
        labels[disk(np.multiply(centre, scale), radius * scale)] = label
    return labels


LABELS = make_labels()
MASK = LABELS > 0
WHITE_ON_BLACK = 255 * MASK.astype(np.uint8)
LPS_AFFINE = from_matvec(np.diag([-2.0, -2, 5]), [70, 90, 20])


def paint_labels(colours, labels=MASK):
    return Image.fromarray(np.array(colours, np.uint8)[labels.astype(int)])


def apply_colour_map(name, labels):
    colours = matplotlib.colormaps[name](labels / labels.max(), bytes=True)
    return Image.fromarray(colours)


def make_palette_image(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


def make_padded_image():
    """Return white on opaque black, inside a transparent margin."""
    alpha = np.pad(np.full((74, 74), 255, np.uint8), 3)
    return Image.fromarray(np.dstack([WHITE_ON_BLACK, alpha]))


def make_masked_texture():
    texture = np.random.default_rng(0).integers(20, 256, MASK.shape, np.uint8)
    return Image.fromarray(texture * MASK)


LOSSLESS_MASKS = {
    "label_codes": Image.fromarray(LABELS),
    "label_codes_16_bit": Image.fromarray(LABELS.astype(np.uint16) * 1000),
    "grey_labels": Image.fromarray(LABELS * 63),
    "label_codes_in_rgb": Image.fromarray(LABELS).convert("RGB"),
    "label_and_ignore_code": paint_labels([0, 1, 255, 1, 1], LABELS),
    "background_code_2": paint_labels([2, 1]),
    "inverted": Image.fromarray(255 - WHITE_ON_BLACK),
    "inverted_1_bit": Image.fromarray(~MASK),
    "inverted_grey_labels": Image.fromarray(255 - LABELS * 63),
    "red_on_white": paint_labels([(255, 255, 255), (255, 0, 0)]),
    "palette_grey_background": make_palette_image(MASK, [90, 90, 90, 0, 0, 0]),
    "palette_background_last": make_palette_image(~MASK, [255, 0, 0, 0, 0, 0]),
    "palette_all_black": make_palette_image(LABELS, [0] * 15),
    "palette_quantised": apply_colour_map("viridis", LABELS).convert("RGB").quantize(),
    "alpha_on_white": paint_labels([(255, 255, 255, 0), (255, 255, 255, 255)]),
    "alpha_on_black": paint_labels([(0, 0, 0, 0), (0, 0, 0, 255)]),
    "alpha_translucent": paint_labels([(9, 9, 9, 0), (255, 0, 0, 80)]),
    "alpha_cut_out": paint_labels([(0, 0, 0, 255), (0, 0, 0, 0)]),
    "alpha_all_zero": paint_labels([(0, 0, 0, 0), (255, 0, 0, 0)]),
    "alpha_grey": paint_labels([(255, 0), (0, 255)]),
    "alpha_margin": make_padded_image(),
    "masked_texture": make_masked_texture(),
} | {
    f"{name}_{kind}": apply_colour_map(name, labels)
    for name in ("viridis", "jet", "Reds", "tab10", "coolwarm", "gray_r")
    for kind, labels in {"binary": MASK, "labels": LABELS}.items()
}


@pytest.mark.parametrize("name", LOSSLESS_MASKS)
def test_lossless_encodings_give_the_exact_mask(tmp_path, name):
    LOSSLESS_MASKS[name].save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), MASK)


@pytest.mark.parametrize("suffix", [".gif", ".bmp", ".tif", ".webp"])
def test_colour_mapped_mask_is_read_from_each_image_format(tmp_path, suffix):
    image = apply_colour_map("plasma", LABELS).convert("RGB")
    image.save(tmp_path / f"mask{suffix}", lossless=True)
    assert np.array_equal(read_mask(tmp_path / f"mask{suffix}"), MASK)


@pytest.mark.parametrize("options", [{}, {"xmp": b"<x></x>"}, {"icc_profile": b"odd"}])
def test_webp_mask_is_thresholded_only_if_lossy(tmp_path, options):
    Image.fromarray(LABELS).save(tmp_path / "codes.webp", lossless=True, **options)
    assert np.array_equal(read_mask(tmp_path / "codes.webp"), MASK)
    apply_colour_map("magma", MASK).save(tmp_path / "lossy.webp", **options)
    assert (read_mask(tmp_path / "lossy.webp") != MASK).sum() <= 0.03 * MASK.sum()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize("codes", [np.eye(3), np.eye(3, k=-1)], ids=["with", "without"])
def test_one_hot_array_is_read_with_or_without_background(tmp_path, codes, dtype):
    np.save(tmp_path / "mask.npy", codes.astype(dtype)[LABELS.clip(max=2)])
    assert np.array_equal(read_mask(tmp_path / "mask.npy"), MASK)


def test_label_codes_in_16_bit_colour_are_kept(tmp_path):
    channels = np.dstack([LABELS, 0 * LABELS, 0 * LABELS]).astype(np.uint16)
    sitk.WriteImage(sitk.GetImageFromArray(channels, isVector=True), tmp_path / "m.png")
    assert np.array_equal(read_mask(tmp_path / "m.png"), MASK)


@pytest.mark.parametrize("quality", [50, 75, 100])
@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
@pytest.mark.parametrize(
    ("name", "max_error_fraction"),
    [("inverted", 0), ("grey_labels", 0.03), ("viridis_binary", 0.03)],
)
def test_lossy_mask_is_thresholded(tmp_path, name, max_error_fraction, suffix, quality):
    path = tmp_path / f"mask{suffix}"
    LOSSLESS_MASKS[name].convert("RGB").save(path, quality=quality)
    with Image.open(path) as image:
        image.save(tmp_path / "converted.png")
    for mask in map(read_mask, (path, tmp_path / "converted.png")):
        assert (mask != MASK).sum() <= max_error_fraction * MASK.sum()


SUPERSAMPLED = Image.fromarray(255 * (make_labels(scale=4) > 0).astype(np.uint8))
SOFT_MASKS = {
    "box": SUPERSAMPLED.reduce(4),
    "box_5_levels": SUPERSAMPLED.resize((160, 160), Image.Resampling.NEAREST).reduce(2),
    "lanczos": SUPERSAMPLED.resize((80, 80), Image.Resampling.LANCZOS),
    "gaussian": Image.fromarray(ndimage.gaussian_filter(WHITE_ON_BLACK, 1.5)),
}


@pytest.mark.parametrize("name", SOFT_MASKS)
def test_soft_edge_is_placed_at_half_intensity(tmp_path, name):
    image = SOFT_MASKS[name]
    image.save(tmp_path / "grey.png")
    ImageOps.invert(image).save(tmp_path / "inverted.png")
    Image.merge("LA", [Image.new("L", image.size), image]).save(tmp_path / "alpha.png")
    np.save(tmp_path / "probabilities.npy", np.asarray(image) / 255)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_mask(path), np.asarray(image) > 127), path.name


def test_each_anti_aliased_label_has_its_own_threshold(tmp_path):
    labels = make_labels(scale=4)
    paint_labels([0, 70, 140, 255, 255], labels).reduce(4).save(tmp_path / "mask.png")
    coverage = (labels > 0).reshape(80, 4, 80, 4).mean(axis=(1, 3))
    is_decided = coverage != 0.5
    mask = read_mask(tmp_path / "mask.png")
    assert np.array_equal(mask[is_decided], (coverage > 0.5)[is_decided])


@pytest.mark.parametrize(
    "image",
    [
        Image.new("L", (9, 9)),
        Image.new("RGB", (9, 9), (68, 1, 84)),
        Image.new("RGBA", (9, 9), (255, 255, 255, 0)),
        Image.new("RGBA", (9, 9), (0, 0, 0, 255)),
        make_palette_image(np.zeros((9, 9)), [120, 120, 120]),
    ],
)
def test_background_alone_is_an_empty_mask(tmp_path, image):
    image.save(tmp_path / "mask.png")
    assert not read_mask(tmp_path / "mask.png").any()


@pytest.mark.parametrize(
    "margins", [[(4, 4), (4, 4)], [(0, 40), (0, 40)], [(0, 0), (0, 70)]]
)
def test_large_or_border_touching_foreground_is_not_inverted(tmp_path, margins):
    expected = np.pad(np.ones((40, 40), bool), margins)
    Image.fromarray(expected).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), expected)


def make_overlay():
    grey = np.pad(np.random.default_rng(0).integers(60, 200, (74, 74), np.uint8), 3)
    return Image.fromarray(np.dstack([np.maximum(grey, WHITE_ON_BLACK), grey, grey]))


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("mask.png", Image.new("L", (9, 9), 255), "white background or all tumour"),
        ("mask.png", Image.fromarray(np.tri(20, k=6, dtype=bool)), "is ambiguous"),
        ("mask.jpg", Image.fromarray(LABELS), "JPEG of label codes"),
        ("mask.webp", Image.fromarray(LABELS), "lossy WebP or JPEG of label codes"),
        ("mask.png", make_overlay(), "overlay on a scan"),
        ("mask.jpg", make_overlay(), "overlay on a scan"),
    ],
)
def test_undetermined_mask_is_rejected(tmp_path, name, image, message):
    image.save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_mask(tmp_path / name)


# In each alignment test the image is WHITE_ON_BLACK, so it is its own ground truth.


def assert_aligned(mask_path, image_path):
    mask = read_mask(mask_path, image_path)
    assert mask.sum() == MASK.sum()
    assert np.array_equal(mask, read_image(image_path) > 0)


@pytest.mark.parametrize("mask_name", ["mask.png", "mask.npy", "mask.nrrd", "mask.nii"])
@pytest.mark.parametrize(
    "axes", [(-1, 0, 0, 0, -1, 0), (0, 1, 0, 1, 0, 0), (0, -1, 0, 0, 0, -1), SAGITTAL]
)
def test_mask_without_geometry_follows_stored_dicom_pixels(tmp_path, axes, mask_name):
    write_dicom(tmp_path / "image.dcm", WHITE_ON_BLACK, (5, 6, 7), axes)
    write_mask = np.save if mask_name.endswith("npy") else write_with_itk
    write_mask(tmp_path / mask_name, LABELS)
    assert_aligned(tmp_path / mask_name, tmp_path / "image.dcm")


@pytest.fixture
def nifti_image_path(tmp_path):
    write_nifti(tmp_path / "image.nii", WHITE_ON_BLACK.T[..., None], LPS_AFFINE)
    return tmp_path / "image.nii"


@pytest.mark.parametrize("affine", [np.eye(4), None, np.diag([-2, -2, 5, 1])])
def test_mask_saved_without_the_affine_follows_image_indices(nifti_image_path, affine):
    mask_path = nifti_image_path.with_name("mask.nii")
    write_nifti(mask_path, LABELS.T[..., None], affine)
    assert_aligned(mask_path, nifti_image_path)


@pytest.mark.parametrize("axis_codes", ["RAS", "LAS", "PRI", "SLP"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz"])
def test_reoriented_mask_follows_its_affine(nifti_image_path, axis_codes, suffix):
    transform = ornt_transform(axcodes2ornt("LPS"), axcodes2ornt(axis_codes))
    mask = nibabel.Nifti1Image(LABELS.T[..., None], LPS_AFFINE).as_reoriented(transform)
    nibabel.save(mask, mask_path := nifti_image_path.with_name(f"mask{suffix}"))
    assert_aligned(mask_path, nifti_image_path)


@pytest.mark.parametrize(
    "change_grid",
    [
        lambda mask: mask[10:70, 8:75],
        lambda mask: sitk.ConstantPad(mask, (3, 0, 2), (0, 5, 4)),
        lambda mask: sitk.Expand(mask, (3, 3, 1), sitk.sitkNearestNeighbor),
    ],
    ids=["cropped", "padded_to_a_volume", "upsampled"],
)
def test_mask_on_another_grid_is_resampled(nifti_image_path, change_grid):
    mask_path = nifti_image_path.with_name("mask.seg.nrrd")
    sitk.WriteImage(change_grid(sitk.ReadImage(nifti_image_path) > 0), mask_path)
    assert_aligned(mask_path, nifti_image_path)


@pytest.mark.parametrize(
    ("labels", "affine", "message"),
    [
        (LABELS, from_matvec(np.diag([-2, -2, 5]), [70, 90, 45]), "affines differ"),
        (LABELS, np.diag([2, 2, 5, 1]), "mask has axes RAS.*image has axes LPS"),
        (LABELS[::2, ::2], LPS_AFFINE, "at the same size"),
    ],
    ids=["another_slice", "opposite_axes", "resized_with_old_affine"],
)
def test_conflicting_geometry_is_rejected(nifti_image_path, labels, affine, message):
    write_nifti(
        path := nifti_image_path.with_name("m.nii"), labels.T[..., None], affine
    )
    with pytest.raises(InputError, match=message):
        read_mask(path, nifti_image_path)


def test_png_mask_needs_nifti_stored_in_display_order(nifti_image_path):
    Image.fromarray(LABELS).save(mask_path := nifti_image_path.with_name("mask.png"))
    assert_aligned(mask_path, nifti_image_path)
    write_nifti(nifti_image_path, WHITE_ON_BLACK.T[..., None], np.diag([2, 2, 5, 1]))
    with pytest.raises(InputError, match="mask has no stored orientation"):
        read_mask(mask_path, nifti_image_path)
