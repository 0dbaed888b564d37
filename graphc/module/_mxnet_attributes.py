"""The private attributes of MXNet's Module that its tutorials and users' scripts read."""

from graphc.io import DataDesc
from graphc.module._binding import Binding, Roles
from graphc.module._checkpoints import Params
from graphc.optimizer import Optimizer, Updater


class MXNetAttributes:
    _roles: Roles
    _exec_group: Binding | None
    _updater: Updater | None
    _loaded: tuple[Params, Params] | None

    @property
    def _optimizer(self) -> Optimizer | None:
        return self._updater.optimizer if self._updater else None

    @property
    def _data_shapes(self) -> list[DataDesc] | None:
        return self._exec_group.data_shapes if self._exec_group else None

    @property
    def _label_shapes(self) -> list[DataDesc] | None:
        return (self._exec_group.label_shapes or None) if self._exec_group else None

    @property
    def _param_names(self) -> list[str]:
        return self._roles.parameters

    @property
    def _held_params(self) -> tuple[Params, Params] | None:
        """The arrays themselves, where `get_params` gives copies."""
        bound = self._exec_group
        return (bound.parameters, bound.executor.aux_dict) if bound else self._loaded

    @property
    def _arg_params(self) -> Params | None:
        return self._held_params[0] if self._held_params else None

    @property
    def _aux_params(self) -> Params | None:
        return self._held_params[1] if self._held_params else None
