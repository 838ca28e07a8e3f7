"""`python -m tokenmill.cli`."""

from tokenmill.cli.app import main

if __name__ == "__main__":
    main()
