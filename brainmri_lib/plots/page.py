"""The output of a chapter: figures, computed sentences and the library's source."""

import inspect
import io
import re
import textwrap
from collections.abc import Callable

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def say(text: str) -> None:
    """Display a paragraph, so that the numbers in prose can be computed.

    Parameters
    ----------
    text : str
        Markdown.
    """
    from IPython.display import Markdown, display  # installed with Jupyter

    display(Markdown(text))


def say_which_data(data: str, credit: str) -> None:
    """Display the notice that says whether a chapter was built on real scans.

    Parameters
    ----------
    data : str
        The chapter's `data` parameter. Any value but "real" means synthetic data.
    credit : str
        The source and licence of the real scans.
    """
    if data == "real":
        say(f"**This page was built on real scans**, from {credit}.")
    else:
        say(
            "**This page was built on synthetic patients.** Its scans and its *live* "
            "results come from a synthetic dataset and say nothing about real tumours. "
            "Its *recorded* results come from real scans."
        )


def show(figure: Figure, caption: str) -> None:
    """Display a figure with a caption, and close it.

    Parameters
    ----------
    figure : Figure
        If it contains scans, its title must name their source, which the book's build
        checks.
    caption : str
        Markdown. It is also the alternative text for screen readers.
    """
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    plt.close(figure)
    mime_bundle = {"image/png": buffer.getvalue(), "text/plain": caption}
    has_scans = any(ax.images for ax in figure.axes)
    scan_source = (figure.get_suptitle() or "untitled") if has_scans else ""
    metadata = {"image/png": {"alt": caption}, "scans": scan_source}
    from IPython.display import display  # installed with Jupyter

    display(mime_bundle, raw=True, metadata=metadata)
    say(f"*{caption}*")


def show_html(markup: str, caption: str, scan_source: str = "") -> None:
    """Display an HTML figure with a caption.

    Parameters
    ----------
    markup : str
        Trusted HTML, which is not escaped.
    caption : str
        Markdown.
    scan_source : str, optional
        The source of any scans in the figure, which the book's build checks.
    """
    mime_bundle = {"text/html": markup, "text/plain": caption}
    from IPython.display import display  # installed with Jupyter

    display(mime_bundle, raw=True, metadata={"scans": scan_source})
    say(f"*{caption}*")


def show_source(*definitions: Callable) -> None:
    """Display source code, so that a page needs no copy that could become stale.

    Docstrings are shortened to their summaries. The API pages have the rest.

    Parameters
    ----------
    *definitions : callable
        Functions, methods or classes.
    """
    sources = [textwrap.dedent(inspect.getsource(item)) for item in definitions]
    code = "\n\n".join(map(_remove_docstring_sections, sources))
    say(f"```python\n{code}```")


def _remove_docstring_sections(source: str) -> str:
    """Remove the numpydoc sections from every docstring in some source code."""
    source = re.sub(r'(?s)\n\n( *)\w[\w ]*\n *-{3,}\n.*?\n *"{3}', r'\n\1"""', source)
    return re.sub(r'(?m)^( *r?"{3}[^"\n].*)\n *"{3}', r'\1"""', source)
