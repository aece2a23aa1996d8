"""The processes that torchrun or SLURM started for one job."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed

Item = TypeVar("Item")
TIMEOUT = timedelta(days=7)  # for a rank whose files take longer than the others'


class Ranks(NamedTuple):
    """This process's place among those of a distributed job. By default, one process alone.

    Args:
        rank: its number, from 0.
        size: the number of processes (the world size).
        local_rank: its number on its own machine.

    Example:
        >>> Ranks(rank=1, size=2).share(['a', 'b', 'c', 'd'])
        ['c', 'd']
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """Take this rank's contiguous share of some items.

        Args:
            items: the same on every rank.

        Returns:
            A slice of them. The ranks' slices cover them all, once.

        Example:
            >>> Ranks(rank=0, size=2).share([1, 2, 3, 4])
            [1, 2]
        """
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def joined(self, mine: list[Item]) -> list[Item]:
        """Gather every rank's items on every rank. It waits for them all.

        Args:
            mine: this rank's items, which must be picklable.

        Returns:
            All items, in the ranks' order.

        Example:
            >>> Ranks().joined([1, 2])
            [1, 2]
        """
        lists = [mine] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(lists, mine)
        return [item for items in lists for item in items]

    def device(self, name: str | None) -> str | None:
        """Choose this rank's device. Unless one GPU is named, each rank takes its own.

        Args:
            name: the device that the user asked for, if any.

        Returns:
            Such as "cuda:1"; or else `name`.

        Example:
            >>> Ranks().device('cpu')
            'cpu'
        """
        if self.size > 1 and (name or "cuda").lower() == "cuda" and torch.cuda.is_available():
            return f"cuda:{self.local_rank % torch.cuda.device_count()}"
        return name


ALONE = Ranks()


def launcher() -> Any:
    """Lightning's view of the launcher that started several processes, or None if none did."""
    # A batch script knows the job's number of tasks too, but only what `srun` starts is one of them.
    in_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS") or 1)
    if "TORCHELASTIC_RUN_ID" not in os.environ and (tasks == 1 or in_script):
        return None
    from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    return SLURMEnvironment(auto_requeue=False) if SLURMEnvironment.detect() else None


def machines(cluster: Any) -> int:
    """The number of nodes in the job."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return cluster.world_size() // int(os.environ["LOCAL_WORLD_SIZE"])
    return int(os.environ.get("SLURM_NNODES", 1))


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """Join the other processes that torchrun or SLURM started, to share `evaluate` or `predict_files` with them.

    Returns:
        A context manager that gives this process's `Ranks`. With no launcher, that is one process alone.

    Example:
        >>> with launched_ranks() as ranks:
        ...     ranks.rank, ranks.size
        (0, 1)
    """
    if (cluster := launcher()) is None:
        yield ALONE
        return
    ranks = Ranks(cluster.global_rank(), cluster.world_size(), cluster.local_rank())
    if joining := not torch.distributed.is_initialized():
        os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
        torch.distributed.init_process_group("gloo", rank=ranks.rank, world_size=ranks.size, timeout=TIMEOUT)
    try:
        yield ranks
        torch.distributed.barrier()  # Gloo's threads abort if Python ends while they still hold its last tensors
    finally:
        if joining:
            torch.distributed.destroy_process_group()
