"""Progress bars for interactive use."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def track_progress(items: Iterable | None = None, **options: Any) -> tqdm:
    """Create a progress bar that is shown only in a terminal or a notebook.

    Parameters
    ----------
    items : iterable, optional
        The items to iterate over. Without them, call the bar's `update` method.
    **options
        Passed to `tqdm`. The environment variable TQDM_DISABLE=1 hides the bar.

    Returns
    -------
    tqdm
    """
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        options["disable"] = True
    return tqdm(items, leave=False, **options)
