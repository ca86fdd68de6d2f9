from turnkeeper_cli.main import main

main(prog_name="turnkeeper")
