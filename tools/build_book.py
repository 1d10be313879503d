"""Execute the chapters with papermill, and build the book in _build/html."""

from typing import Annotated

import typer

from bookmaking.options import RepositoryOption, run_command
from bookmaking.site import HTML_DIRECTORY, build_site
from brainmri_lib.chapters.repository import Repository
from brainmri_lib.chapters.scripts import Parameters
from brainmri_lib.options import Data, Profile, Protocol

ChapterOption = Annotated[str | None, typer.Option(help="Execute only this chapter.")]


def build_book(
    data: Data = Data.PRACTICE,
    protocol: Protocol = Protocol.PATIENT,
    profile: Profile = Profile.QUICK,
    repository: RepositoryOption = "",
    chapter: ChapterOption = None,
) -> None:
    parameters = Parameters(data.value, protocol.value, profile.value)
    build_site(parameters, Repository.from_url(repository), chapter)
    page = f"nbs/{chapter}.html" if chapter else "index.html"
    print(f"Open {HTML_DIRECTORY / page}")


if __name__ == "__main__":
    run_command(build_book)
