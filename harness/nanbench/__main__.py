from nanbench.cli.main import main

main()
