"""The ranks that `torchrun` started for one search."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from torch_hw.runtime.errors import InputError

_LONGEST_WAIT = timedelta(days=30)  # for a slower rank; a dead one is noticed at once


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add_up(self, tensor: Tensor) -> None:
        """Replace a CPU tensor by its sum over all ranks."""
        if self.size > 1:
            with _contact():
                dist.all_reduce(tensor)

    def least(self, number: int) -> int:
        """The smallest of the ranks' numbers."""
        if self.size == 1:
            return number
        numbers = torch.zeros(self.size, dtype=torch.int64)
        numbers[self.rank] = number
        self.add_up(numbers)
        return int(numbers.min())

    def agree(self, digest: bytes) -> None:
        """Fail on every rank unless all hold the same digest."""
        own = torch.tensor(list(digest))
        sums = torch.stack([own, own * own])
        self.add_up(sums)
        if not torch.equal(sums[0] * sums[0], sums[1] * self.size):
            raise InputError("the ranks were given different data or settings; give each the same file and flags")


ALONE = Team()


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(f"lost contact with another rank: {str(error).splitlines()[0]}") from None


@contextmanager
def join() -> Iterator[Team]:
    """The team named by torchrun's environment, or a team of one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield ALONE
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    # Ranks exchange only held-out scores, which are judged on the host, so gloo serves GPUs too.
    with _contact():
        dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield Team(dist.get_rank(), dist.get_world_size())
        with _contact():
            dist.barrier()  # a launcher may end the job once the other ranks have left, while rank 0 refits
    finally:
        dist.destroy_process_group()
