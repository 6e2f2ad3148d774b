from cwlib.benchmark import main

main()
