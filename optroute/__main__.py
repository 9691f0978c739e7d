from optroute.cli.app import main

main()
