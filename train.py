"""Train one model. See `python train.py --help`."""

from torch_hw.cli.main import run

if __name__ == "__main__":
    run("train")
