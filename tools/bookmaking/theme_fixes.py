"""A Sphinx extension for the theme options that `_config.yml` cannot set."""

from sphinx.application import Sphinx
from sphinx.config import Config


def remove_top_bar(app: Sphinx, config: Config) -> None:
    """Its hidden buttons would intercept the click that opens a phone's menu."""
    config.html_theme_options["navbar_persistent"] = []


def setup(app: Sphinx) -> None:
    app.connect("config-inited", remove_top_bar)
