"""Printing labels, file names and notes so that a terminal cannot execute them."""

import logging
import re

# C0 and C1 controls, line separators, bidirectional overrides and lone surrogates.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str, *, keep_newlines: bool = True) -> str:
    r"""Replace each control character by its visible escape sequence, such as ``\x1b``.

    Parameters
    ----------
    text : str
        Text that may come from a user's files.
    keep_newlines : bool, default True
        Whether line feeds stay as they are. Pass False for a table cell.

    Returns
    -------
    str
        Printable text. Letters of every script are unchanged.
    """

    def escape_match(match: re.Match[str]) -> str:
        is_kept = keep_newlines and match[0] == "\n"
        return match[0] if is_kept else match[0].encode("unicode_escape").decode()

    return _CONTROL_CHARACTERS.sub(escape_match, text)


class EscapingFormatter(logging.Formatter):
    """Formats a log record, and its traceback, without control characters."""

    def format(self, record: logging.LogRecord) -> str:
        """Format the record, and escape the result."""
        return escape_control_characters(super().format(record))
