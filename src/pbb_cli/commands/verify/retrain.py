"""`verify --full`: trains a run again, to see whether its prior was made as its settings say.

Training magnifies any difference in rounding, so the comparison needs identical bits. Equal priors settle the
matter wherever they were trained. Unequal ones show an alteration only if both trainings rounded alike.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from pbb_cli.commands.stored import StoredRun
from pbb_cli.commands.training_data import TrainingData, reread
from pbb_cli.commands.verdict import Verdict
from pbb_cli.data.split import Split
from pbb_cli.fitting import environment_for
from pbb_cli.pipeline import run_method
from pbb_cli.runtime import devices
from pbb_cli.runtime.environment import RESUMED, Environment
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.methods import ResumableConfig
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import to_plain
from pbb_cli.store.context import RunContext
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.weights_file import Artifact, WeightsHeader, read_weights_file
from pbb_cli.user_code import named_code

PRIOR_IS_HONEST = "The prior was made as the settings say."
_MOST_THREADS = 256
_NO_BEARING_ON_ROUNDING = ("python",)


def check_by_training_again(run: StoredRun, data: TrainingData, verdict: Verdict, progress: Progress) -> None:
    stored = read_weights_file(run.folder.weights)
    recorded = stored.header.trained_with
    stated = recorded or run.result.environment
    device = CPU if stated.get("device") == "cpu" else devices.resolve_device(run.config.device)
    config = _as_it_was_trained(data.config, recorded)
    with devices.using_threads(_thread_count(stated.get("threads"))):
        here = environment_for(config, device)
        doubt = _why_rounding_may_differ(recorded, here) or _why_training_may_differ(stored.header, config)
        if doubt and _is_sure_to_differ(config, device, stated, here):
            _leave_open(verdict, f"Its training cannot be repeated here. {doubt}")
            return
        split = (
            data.split if data.split.train.labels.device == device else reread(run, device, progress).split
        )
        devices.prepare(device, deterministic=config.deterministic)
        context = RunContext(config, split.schema, device, Monitor(progress), environment=here)
        if isinstance(config.method, ResumableConfig):
            # Its posterior shapes the prior only by picking from a grid, and any point of that is paid for. So the
            # stored pick is rounded to the grid of the new prior, whichever epoch or run it came from.
            context = replace(
                context, monitor=Monitor(progress, trains_posterior=False), posterior_from=stored
            )
        found = _train(context, split)

    changed = _first_difference(stored.tensors, found.tensors)
    if changed is None and found.header.prior_units != stored.header.prior_units:
        verdict.failures.append(
            "Training again gave the same model from a prior set of another size. The bound set may hold examples "
            "that the model learnt from."
        )
    elif changed is None:
        verdict.established.append("Training again gave the same prior, so it was made as the settings say.")
    elif doubt:
        _leave_open(verdict, f"Training again gave another {changed}, but that may be innocent. {doubt}")
    else:
        verdict.failures.append(
            f"Training again gave another {changed}, with the run's own software, processor and threads. "
            "The prior was altered, or it was not made with these settings."
        )


def _leave_open(verdict: Verdict, reason: str) -> None:
    verdict.open_questions.append(f"{PRIOR_IS_HONEST} {reason}")
    verdict.retrained_in_vain = True


def _as_it_was_trained(config: Config, recorded: Environment) -> Config:
    """Return the config to train with. If its precision is `auto`, the recorded one takes its place."""
    train = config.train
    if train.precision == "auto":
        in_bfloat16 = recorded.get("precision") == "bfloat16"
        train = replace(train, precision="bfloat16" if in_bfloat16 else "float32")
    return replace(config, train=train, certify=replace(config.certify, enabled=False))


def _thread_count(stated: object) -> int:
    """Return the number of threads that the run used, which decides the order of a sum."""
    return stated if isinstance(stated, int) and 0 < stated <= _MOST_THREADS else torch.get_num_threads()


def _why_rounding_may_differ(recorded: Environment, here: Environment) -> str | None:
    if not recorded:
        return "The run does not record the processor that trained it."
    if RESUMED in recorded:
        return "Parts of the run were trained with different software, hardware or threads."
    differences = [
        f"{key} {recorded.get(key, 'unknown')} (here {value})"
        for key, value in here.items()
        if recorded.get(key) != value and key not in _NO_BEARING_ON_ROUNDING
    ]
    if differences:
        return f"The run says that it was trained with {', '.join(differences)}."
    if here["device"] != "cpu":
        return "On a GPU, the kernels and the chunks may change from run to run."
    return None


def _why_training_may_differ(header: WeightsHeader, config: Config) -> str | None:
    if header.trained_for != config.aim:
        return f"The run was trained for {header.trained_for}, and certified again with other settings."
    if config.encoder and not config.has_adapters:
        return "The texts' embeddings may have been computed, or cached, with other rounding."
    # An objective has a bearing on a prior only where one stage's posterior is the next one's prior.
    sections = ["prior"] if isinstance(config.method, ResumableConfig) else ["prior", "objective"]
    if config.architecture.is_foreign or named_code({name: to_plain(config)[name] for name in sections}):
        return "The run uses supplied code, which may draw random numbers that the seed does not decide."
    return None


def _is_sure_to_differ(config: Config, device: torch.device, stated: Environment, here: Environment) -> bool:
    """Return whether a learnt prior is sure to differ. Emulating bfloat16 to find that out could take days."""
    is_other_device = (stated.get("device") == "cpu") != (device == CPU)
    would_emulate = here["precision"] == "bfloat16" and not devices.has_bfloat16(device)
    is_other_processor = stated.get("processor", here["processor"]) != here["processor"]
    return config.prior.IS_LEARNT and (is_other_device or (would_emulate and is_other_processor))


def _train(context: RunContext, split: Split) -> Artifact:
    """Return the weights of a new training, whose posterior may choose a scale or a stage's prior."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        run_method(context, split, folder)
        return read_weights_file(folder.weights)


def _first_difference(stored: dict[str, torch.Tensor], found: dict[str, torch.Tensor]) -> str | None:
    for name in sorted(name for name in stored.keys() | found.keys() if not name.startswith("posterior.")):
        if name not in stored or name not in found or not torch.equal(stored[name], found[name]):
            return name
    return None
