"""`python -m dkselect`."""

from dkselect.cli import main

if __name__ == "__main__":
    main()
