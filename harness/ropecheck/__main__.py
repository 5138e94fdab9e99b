from ropecheck.cli import main

main()
