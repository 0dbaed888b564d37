"""Says whether a Module trains alone, or together with the other processes of an MPI job."""

from graphc.kvstore._cluster import join_cluster

__all__ = ["KVStore", "create"]

_ALONE = (
    "local",
    "device",
    "nccl",
    "local_allreduce_cpu",
    "local_allreduce_device",
    "local_update_cpu",
)
_TOGETHER = ("dist_sync", "dist", "dist_device_sync", "dist_sync_device")


class KVStore:
    """Pass it to `fit`, and shard the data by its `rank` and `num_workers`. `create` makes one.

    It stores nothing: each rank updates its own weights with the sum of all the gradients.
    """

    def __init__(self, name: str = "local") -> None:
        if name not in _ALONE + _TOGETHER:
            raise ValueError(f"a kvstore is 'local', 'device' or 'dist_sync', not {name!r}")
        self.type = name
        self._cluster = join_cluster() if name in _TOGETHER else None

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._cluster.rank if self._cluster else 0

    @property
    def num_workers(self) -> int:
        return self._cluster.size if self._cluster else 1


def create(name: str = "local") -> KVStore:
    """With "dist_sync", it joins the other processes that `mpiexec` has started."""
    return KVStore(name)
