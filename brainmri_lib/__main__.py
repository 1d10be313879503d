from brainmri_lib.cli import main

main()
