"""What a run says before its first step."""

from __future__ import annotations

from wgtensor import distributed, dtypes
from wgtensor.errors import format_bytes
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.planning import Plan
from wgtensor.training.reporting import Reporter
from wgtensor.training.request import Request
from wgtensor.training.settings import Settings
from wgtensor.training.trainer import Trainer


def announce(request: Request, plan: Plan, trainer: Trainer, tokenizer: Tokenizer | None, reporter: Reporter) -> None:
    settings, data = plan.settings, plan.data
    rows = _model_rows(settings, trainer)
    if data is not None:
        ranks = distributed.size()
        tokens = settings.batch_size * settings.seq_len * settings.accumulate * ranks
        rows |= {
            "tokenizer": tokenizer.name if tokenizer else "none, so samples are token numbers",
            **data.describe(settings.seq_len),
            "batch size B": settings.batch_size,
            "sequence length T": settings.seq_len,
            "tokens per step": f"{tokens:,} (accumulation {settings.accumulate}, ranks {ranks})",
        }
    rows["steps"] = f"{settings.steps} ({plan.steps_per_epoch or 'an unknown number'} make an epoch)"
    rows |= _step_rows(settings, has_validation=(data.val if data else request.val_data) is not None)
    rows = {label: value for label, value in rows.items() if label.replace(" ", "_") not in request.replaced_settings}
    reporter.settings(rows | {"output": request.out or "none; add --out DIR to keep the model"})
    if request.show_example and data is not None:
        reporter.note(data.example(tokenizer))
    values = [each._storage.value for each in trainer.model.parameters()]
    weights = sum(dtypes.device_bytes(each.size, each.dtype) for each in values)
    reporter.note(f"allocated {format_bytes(weights)} for model parameters")
    if plan.peak_bytes is not None:
        reporter.note(
            f"a step needs about {format_bytes(plan.peak_bytes)} of memory, with gradients and optimiser state"
        )
    if request.resume:
        again = "no checkpoint was saved, so starting again"
        reporter.note(f"resuming after step {plan.checkpoint.step}" if plan.checkpoint else again)


def _model_rows(settings: Settings, trainer: Trainer) -> dict[str, object]:
    model = trainer.model
    name = settings.model or type(model).__name__
    rows: dict[str, object] = {"model": name + (", from random weights" if settings.from_scratch else "")}
    if settings.model is not None:
        config = model.config
        rows["shape"] = (
            f"{config.num_hidden_layers} layers, {config.num_attention_heads} heads, {config.hidden_size} channels, "
            f"{config.context_length} positions, vocabulary {config.vocab_size}"
        )
    parameters = f"{sum(each.size for each in model.parameters()):,}"
    if settings.lora:
        trained = sum(each.size for each in trainer.trained.values())
        parameters += f", of which LoRA of rank {settings.lora} trains {trained:,}"
        targets = ", ".join(settings.lora_targets or ["every linear layer"])
        rows["LoRA"] = f"alpha {settings.lora_alpha or settings.lora:g}, on {targets}, over {settings.weights} weights"
    return rows | {"parameters": parameters}


def _step_rows(settings: Settings, has_validation: bool) -> dict[str, object]:
    schedule = "constant" if settings.schedule == "constant" else f"cosine to {settings.final_lr_fraction:g} of that"
    warmup = f"{settings.warmup} warm-up steps, then " if settings.warmup else ""
    validation = samples = "off"
    if has_validation and settings.val_every and settings.val_batches:
        validation = f"every {settings.val_every} steps, on at most {settings.val_batches} batches"
    if settings.sample_every and settings.sample_tokens:
        samples = f"every {settings.sample_every} steps, {settings.sample_tokens} long"
    return {
        "learning rate": f"{settings.learning_rate:g}, {warmup}{schedule}",
        "weight decay": f"{settings.weight_decay:g}",
        "gradient clipping": settings.clip or "off",
        "dropout": settings.dropout or "off",
        "precision": settings.precision + (", recomputing activations" if settings.recompute else ""),
        "seed": settings.seed,
        "validation": validation + (", keeping the best weights" if settings.keep_best else ""),
        "samples": samples,
    }
