"""What `fit` calls after a batch or an epoch. The log lines are MXNet's, since tools parse them."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from graphc._files.access import FileName
from graphc.metric import EvalMetric
from graphc.module._checkpoints import save_checkpoint
from graphc.ndarray import NDArray
from graphc.symbol import Symbol

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]

_Params = Mapping[str, NDArray]


class _BatchEnd(Protocol):
    @property
    def epoch(self) -> int: ...

    @property
    def nbatch(self) -> int: ...

    @property
    def eval_metric(self) -> EvalMetric | None: ...


def _is_due(epoch: int, period: int) -> bool:
    return (epoch + 1) % max(1, int(period)) == 0


def do_checkpoint(
    prefix: FileName, period: int = 1
) -> Callable[[int, Symbol | None, _Params, _Params], None]:
    """An epoch callback that saves a checkpoint every `period` epochs, numbered from 1."""

    def save(iter_no: int, sym: Symbol | None, arg: _Params, aux: _Params) -> None:
        if _is_due(iter_no, period):
            save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return save


def module_checkpoint(
    mod: Any, prefix: FileName, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Like `do_checkpoint`, but through a Module, which can save its optimiser's state too."""

    def save(iter_no: int, sym: object = None, arg: object = None, aux: object = None) -> None:
        if _is_due(iter_no, period):
            mod.save_checkpoint(prefix, iter_no + 1, save_optimizer_states)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[_BatchEnd], None]:
    """A batch callback that logs the metric every `period` batches."""

    def log(param: _BatchEnd) -> None:
        if param.eval_metric is None or param.nbatch % period:
            return
        for name, value in param.eval_metric.get_name_value():
            logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
        if auto_reset:
            param.eval_metric.reset_local()

    return log


class Speedometer:
    """A batch callback that logs the speed and the metric every `frequent` batches.

    With `auto_reset`, each line's metric covers only the batches since the line before.
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: _BatchEnd) -> None:
        is_first_of_epoch = not self.init or param.nbatch < self.last_count
        self.init, self.last_count = True, param.nbatch
        if is_first_of_epoch:
            self.tic = time.time()
        elif param.nbatch % self.frequent == 0:
            seconds = time.time() - self.tic
            self._log(param, self.frequent * self.batch_size / seconds if seconds else math.inf)
            self.tic = time.time()

    def _log(self, param: _BatchEnd, samples_per_second: float) -> None:
        speed, metric = f"Speed: {samples_per_second:.2f} samples/sec", param.eval_metric
        if metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, param.nbatch, speed)
            return
        first = param.nbatch - self.frequent if self.auto_reset else 0
        scores = "".join(f"\t{name}={float(value):f}" for name, value in metric.get_name_value())
        logging.info(
            "Epoch[%d] Batch [%d-%d]\t%s", param.epoch, first, param.nbatch, speed + scores
        )
        if self.auto_reset:
            metric.reset_local()


class ProgressBar:
    """A batch callback that logs a bar of `length` characters, which is full at batch `total`."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: _BatchEnd) -> None:
        bar = ("=" * round(self.bar_len * param.nbatch / self.total)).ljust(self.bar_len, "-")
        logging.info("[%s] %d%%\r", bar, math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    """Logs the metric at the end of an evaluation."""

    def __call__(self, param: _BatchEnd) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
