from lanewise._cli import main

main()
