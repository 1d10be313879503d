"""Print, in Markdown, the card of each public dataset in the data directory."""

from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.layouts.manifest import MANIFEST_NAME
from brainmri_lib.data.sources.cards import get_dataset_cards
from brainmri_lib.directories import get_data_directory

print(f"# Datasets in {get_data_directory()}")
for manifest_path in sorted(get_data_directory().glob(f"*/{MANIFEST_NAME}")):
    name = manifest_path.parent.name
    for card in get_dataset_cards(name):
        print(
            f"\n## {name}\n\n{card.format_markdown(read_cohort(manifest_path).table)}"
        )
