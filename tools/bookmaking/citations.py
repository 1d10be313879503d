"""Format the bibliography for notebooks, so that the library needs no BibTeX parser."""

import json

from pybtex.database import Entry, parse_file
from pybtex.richtext import Text
from pybtex.style.formatting.plain import Style

from brainmri_lib.chapters.notebooks import CITATIONS_PATH
from brainmri_lib.chapters.scripts import ROOT


def format_citations() -> dict[str, dict[str, str]]:
    """Return the two in-text citations and the Markdown reference of each entry."""
    entries = parse_file(ROOT / "book" / "references.bib").entries
    return {key: _format_entry(key, entries[key]) for key in sorted(entries)}


def write_citations() -> None:
    text = json.dumps(format_citations(), indent=2, ensure_ascii=False)
    CITATIONS_PATH.write_text(text + "\n", "utf-8", newline="\n")


def _format_entry(key: str, entry: Entry) -> dict[str, str]:
    surnames = [
        " ".join(person.prelast_names + person.last_names)
        for person in entry.persons.get("author", [])
    ]
    authors = " and ".join(surnames if len(surnames) < 3 else [surnames[0], "others"])
    authors = str(Text.from_latex(authors or entry.fields["key"]))
    year = entry.fields.get("year")
    reference = Style().format_entry(key, entry).text.render_as("markdown")
    return {
        "t": f"{authors} ({year})" if year else authors,
        "p": f"({authors}, {year})" if year else f"({authors})",
        "reference": reference.replace("\n", " "),
    }
