from aangel.cli import main

main()
