"""Takes a run from its flags to its first step."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import wgtensor as wg
from wgtensor import distributed, models, nn
from wgtensor.errors import format_bytes
from wgtensor.models._hub import CONFIG
from wgtensor.models._loading import read_config
from wgtensor.training.loop import Loop
from wgtensor.training.planning import Plan, plan_new_run, plan_resumed_run
from wgtensor.training.reporting import Reporter
from wgtensor.training.run.checkpoint import load_checkpoint
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.run.output import Output
from wgtensor.training.settings import DATA_FIELDS, SIZES, TINY, Settings, anchored, is_path
from wgtensor.training.trainer import Trainer


def train(given: Mapping[str, Any], out: Path | None, reporter: Reporter, *, resume: bool, overwrite: bool) -> int:
    """Runs with the settings that the user gave by name. Returns the signal that stopped it early, or zero."""
    # A missing adapter should not wait to be noticed until a corpus has been tokenized.
    wg.current_device()
    given = _preferring_folders(given, out)
    with ExitStack() as cleanup:
        plan = tokenizer = folder = None
        if distributed.rank() == 0:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wgtensor-")))
            if out is not None:
                folder = RunFolder(out)
                cleanup.enter_context(folder.locked())
            if resume and folder:
                if "log_file" in given and anchored(given)["log_file"] != folder.recall().settings.log_file:
                    _check_log(given["log_file"], overwrite=False)
                plan, tokenizer = plan_resumed_run(given, folder, distributed.size(), scratch, reporter)
            else:
                _check_outputs(given, folder, overwrite)
                plan, tokenizer = plan_new_run(given, folder, distributed.size(), scratch, reporter)
        plan = distributed.broadcast(plan)
        assert plan is not None
        trainer, step = _start(plan)
        reporter.settings(_describe(plan, trainer, tokenizer.name if tokenizer else None, out))
        with _explaining_memory(plan.settings):
            _check_memory(trainer, reporter)
        if resume:
            reporter.note(f"resuming after step {step}" if step else "no checkpoint was saved, so starting again")
        elif folder is not None:
            # Only now is an older run given up: all that could refuse this one has passed.
            folder.begin(tokenizer, None if plan.settings.tokenizer else trainer.model.source)
        output = Output(plan, folder, reporter, step)
        with _explaining_memory(plan.settings):
            return Loop(plan, trainer, tokenizer, output, reporter, step).run()


def _preferring_folders(given: Mapping[str, Any], out: Path | None) -> Mapping[str, Any]:
    """A model folder that is called "tiny", say, wins over the built-in model, unless it is the run's own."""
    folder = Path(given.get("model", ""))
    if (
        given.get("model") in (TINY, *SIZES)
        and (folder / CONFIG).exists()
        and folder.resolve() != (out and out.resolve())
    ):
        return {**given, "model": str(folder.resolve())}
    return given


def _check_outputs(given: Mapping[str, Any], folder: RunFolder | None, overwrite: bool) -> None:
    sources = [path for name in DATA_FIELDS for path in given.get(name, ())]
    if folder is not None:
        folder.check_apart_from(sources + ([given["model"]] if is_path(given.get("model", "")) else []))
        if not overwrite:
            folder.check_unused()
    if "log_file" in given:
        _check_log(given["log_file"], overwrite)


def _check_log(name: str, overwrite: bool) -> None:
    log = Path(name).expanduser()
    if log.is_dir():
        raise IsADirectoryError(f"{log}: -o names a log file, as in llm.c; for a run's folder, use --out")
    if not log.parent.is_dir():
        raise FileNotFoundError(f"{log}: the log file's folder does not exist")
    if log.is_file() and log.stat().st_size and not overwrite:
        raise FileExistsError(f"{log} already exists. Choose another -o, or add --overwrite to a new run")


def _start(plan: Plan) -> tuple[Trainer, int]:
    """The trainer, and the steps that it has already taken."""
    settings = plan.settings
    for path in plan.data.paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: every host needs the data, and --out, on a shared file system")
    # This refuses an adapter without float16 before any weights are loaded.
    with wg.autocast(settings.precision == "mixed"):
        wg.random.seed(settings.seed)
    trainer = Trainer(_build_model(plan), settings)
    step = load_checkpoint(plan.checkpoint, trainer) if plan.checkpoint else 0
    if step > settings.steps:
        raise ValueError(f"cannot resume: the run has already taken {step} steps, more than --steps {settings.steps}")
    distributed.broadcast_parameters(trainer.model.parameters())
    # The second word is the unused half of the seed, so this gives each rank its own dropout.
    state = wg.random.get_state()
    state[1] = distributed.rank()
    wg.random.set_state(state)
    return trainer, step


def _build_model(plan: Plan) -> models.LanguageModel:
    settings = plan.settings
    if plan.checkpoint:
        with nn.init.skipped():
            model = models.from_config(plan.config)
    elif settings.from_scratch:
        model = models.from_config(plan.config)
    else:
        dropout = dict.fromkeys(read_config(settings.model)._dropout_fields, settings.dropout)
        model = models.from_pretrained(settings.model, **dropout)
    if settings.lora:
        models.add_lora(model, settings.lora)
    model.gradient_checkpointing = settings.recompute
    return model.train()


@contextmanager
def _explaining_memory(settings: Settings) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        halved = f"-b {settings.batch_size // 2} --accumulate {2 * settings.accumulate}"
        remedies = {
            f"a smaller batch with more accumulation, such as {halved}": settings.batch_size > 1,
            "a shorter -t": True,
            "--recompute": not settings.recompute,
            "--precision mixed": settings.precision != "mixed",
            "--lora 8": not settings.lora and not settings.from_scratch,
        }
        raise MemoryError(
            f"a batch of -b {settings.batch_size} -t {settings.seq_len} does not fit in memory: {error}. "
            f"Try {'; or '.join(remedy for remedy, applies in remedies.items() if applies)}"
        ) from None


def _check_memory(trainer: Trainer, reporter: Reporter) -> None:
    weights = sum(4 * each.size for each in trainer.model.parameters())
    reporter.note(f"allocated {format_bytes(weights)} for model parameters")
    needed, budget = trainer.bytes_needed(), wg.memory_stats()["budget_bytes"]
    if budget is not None and needed > budget:
        raise MemoryError(f"a step needs {format_bytes(needed)}, and the adapter has {format_bytes(budget)}")
    reporter.note(f"a step needs about {format_bytes(needed)} of memory, with gradients and optimiser state")


def _describe(plan: Plan, trainer: Trainer, tokenizer: str | None, out: Path | None) -> dict[str, object]:
    settings, config = plan.settings, trainer.model.config
    parameters = f"{sum(each.size for each in trainer.model.parameters()):,}"
    if settings.lora:
        parameters += (
            f", of which LoRA of rank {settings.lora} trains {sum(p.size for p in trainer.trained.values()):,}"
        )
    schedule = "constant" if settings.schedule == "constant" else f"cosine to {settings.final_lr_fraction:g} of that"
    warmup = f"{settings.warmup} warm-up steps, then " if settings.warmup else ""
    validation = f"every {settings.val_every} steps, on at most {settings.val_batches} batches"
    return {
        "model": settings.model + (", from random weights" if settings.from_scratch else ""),
        "shape": f"{config.num_hidden_layers} layers, {config.num_attention_heads} heads, {config.hidden_size} "
        f"channels, {config.max_position_embeddings} positions, vocabulary {config.vocab_size}",
        "parameters": parameters,
        "tokenizer": tokenizer or "none, so samples are token numbers",
        **plan.data.describe(settings.seq_len),
        "batch size B": settings.batch_size,
        "sequence length T": settings.seq_len,
        "tokens per step": f"{plan.rows * settings.seq_len:,} (accumulation {settings.accumulate}, ranks {plan.ranks})",
        "steps": f"{settings.steps} ({plan.steps_per_epoch} make an epoch)",
        "learning rate": f"{settings.learning_rate:g}, {warmup}{schedule}",
        "weight decay": f"{settings.weight_decay:g}",
        "gradient clipping": settings.clip or "off",
        "dropout": settings.dropout or "off",
        "precision": settings.precision + (", recomputing activations" if settings.recompute else ""),
        "seed": settings.seed,
        "validation": validation if settings.validates and plan.data.val else "off",
        "samples": f"every {settings.sample_every} steps, {settings.sample_tokens} long" if settings.samples else "off",
        "output": out or "none; add --out DIR to keep the model",
    }
