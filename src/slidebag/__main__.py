from slidebag.cli import main

main()
