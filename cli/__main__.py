"""`python -m tokenmill.cli`."""

from tokenmill.cli.start import main

if __name__ == "__main__":
    main()
