from mpigc.cli import main

main()
