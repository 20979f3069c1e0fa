"""Takes a run from its request to its result."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import wgtensor as wg
from wgtensor import distributed, models, nn
from wgtensor.checking import first_use
from wgtensor.models._hub import CONFIG, locate
from wgtensor.models._loading import read_config
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.demo import look_back
from wgtensor.training.describing import announce
from wgtensor.training.feeding import DatasetFeed, Feed, OwnFeed
from wgtensor.training.loop import Loop, Result
from wgtensor.training.planning import Plan, Planning
from wgtensor.training.reporting import Reporter
from wgtensor.training.request import Request
from wgtensor.training.run.checkpoint import Progress, changing_state
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.run.output import Output
from wgtensor.training.settings import BUILT_IN, DATA_FIELDS, DEMO, anchored, is_path
from wgtensor.training.trainer import Trainer, adapt


def launch(request: Request, reporter: Reporter) -> tuple[Result, int]:
    """Also returns the signal that stopped the run early, or zero."""
    # A missing adapter should not wait to be noticed until a corpus has been tokenized.
    wg.current_device()
    with ExitStack() as cleanup:
        plan = planning = folder = None
        if distributed.rank() == 0:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wgtensor-")))
            if request.out is not None:
                folder = RunFolder(request.out)
                cleanup.enter_context(folder.locked())
                if request.resume:
                    cleanup.enter_context(folder.unchanged_if_refused())
            planning = Planning(request, scratch, reporter)
            plan = _plan(request, planning, folder)
        plan = distributed.broadcast(plan)
        assert plan is not None
        others = wg.memory_stats()["allocated_bytes"] or 0
        try:
            return _run(request, plan, planning.tokenizer if planning else None, folder, reporter)
        except MemoryError as error:
            if planning is None or planning.memory is None or plan.peak_bytes is None:
                raise
            cause = str(error)
        # Something else holds part of the device, so advice should fit in what this run was able to get. That
        # says little if it was refused at its first large request.
        reached = (wg.memory_stats()["peak_allocated_bytes"] or 0) - others
        limit = min(max(reached, plan.peak_bytes // 2), plan.peak_bytes - 1)
        raise planning.memory.refusal(plan.settings, cause, limit, is_resumed=request.resume)


def _plan(request: Request, planning: Planning, folder: RunFolder | None) -> Plan:
    given = _preferring_folders(request.given, request.out)
    if request.resume and folder:
        if "log_file" in given and anchored(given)["log_file"] != folder.recall().settings.log_file:
            _check_log(given["log_file"], overwrite=False)
        return planning.resumed_run(given, folder)
    if folder is not None:
        folder.check_apart_from(_sources(request, given))
        if not request.overwrite:
            folder.check_unused()
    if "log_file" in given:
        _check_log(given["log_file"], request.overwrite)
    return planning.new_run(given)


def _preferring_folders(given: Mapping[str, Any], out: Path | None) -> Mapping[str, Any]:
    """A model folder that is called "tiny", say, wins over the built-in model, unless it is the run's own."""
    folder = Path(given.get("model", ""))
    if given.get("model") in BUILT_IN and (folder / CONFIG).exists() and folder.resolve() != (out and out.resolve()):
        return {**given, "model": str(folder.resolve())}
    return given


def _sources(request: Request, given: Mapping[str, Any]) -> list[str | Path]:
    """What the run reads. For an adapter, that includes its base."""
    sources: list[str | Path] = [path for name in DATA_FIELDS for path in given.get(name, ())]
    if is_path(given.get("model", "")):
        sources += [given["model"], locate(given["model"])]
    if origin := getattr(request.model, "_origin", None):
        sources.append(origin.path)
    return sources


def _check_log(name: str, overwrite: bool) -> None:
    log = Path(name).expanduser()
    if log.is_dir():
        raise IsADirectoryError(f"{log}: -o names a log file, as in llm.c; for a run's folder, use --out")
    if not log.parent.is_dir():
        raise FileNotFoundError(f"{log}: the log file's folder does not exist")
    if log.is_file() and log.stat().st_size and not overwrite:
        raise FileExistsError(f"{log} already exists. Choose another -o, or add --overwrite to a new run")


def _run(
    request: Request, plan: Plan, tokenizer: Tokenizer | None, folder: RunFolder | None, reporter: Reporter
) -> tuple[Result, int]:
    feed = _feed(request, plan)
    trainer, progress = _start(request, plan)
    announce(request, plan, trainer, tokenizer, reporter)
    # Only now is anything written or given up: all that could refuse this run has passed.
    if folder is not None:
        if not request.resume:
            folder.begin(tokenizer, None if plan.settings.tokenizer else getattr(trainer.model, "source", None))
        folder.tidy(plan.data.paths if plan.data else ())
    with closing(Output(plan.record(request), folder, reporter)) as output:
        loop = Loop(trainer, feed, progress, output, reporter, tokenizer, request.callbacks)
        result = loop.run()
    return result, loop.stop.signal


def _feed(request: Request, plan: Plan) -> Feed:
    if plan.data is None:
        return OwnFeed(request.data, request.val_data, plan.settings)  # type: ignore[arg-type]
    for path in plan.data.paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: every host needs the data, and --out, on a shared file system")
    return DatasetFeed(plan.data, plan.settings)


def _start(request: Request, plan: Plan) -> tuple[Trainer, Progress]:
    wg.random.seed(plan.settings.seed)
    model = _build_model(plan) if request.model is None else request.model
    if isinstance(model, models.LanguageModel):
        adapt(model, plan.settings)
    if not model.training:
        model.train()
    model.zero_grad()
    trainer = Trainer(
        model,
        plan.settings,
        optimizer=request.optimizer,
        scheduler=request.scheduler,
        loss=request.loss,
        capture=request.capture,
    )
    progress = plan.checkpoint.restore(trainer) if plan.checkpoint else Progress()
    if distributed.size() > 1:
        first_use.impose(distributed.broadcast(first_use.choices(settle=True) if distributed.rank() == 0 else None))
    # Frozen weights that were read from files are alike on every rank already.
    is_loaded = getattr(model, "_origin", None) is not None
    distributed.broadcast_parameters((changing_state(trainer) if is_loaded else model.state_dict()).values())
    # The second word is the unused half of the seed, so this gives each rank its own dropout.
    state = wg.random.get_state()
    state[1] = distributed.rank()
    wg.random.set_state(state)
    return trainer, progress


def _build_model(plan: Plan) -> models.LanguageModel:
    settings, checkpoint, name = plan.settings, plan.checkpoint, str(plan.settings.model)
    if checkpoint and not checkpoint.base:
        with nn.init.skipped():
            return models.from_config(plan.config)
    if settings.from_scratch:
        model = models.from_config(plan.config)
        if name == DEMO and isinstance(model, models.GPT2):
            look_back(model)
        return model
    revision = checkpoint.base.revision_for(name) if checkpoint and checkpoint.base else None
    dropout = dict.fromkeys(read_config(name, revision)._dropout_fields, settings.dropout)
    return models.from_pretrained(name, settings.weights, revision, **dropout)
