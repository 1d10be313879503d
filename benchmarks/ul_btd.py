"""UL-BTD's inference time per Figshare slice, against the paper's Table 10.

The paper timed its test set on a GTX 1060. It does not give the batch size, or say
whether reading the files is included, so both extremes are measured. The time depends
on the size of the model and not on its values, so the network is untrained.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.measuring import BenchmarkResult, Clock, measure_best_time
from brainmri_lib.data.catalogue import is_fetched, load_cohort
from brainmri_lib.papers.qureshi.classifiers import make_svm
from brainmri_lib.papers.qureshi.experiments import CLASSIFICATION
from brainmri_lib.papers.qureshi.pipeline import HybridClassifier
from brainmri_lib.training.inference import run_inference

CLAIMED_SOFTMAX_MS, CLAIMED_SVM_MS = 7.96, 11.69
SVM_SAMPLE_COUNT = 2 * (3064 - 613)  # the training slices, each with an augmented copy
SLICE_COUNT, SINGLE_FILE_COUNT = 192, 16


def run_benchmark(clock: Clock) -> Iterator[BenchmarkResult]:
    if not is_fetched("figshare"):
        print("Skipped ul_btd, which needs `brainmri fetch figshare`.")
        return
    cohort = load_cohort("figshare")
    cohort = cohort[:: len(cohort) // SLICE_COUNT][:SLICE_COUNT]
    model = HybridClassifier(CLASSIFICATION.make_settings("paper"))
    model.classes = np.array(cohort.classes)
    model.build_networks()
    images = model.preprocess_images(cohort)
    # The SVM evaluates its kernel on every training sample, so their count matters.
    indices = np.arange(SVM_SAMPLE_COUNT) % SLICE_COUNT
    features = model.extract_features(images)[indices]
    model.svm = make_svm().fit(features, cohort.labels[indices])

    cases = {
        "softmax, batched": (
            lambda: run_inference(model.network, images),
            SLICE_COUNT,
            CLAIMED_SOFTMAX_MS,
        ),
        "SVM, batched": (
            lambda: model.svm.predict(model.extract_features(images)),
            SLICE_COUNT,
            CLAIMED_SVM_MS,
        ),
        "SVM, single files": (
            lambda: [
                model.svm.predict(
                    model.extract_features(model.preprocess_images(cohort[[index]]))
                )
                for index in range(SINGLE_FILE_COUNT)
            ],
            SINGLE_FILE_COUNT,
            CLAIMED_SVM_MS,
        ),
    }
    for name, (predict, image_count, claimed_ms) in cases.items():
        measured_ms = 1000 * measure_best_time(predict, clock) / image_count
        details = f"{measured_ms:.2f} ms per image against a claimed {claimed_ms}"
        ratio = claimed_ms / measured_ms
        yield BenchmarkResult(f"UL-BTD: {name}", ratio, 1, details, "float32")
