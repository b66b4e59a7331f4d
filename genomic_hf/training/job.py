"""What the training commands share: check everything cheap first, then load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from peft import LoraConfig
from transformers import set_seed

from genomic_hf.data.corpus import Corpus
from genomic_hf.errors import InputError, exit_on_input_error, out_of_memory_advice
from genomic_hf.flags import parse_flags
from genomic_hf.launch.devices import device_kind, launched_devices
from genomic_hf.launch.memory import Workload
from genomic_hf.launch.plan import check_fits, deepspeed_config_for
from genomic_hf.models import sources
from genomic_hf.models.configuration import Evo2Config
from genomic_hf.models.lora import lora_targets
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.models.releases import needs_fp8
from genomic_hf.ops.fp8 import choose_fp8_backend
from genomic_hf.options import LoraOptions, ModelOptions
from genomic_hf.ranks import gather, note_once, together
from genomic_hf.training import run_folder
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.checkpoints import find_checkpoint
from genomic_hf.training.saving import open_hub_repository


class Job:
    """Keyword arguments are the command's flags."""

    name: ClassVar[str]
    flag_groups: ClassVar[tuple[type, ...]]
    args: ExonTrainingArguments

    def __init__(self, options: ModelOptions, own_data: bool) -> None:
        self.model_name = sources.chosen_model(options, own_data)
        self.config: Evo2Config = sources.backbone_config(self.model_name)
        self.quantize = None if options.quantize == "none" else options.quantize
        self.fp8 = options.fp8
        check_quantize(self.quantize)

    @classmethod
    @contextmanager
    def from_command_line(
        cls, description: str | None = None, argv: Sequence[str] | None = None
    ) -> Iterator[Self]:
        """Inside the block, a user's mistake or a lack of memory exits 2 with a short message."""
        with exit_on_input_error(), out_of_memory_advice():
            yield cls(**parse_flags(argv, cls.flag_groups, description, training=True))

    def _set_up(
        self, given: dict[str, Any], defaults: dict[str, Any], corpus: Corpus, work: Workload
    ) -> None:
        device = device_kind(bool(given.get("use_cpu")))
        defaults = {"bf16": None if self.config.is_small else True, **defaults}
        batch = (defaults | given).get("per_device_train_batch_size", 1)
        work = replace(work, batch=batch, checkpointing=not self.config.is_small)
        strategy = deepspeed_config_for(work, launched_devices(device))
        self.args = args = ExonTrainingArguments.with_defaults(defaults, strategy, **given)
        if "output_dir" not in given:
            args.output_dir = str(
                gather(run_folder.default_output_dir(self.name, args.resume_from_checkpoint))[0]
            )
        note_once(*corpus.summary(), *[sources.DEMO_NOTICE] * (self.model_name == sources.DEMO))
        if needs_fp8(self.config):
            backend = choose_fp8_backend(self.fp8 or self.config.fp8, args.device)
            note_once(
                f"FP8 projections: {backend}. `genomic-hf verify` checks them on this device."
            )
        self._check_strategy()
        with together():
            self._check_output_dir()
            if not args.skip_memory_check:
                self._check_memory(work)
        if args.push_to_hub:
            open_hub_repository(args)
            if not sources.public_name(self.model_name):
                note_once("The base model is a local folder, so the upload will not name it.")

    def _check_output_dir(self) -> None:
        folder, wanted = Path(self.args.output_dir), self.args.resume_from_checkpoint
        if folder.resolve() == Path(self.model_name).resolve():
            raise InputError(f"--output_dir {folder} is the base model's own folder.")
        checkpoint = find_checkpoint(wanted, folder, quiet=True) if wanted else None
        run_folder.check_output_dir(folder, self.args.overwrite_output_dir, checkpoint)

    def _check_strategy(self) -> None:
        if self.quantize and self.args.zero_stage == 3:
            raise InputError(
                "ZeRO-3 cannot shard quantised weights. Use ZeRO-2, or drop --quantize."
            )

    def _check_memory(self, work: Workload) -> None:
        args = self.args
        chosen = args.checkpointing_was_chosen
        work = replace(
            work,
            batch=args.train_batch_size,
            element_size=args.dtype.itemsize,
            checkpointing=args.activation_checkpointing if chosen else work.checkpointing,
        )
        check_fits(work, args.strategy, launched_devices(args.device.type))

    def _load(self, model_class: Any, **options: Any) -> Any:
        """Seeded, so that new weights are the same on every rank and in every run."""
        options = {"dtype": self.args.dtype, "quantize": self.quantize, "fp8": self.fp8, **options}
        if self.quantize or (self.args.zero_stage != 3 and self.args.device.type != "cpu"):
            options["device_map"] = {"": self.args.device}
        with together():
            sources.model_folder(self.model_name)  # Any download and conversion happen here.
        set_seed(self.args.seed)
        with expecting_new_head():
            model = model_class.from_pretrained(self.model_name, **options)
        set_seed(self.args.seed)
        return model


def lora_config(options: LoraOptions, blocks: Sequence[str]) -> LoraConfig:
    wanted = options.target_modules
    names = None if wanted is None else [name.strip() for name in wanted.split(",") if name.strip()]
    return LoraConfig(
        r=options.lora_rank,
        lora_alpha=options.lora_alpha,
        lora_dropout=options.lora_dropout,
        target_modules=lora_targets(blocks, names),
    )
