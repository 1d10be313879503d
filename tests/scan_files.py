"""Writing a slice or a volume in every format, for the readers to open."""

import h5py
import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
import tifffile
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset

PATIENT_FIELDS = {
    "PatientName": "Secret^Name",
    "PatientID": "SECRET-ID-4711",
    "PatientBirthDate": "19470711",
}
AXIAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1)
LPS_AFFINE = np.diag([-1.0, -1, 1, 1])


def write_dicom(path, pixels, position=(0, 0, 0), axes=AXIAL, series="1.2.3", **fields):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = pydicom.uid.MRImageStorage
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.Modality = (
        "1.2",
        series,
        "MR",
    )
    dataset.ImagePositionPatient, dataset.ImageOrientationPatient = (
        list(position),
        list(axes),
    )
    dataset.PixelSpacing = [1, 1]
    interpretation = fields.pop("PhotometricInterpretation", "MONOCHROME2")
    dataset.set_pixel_data(pixels, interpretation, 8 * pixels.itemsize)
    if fields.pop("compressed", False):
        dataset.compress(pydicom.uid.RLELossless)
    dataset.update(PATIENT_FIELDS | fields)
    dataset.save_as(path, enforce_file_format=True)


def write_series(directory, slices, axes=AXIAL, step=(0, 0, 5), **fields):
    """File names are shuffled, as a scanner's need not follow the slices."""
    directory.mkdir(exist_ok=True)
    names = np.random.default_rng(0).permutation(len(slices))
    for index, (name, pixels) in enumerate(zip(names, slices, strict=True)):
        position = (np.array([-100, -90, 20]) + index * np.array(step)).tolist()
        write_dicom(directory / f"IM{name}", pixels, position, axes, **fields)
    return directory


def write_metaimage(path, pixels):
    element_type = {"uint8": "MET_UCHAR", "uint16": "MET_USHORT"}[pixels.dtype.name]
    header = (
        f"ObjectType = Image\nNDims = {pixels.ndim}\nElementType = {element_type}\n"
        f"DimSize = {' '.join(map(str, pixels.shape[::-1]))}\nElementDataFile = LOCAL\n"
    )
    path.write_bytes(header.encode() + pixels.tobytes())


def write_mat(path, pixels):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["cjdata/image"] = pixels.T.astype(np.int16)
        file["cjdata/tumorMask"] = (pixels.T > 200).astype(np.uint8)


def write_palette(path, pixels):
    """A palette in reverse, so that reading the indices would give a negative."""
    image = Image.fromarray(255 - pixels).convert("P")
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save(path)


def write_exif_rotated(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


def make_pillow_writer(mode):
    return lambda path, pixels: Image.fromarray(pixels).convert(mode).save(path)


def convert_to_12_bit(pixels):
    """Return 12-bit intensities in a uint16 array, as scanners store them."""
    return 16 * pixels.astype(np.uint16)


def write_nifti(path, voxels, affine=LPS_AFFINE):
    nibabel.Nifti1Image(voxels, affine).to_filename(path)


def write_with_itk(path, pixels, compressor=""):
    """Write (rows, columns) or (slices, rows, columns) on ITK's default LPS grid."""
    image = sitk.GetImageFromArray(pixels)
    sitk.WriteImage(image, path, useCompression=bool(compressor), compressor=compressor)


LOSSLESS_WRITERS = {
    "grey.png": make_pillow_writer("L"),
    "grey.bmp": make_pillow_writer("L"),
    "grey.gif": make_pillow_writer("L"),
    "GREY.TIF": make_pillow_writer("L"),
    "colour.png": make_pillow_writer("RGB"),
    "alpha.png": make_pillow_writer("RGBA"),
    "palette.png": write_palette,
    "exif.png": write_exif_rotated,
    "exif.tif": write_exif_rotated,
    "deep.png": lambda path, p: Image.fromarray(convert_to_12_bit(p)).save(path),
    "float.tiff": lambda path, p: tifffile.imwrite(path, p / np.float32(255)),
    "deep-colour.tif": lambda path, p: tifffile.imwrite(
        path, np.dstack([convert_to_12_bit(p)] * 3)
    ),
    "lossless.webp": lambda path, p: Image.fromarray(p).save(path, lossless=True),
    "uint8.npy": np.save,
    "float64.npy": lambda path, p: np.save(path, (p / 255).astype(">f8")[None]),
    "rgb.npy": lambda path, p: np.save(path, np.dstack([p] * 3)),
    "slice.nrrd": write_with_itk,
    "slice.mgh": lambda path, p: nibabel.MGHImage(
        p.T[..., None], LPS_AFFINE
    ).to_filename(path),
    "slice.mat": lambda path, p: write_mat(path, convert_to_12_bit(p)),
    "slice.nii": lambda path, p: write_nifti(path, p.T),
    "slice.nii.gz": lambda path, p: write_nifti(
        path, convert_to_12_bit(p).T[::-1, ::-1, None], np.eye(4)
    ),
    "SLICE.MHA": write_metaimage,
    "slice.dcm": lambda path, p: write_dicom(path, convert_to_12_bit(p)),
    "IM0001": lambda path, p: write_dicom(path, p, axes=SAGITTAL),
    "rle.dcm": lambda path, p: write_dicom(path, convert_to_12_bit(p), compressed=True),
    "rescaled.dcm": lambda path, p: write_dicom(
        path, convert_to_12_bit(p), RescaleSlope=2, RescaleIntercept=-1000
    ),
    "negative.dcm": lambda path, p: write_dicom(
        path, 4095 - convert_to_12_bit(p), PhotometricInterpretation="MONOCHROME1"
    ),
    "colour.dcm": lambda path, p: write_dicom(
        path, np.dstack([p] * 3), PhotometricInterpretation="RGB"
    ),
}
