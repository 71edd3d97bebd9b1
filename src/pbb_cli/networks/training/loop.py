"""The training loop that priors and posteriors share."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Protocol

import torch
from torch import Tensor

from pbb_cli import components
from pbb_cli.data.examples import Examples
from pbb_cli.errors import RunError
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.augment import Augmentation
from pbb_cli.networks.training.cuda_graph import GraphedStep
from pbb_cli.networks.training.schedule import Timetable
from pbb_cli.report.numbers import figure
from pbb_cli.runtime.monitor import Epoch, Monitor, State
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import LARGEST_BATCH, BatchSize, OptimizerConfig, Schedule

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
_DIVERGED_ABOVE = 1e3  # every objective starts near 1, or at a few nats
_AUTOMATIC_STEPS = 40  # in an epoch
_EPOCHS_TO_TIME = 5


class Trainable(Protocol):
    """Something that gradient descent can fit."""

    tensors: dict[str, Tensor]  # all that training changes; those that require a gradient are optimised
    matrices: list[Matrix]  # where the hidden layers lie in the first of `tensors`

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        """Prepare for an epoch, counted from 0. After a checkpoint, the first call may be for any epoch."""

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        """Return the objective, loss, error and KL, on the device, and set `.grad` on the optimised tensors."""


class Observer:
    """Measures a learner after each epoch, with no effect on its training. This one measures nothing."""

    tensors: Mapping[str, Tensor] = {}  # all that it remembers, which checkpoints hold

    def measure(self, epoch: int) -> dict[str, float]:
        """Return optional fields of the `Epoch` that has just ended, which is counted from 1."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    stage: str  # its name in the history. A run's time counts it if it starts with "prior" or "posterior".
    epochs: int
    may_stop_early: bool = False  # once it has stopped gaining, which makes `epochs` an upper limit
    warm_up_epochs: int = 0  # in which the KL's weight rises, so that the objective may rise too
    batch_size: BatchSize
    largest_batch: int = LARGEST_BATCH  # the largest that `batch_size=auto` picks
    schedule: Schedule
    optimizer: OptimizerConfig
    weight_decay: float = 0.0  # hidden layers shrink by this times the learning rate in each step
    augmentation: Augmentation = field(default_factory=Augmentation)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    fresh_starts: tuple[int, ...] = ()  # epochs with new coordinates, in which the optimiser starts afresh
    remedy: str  # what to try if it diverges


class Trainer:
    def __init__(
        self,
        learner: Trainable,
        examples: Examples,
        plan: TrainingPlan,
        stream: Stream,
        observer: Observer | None = None,
    ) -> None:
        self._learner = learner
        self._observer = observer or Observer()
        self._examples = examples
        self._plan = plan
        self._stream = stream
        self._parameters = [tensor for tensor in learner.tensors.values() if tensor.requires_grad]
        self._start_afresh()
        self._decaying = [
            m.within(self._parameters[0].detach()) for m in learner.matrices if plan.weight_decay
        ]
        automatic = min(max(len(examples) // _AUTOMATIC_STEPS, 8), plan.largest_batch)
        self._batch_size = automatic if plan.batch_size == "auto" else plan.batch_size
        # A last batch of one example joins the one before it, since BatchNorm cannot train on it.
        self._steps_per_epoch = max(1, -(-(len(examples) - (self._batch_size > 1)) // self._batch_size))
        self._timetable = Timetable(plan.schedule, plan.epochs, self._steps_per_epoch)
        self._history: list[Epoch] = []
        # What changes from step to step. Off the CPU they are tensors, which a CUDA graph reads afresh.
        self._learning_rate: float | Tensor = 0.0
        self._epoch: int | Tensor = 0
        if stream.device.type != "cpu":
            self._learning_rate = torch.zeros((), device=stream.device)
            self._epoch = torch.zeros((), dtype=torch.int64, device=stream.device)

    def _start_afresh(self) -> None:
        plan = self._plan
        self._optimizer = components.load("optimizer", plan.optimizer.name).build(
            self._parameters, plan.optimizer, self._learner.matrices
        )
        is_graphed = plan.arithmetic.cuda_graph and self._examples.inputs.is_cuda
        self._graph = GraphedStep(self._stream.device) if is_graphed else None

    def fit(self, monitor: Monitor, done: Sequence[Epoch] = ()) -> list[Epoch]:
        """Return the learning curve, after training on from the last checkpoint, or else from the epochs `done`.

        Checkpoints are saved at intervals, and on Ctrl-C. One after the first epoch shows early whether there is room
        on the disk, and one after the last epoch holds the finished stage.
        """
        stage, saved = self._plan.stage, time.perf_counter()
        self._history = list(done)
        if state := monitor.checkpoints.load(stage):
            self._restore(state)
        if self._history:
            log.info(
                "%s: %d of %d epochs are already done", stage, len(self._history), self._timetable.epochs
            )
        for epoch in self._history:
            monitor.on_epoch(epoch)
        if stage == "posterior" and not monitor.trains_posterior:
            return self._history
        unsaved = None
        try:
            with monitor.progress.task(stage) as show:
                while len(self._history) < self._timetable.epochs:
                    self._train_epoch(show)
                    unsaved = self._state() if monitor.checkpoints.keeps_states else None
                    self._announce(monitor)
                    is_first_or_last = len(self._history) in (len(done) + 1, self._timetable.epochs)
                    if unsaved and (is_first_or_last or time.perf_counter() - saved >= CHECKPOINT_SECONDS):
                        monitor.checkpoints.save(stage, unsaved)
                        unsaved, saved = None, time.perf_counter()
        except KeyboardInterrupt:
            if unsaved:
                monitor.checkpoints.save(stage, unsaved)
            raise
        return self._history

    def _train_epoch(self, show: Callable[[float], None]) -> None:
        epoch, started = len(self._history), time.perf_counter()
        totals = torch.zeros(4, dtype=torch.float64, device=self._stream.device)
        with self._stream.driving_torch():
            for step, rows in enumerate(self.begin_epoch(), start=epoch * self._steps_per_epoch):
                totals += self.step(rows, step) * len(rows)
                show((step + 1) / self._timetable.steps)
        objective, loss, error, kl = (totals / len(self._examples)).tolist()  # waits for the device
        self._record(Epoch(self._plan.stage, epoch + 1, objective, loss, error, kl, seconds=0.0), started)

    def begin_epoch(self) -> tuple[Tensor, ...]:
        """Return the rows of each batch of the next epoch."""
        epoch = len(self._history)
        self._learner.begin_epoch(self._stream, epoch)
        if epoch in self._plan.fresh_starts:
            self._start_afresh()
        if self._graph:
            self._graph.forget()
        edges = [step * self._batch_size for step in range(1, self._steps_per_epoch)]
        return self._stream.permutation(len(self._examples)).tensor_split(edges)

    def step(self, rows: Tensor, step: int) -> Tensor:
        """Return the metrics of one update. It never waits for the device."""
        rate, epoch = self._plan.optimizer.lr * self._timetable.rate(step), step // self._steps_per_epoch
        if isinstance(self._learning_rate, Tensor) and isinstance(self._epoch, Tensor):
            self._learning_rate.fill_(rate)
            self._epoch.fill_(epoch)
        else:
            self._learning_rate, self._epoch = rate, epoch
        return self._graph.run(self._update, rows) if self._graph else self._update(rows)

    def _update(self, rows: Tensor) -> Tensor:
        plan, batch = self._plan, self._examples.take(rows)
        if plan.augmentation.is_active:
            inputs = plan.augmentation.apply(batch.inputs, rows + self._epoch, self._stream)
            batch = replace(batch, inputs=inputs)
        metrics = self._learner.set_gradients(batch, self._stream)
        if self._decaying:
            kept = 1 - self._learning_rate * plan.weight_decay
            for weights in self._decaying:
                weights.mul_(kept)
        self._optimizer.lr = self._learning_rate
        # Only Muon multiplies matrices, and it needs few digits.
        with plan.arithmetic.autocast(rows.device) if plan.arithmetic.fast_kernels else nullcontext():
            self._optimizer.step()
        return metrics

    def _review_timetable(self) -> None:
        """Shorten the stage if it has stopped gaining. It is judged only after its fresh starts and its warm-up."""
        if self._plan.may_stop_early:
            earliest = max((*self._plan.fresh_starts, self._plan.warm_up_epochs)) + 1
            self._timetable = self._timetable.in_view_of(self._history, earliest=earliest)

    def _record(self, epoch: Epoch, started: float) -> None:
        finite = all(tensor.isfinite().all() for tensor in self._learner.tensors.values())
        if not (finite and epoch.objective < _DIVERGED_ABOVE):
            raise diverged(self._plan, epoch.epoch)
        figures: dict[str, Any] = self._observer.measure(epoch.epoch)
        self._history.append(replace(epoch, seconds=time.perf_counter() - started, **figures))
        self._review_timetable()
        pace = statistics.fmean(each.seconds for each in self._history[-_EPOCHS_TO_TIME:])
        epochs_left = self._timetable.epochs - epoch.epoch
        self._history[-1] = replace(self._history[-1], seconds_left=pace * epochs_left)

    def _announce(self, monitor: Monitor) -> None:
        epoch = self._history[-1]
        log.info("%s epoch %d/%d: %s", epoch.stage, epoch.epoch, self._timetable.epochs, _in_words(epoch))
        monitor.on_epoch(epoch)

    def _tensors(self) -> dict[str, Tensor]:
        owners = {"learner": self._learner.tensors, "observer": self._observer.tensors}
        return {
            f"{owner}.{name}": each.detach() for owner, own in owners.items() for name, each in own.items()
        }

    def _state(self) -> State:
        """Return a copy of the state, which outlasts the next epoch's steps in case they are interrupted."""
        tensors = self._tensors()
        for index, slots in enumerate(self._optimizer.slots):
            tensors |= {f"optimizer.{index}.{slot}": value for slot, value in slots.items()}
        values = {"history": list(map(vars, self._history)), "stream": self._stream.state()}
        return State({name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}, values)

    def _restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state.tensors[name])
        for name, tensor in state.tensors.items():
            if name.startswith("optimizer."):
                _, index, slot = name.split(".")
                self._optimizer.slots[int(index)][slot] = tensor.to(self._parameters[int(index)].device)
        self._history = [Epoch(**epoch) for epoch in state.values["history"]]
        self._review_timetable()
        self._stream.restore(state.values["stream"])


def _in_words(epoch: Epoch) -> str:
    figures = {
        "objective": figure(epoch.objective),
        "training error": figure(epoch.error),
        "validation error": epoch.validation_error is not None and figure(epoch.validation_error),
        "KL": epoch.kl and figure(epoch.kl, 1),
        "estimated bound": epoch.estimated_bound and figure(epoch.estimated_bound),
    }
    left = f", {timedelta(seconds=math.ceil(epoch.seconds_left))} left" if epoch.seconds_left else ""
    listed = ", ".join(f"{name} {text}" for name, text in figures.items() if text)
    return f"{listed} ({figure(epoch.seconds, 1)} s{left})"


def diverged(plan: TrainingPlan, epoch: int) -> RunError:
    return RunError(
        f"Training the {plan.stage} diverged in epoch {epoch}, so there is no certificate. {plan.remedy}"
    )
