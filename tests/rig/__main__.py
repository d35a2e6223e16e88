from tests.rig.command_line import main

main()
