from torch_hw.cli.main import run

run()
