"""A training command: check everything cheap, load, train, test once, save and push."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from peft import LoraConfig
from transformers import set_seed

from genomic_hf.architecture.configuration import Tap
from genomic_hf.architecture.releases import DEMO_NOTICE
from genomic_hf.common import files
from genomic_hf.common.claims import Claim
from genomic_hf.common.errors import InputError, exit_on_mistake
from genomic_hf.common.flags import show_training_help, take
from genomic_hf.common.options import Defaults
from genomic_hf.common.ranks import gather, is_main, leave, note_once, together
from genomic_hf.common.scores import overall_scores
from genomic_hf.hub import sources
from genomic_hf.inference.report import Outcome
from genomic_hf.launch.devices import device_kind, launched_devices, with_free_memory
from genomic_hf.launch.memory import Workload, saves_less, with_least_recomputation
from genomic_hf.launch.plan import check_fits, deepspeed_config_for
from genomic_hf.models.adapters import with_lora
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.models.two_strand import Evo2TwoStrandModel
from genomic_hf.ops.dispatch import check_implementation
from genomic_hf.ops.fp8 import choose_fp8_backend
from genomic_hf.training import saving
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.flags import parse_training_flags
from genomic_hf.training.run_folder import (
    UNCALIBRATED,
    RunFolder,
    claim_default_folder,
    find_resume_point,
)
from genomic_hf.training.start import Start
from genomic_hf.training.task import Task
from genomic_hf.training.trainer import GenomeTrainer


class Job:
    """A subclass names its task, and its flags for the data, the model and the tuning.

    Keyword arguments are those flags, and `ExonTrainingArguments`.
    """

    task: ClassVar[Task]
    name: ClassVar[str]  # of its folder in `outputs`
    flag_groups: ClassVar[tuple[type, type, type]]
    defaults: ClassVar[Defaults]
    args: ExonTrainingArguments
    _claim: Claim | None = None

    def __init__(self, **given: Any) -> None:
        options: list[Any] = [take(group, given) for group in self.flag_groups]
        self.data, backbone, self.options = options
        self.start = Start(sources.chosen_model(backbone, self.data.has_own_files))
        self.model_name, self.config = self.start.base, self.start.config
        self.quantize = None if backbone.quantize == "none" else backbone.quantize
        self.fp8, self.ops = backbone.fp8, backbone.ops_implementation
        check_quantize(self.quantize)
        self.taps = self._taps(getattr(backbone, "layer", None))
        blocks = self.taps[-1].block + 1 if self.taps else self.config.num_hidden_layers
        self.lora = self._lora_config(self.config.blocks[:blocks])
        self.prepared = self.task.read_data(self.data, self.config)
        self.dataset, self.window = self.prepared.dataset, self.prepared.window
        self.corpus = self.prepared.corpus
        work = Workload(
            self.config,
            blocks,
            self.window,
            batch=1,
            lora_rank=self.lora and self.lora.r,
            quantize=self.quantize,
            next_base=not self.taps,
        )
        try:
            self._set_up(given, work)
        except BaseException:
            self._release()
            raise

    @classmethod
    @contextmanager
    def from_command_line(
        cls, description: str | None = None, argv: Sequence[str] | None = None
    ) -> Iterator[Self]:
        """Inside the block, a user's mistake or a lack of memory exits 2 with a short message."""
        argv = sys.argv[1:] if argv is None else argv
        with exit_on_mistake():
            show_training_help(argv, cls.flag_groups, description, cls.defaults)
            job = cls(**parse_training_flags(argv, cls.flag_groups))
            try:
                yield job
                leave()
            finally:
                job._release()

    def load_model(self) -> Any:
        """With its adapter, unless all weights are trained."""
        if self.lora:
            model = with_lora(self._load(self.args.dtype), self.lora, not self.args.deepspeed)
            self.start.load_adapter_into(model)
            return model
        # Small updates vanish in bfloat16 weights, unless DeepSpeed keeps a float32 copy.
        model = self._load(self.args.dtype if self.args.deepspeed else torch.float32)
        model.config.release = None
        if self.args.deepspeed:
            note_once("Long filters' poles and residues stay frozen: DeepSpeed would round them.")
        else:
            model.model.train_modal_filters()
        return model

    def finish(self, trainer: GenomeTrainer) -> dict[str, Any]:
        """Test once, save the model with its report, and push it if asked."""
        return self._publish(trainer, self.task.test(trainer, self.prepared))

    def run(self) -> dict[str, Any]:
        trainer = self.task.trainer_class(
            self.load_model(), self.args, None, self.dataset["train"], self.dataset["validation"]
        )
        trainer.train()
        return self.finish(trainer)

    def _taps(self, layer: Any) -> list[Tap]:
        if not issubclass(self.task.model_class, Evo2TwoStrandModel):
            return []
        is_new = self.start.given.task != self.task.model_class.task
        if layer is None and is_new and self.config.is_small and self.defaults.small_layer:
            layer = min(self.defaults.small_layer, self.config.num_hidden_layers - 1)
        taps = Tap.parse_list(layer, self.config)
        if len(taps) > 1:
            raise InputError("This training reads one --layer; `train-head` compares several.")
        return taps

    def _trains_all_weights(self) -> bool:
        return getattr(self.options, "full", False)

    def _lora_config(self, blocks: list[str]) -> LoraConfig | None:
        if not self._trains_all_weights():
            own = self.defaults.small_lora if self.config.is_small else {}
            return self.start.lora_config(self.options, blocks, own)
        if self.quantize:
            raise InputError("Quantised weights cannot be trained. Drop --quantize, or use LoRA.")
        self.start.require_whole()
        return None

    def _training_defaults(self) -> dict[str, Any]:
        defaults = {"bf16": None if self.config.is_small else True}
        if self._trains_all_weights() and not self.config.is_small:
            return defaults | self.defaults.of(False) | {"learning_rate": 1e-5}
        return defaults | self.defaults.of(self.config.is_small)

    def _set_up(self, given: dict[str, Any], work: Workload) -> None:
        defaults, device = self._training_defaults(), device_kind(bool(given.get("use_cpu")))
        batch = (defaults | given).get("per_device_train_batch_size", 1)
        strategy = deepspeed_config_for(replace(work, batch=batch), launched_devices(device))
        self.args = args = ExonTrainingArguments.with_defaults(defaults, strategy, **given)
        args.is_for_a_job = True
        self._check_metric()
        note_once(*self.prepared.summary, *self._notes())
        if self.config.needs_fp8:
            backend = choose_fp8_backend(self.fp8 or self.config.fp8, args.device)
            note_once(f"FP8 projections: {backend}. `genomic-hf verify` checks them here.")
        check_implementation(self.ops, args.device)
        self._check_strategy()
        sizes = {"batch": args.train_batch_size, "element_size": args.dtype.itemsize}
        work = replace(work, **sizes, holds_scores=device == "mps")
        with together():
            self._plan_memory(work)
        if args.checkpointed_blocks is not None:
            args.checkpointed_blocks = max(gather(args.checkpointed_blocks))
        self._claim_output_dir()
        if args.push_to_hub:
            saving.open_hub_repository(args)
            if not sources.public_name(self.model_name):
                note_once("The base model is a local folder, so the upload will not name it.")

    def _check_metric(self) -> None:
        names = ("loss", *self.task.trainer_class.score_names)
        if (self.args.metric_for_best_model or "loss").removeprefix("eval_") not in names:
            raise InputError(f"--metric_for_best_model must be one of {', '.join(names)}.")

    def _check_strategy(self) -> None:
        if self.quantize and self.args.zero_stage == 3:
            raise InputError(
                "ZeRO-3 cannot shard quantised weights. Use ZeRO-2, or drop --quantize."
            )

    def _plan_memory(self, work: Workload) -> None:
        args, devices = self.args, launched_devices(self.args.device.type)
        work = replace(work, is_lean=saves_less(work, self.ops, args.device, args.dtype))
        if args.checkpointed_blocks is not None:
            work = replace(work, checkpointed=args.checkpointed_blocks)
        elif args.checkpointing_was_chosen:
            work = replace(work, checkpointed=None if args.activation_checkpointing else 0)
        else:
            free = with_free_memory(devices, args.device)
            work = with_least_recomputation(work, args.strategy, args.world_size, free)
            args.checkpointed_blocks = work.recomputed
        if not args.skip_memory_check:
            check_fits(work, args.strategy, devices)

    def _claim_output_dir(self) -> None:
        args, path = self.args, Path(self.args.output_dir)
        wanted = args.resume_from_checkpoint
        with together():
            if is_main():
                if "output_dir" not in args.explicit_flags:
                    path, self._claim = claim_default_folder(self.name, wanted)
                    args.output_dir = str(path)
                self._check_apart_from_start(path)
                if not path.is_file():
                    self._claim = self._claim or Claim(path)
                point = find_resume_point(wanted, path) if wanted else None
                RunFolder(path).check(args.overwrite_output_dir, point)
        args.output_dir = gather(args.output_dir)[0]

    def _check_apart_from_start(self, output_dir: Path) -> None:
        for folder in self.start.folders():
            is_checkpoint = folder.name.startswith(("checkpoint-", UNCALIBRATED))
            at_risk = (folder, folder.parent) if is_checkpoint else (folder,)
            if any(files.is_same(output_dir, path) for path in at_risk):
                raise InputError(f"--output_dir {output_dir} holds the base model's own files.")

    def _load(self, dtype: torch.dtype) -> Any:
        """Seeded, so that new weights are the same on every rank and in every run."""
        options = self.start.settings | self.prepared.settings
        options |= {"dtype": dtype, "quantize": self.quantize, "fp8": self.fp8 or self.config.fp8}
        options["ops_implementation"] = self.ops
        if self.taps:
            options["exon_layer"] = str(self.taps[0])
        if self.quantize or (self.args.zero_stage != 3 and self.args.device.type != "cpu"):
            options["device_map"] = {"": self.args.device}
        with together():
            sources.model_folder(self.model_name)  # Any download and conversion happen here.
        set_seed(self.args.seed)
        with expecting_new_head():
            model = self.task.model_class.from_pretrained(self.model_name, **options)
        set_seed(self.args.seed)
        return model

    def _notes(self) -> list[str]:
        return [DEMO_NOTICE] if self.config.from_demo else []

    def _publish(self, trainer: GenomeTrainer, outcome: Outcome) -> dict[str, Any]:
        folder, training = Path(self.args.output_dir), trainer.model.config.exon_training
        training["metrics"] = overall_scores(outcome.results)
        if self.corpus:
            training["splits"]["test"] = self.corpus.statistics("test")
        task, history = self.task.model_class.task, trainer.state.log_history
        trainer.publish(
            folder, lambda staged: outcome.write(staged, task, folder.name, self._notes(), history)
        )
        if is_main():
            print(*self._closing_lines(outcome), sep="\n", flush=True)
        if self.args.push_to_hub:
            saving.push(self.args, folder, saving.open_hub_repository(self.args))
        self._release()
        return outcome.results

    def _closing_lines(self, outcome: Outcome) -> list[str]:
        folder = shlex.quote(self.args.output_dir)
        advice = "" if outcome.report is None else "; open its report.html"
        lines = ["", *outcome.lines, *self._notes(), "", f"Saved in {folder}{advice}. Next:"]
        if self.prepared.next_input:
            lines.append(f"  genomic-hf predict {folder} {self.prepared.next_input}")
        return [*lines, f"  genomic-hf push {folder} USER/REPO"]

    def _release(self) -> None:
        if self._claim:
            self._claim.release()
