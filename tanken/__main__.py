from tanken.cli import main

main()
