"""Search settings by cross-validation, and refit the best. See `python cv.py --help`."""

from torch_hw.cli.main import run

if __name__ == "__main__":
    run("cv")
