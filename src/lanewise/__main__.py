from lanewise._tools.cli import main

main()
