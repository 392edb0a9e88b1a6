from slurmgate.cli.main import main

main()
