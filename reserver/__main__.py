from reserver.cli.main import main

main()
