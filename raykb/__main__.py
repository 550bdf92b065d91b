from raykb.cli import main

main()
