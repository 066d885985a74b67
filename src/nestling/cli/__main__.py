from nestling.cli.main import main

main()
