"""What `ExonTrainer`, the data and the embedding cache add to the model's own work."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import torch
from transformers import TrainerCallback

from genomic_hf import (
    Evo2ForExonClassification,
    Evo2PeftModel,
    ExonClassifier,
    ExonTrainer,
    ExonTrainingArguments,
    embed_dataset,
    load_exon_dataset,
)
from genomic_hf.data.collator import collate
from genomic_hf.models.pretrained import expecting_new_head


class BareLoop(TrainerCallback):
    """After each Trainer step, times a bare step of the same model on a batch in memory."""

    def __init__(self, batch: dict[str, torch.Tensor]) -> None:
        self.batch, self.resumed = batch, time.perf_counter()
        self.pairs: list[tuple[float, float]] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        start, model, optimizer = (
            time.perf_counter(),
            objects["model"],
            objects["optimizer"].optimizer,
        )
        model(**self.batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        end = time.perf_counter()
        self.pairs.append((start - self.resumed, end - start))
        self.resumed = end


class TimedTrainer(ExonTrainer):
    waited = 0.0

    def get_batch_samples(self, batches: Iterator, *args: Any) -> Any:
        start = time.perf_counter()
        samples = super().get_batch_samples(batches, *args)
        self.waited += time.perf_counter() - start
        return samples


def compare(title: str, model: Any, dataset: Any, batch_size: int, steps: int) -> None:
    bare = BareLoop(collate([dataset[row] for row in range(batch_size)]))
    with tempfile.TemporaryDirectory() as folder:
        args = ExonTrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=batch_size,
            save_strategy="no",
            logging_steps=20,
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = TimedTrainer(model, args, train_dataset=dataset, callbacks=[bare])
        trainer.train()
    ratio = median(full / plain for full, plain in bare.pairs[1:])
    waiting = trainer.waited / sum(full for full, _ in bare.pairs)
    print(
        f"{title}: {ratio:.3f} x the bare step ({1 / ratio:.0%} of its speed); "
        f"data takes {waiting:.1%}"
    )


def main() -> None:
    windows = load_exon_dataset(chromosomes="chr1_a:1-200000")["train"]
    with expecting_new_head():
        model = Evo2PeftModel(Evo2ForExonClassification.from_pretrained("demo"))
    compare("LoRA on demo", model, windows, 2, 40)
    embedded = embed_dataset(windows, device="cpu")
    compare("Head on the warm cache", ExonClassifier.for_dataset(embedded), embedded, 32, 200)


if __name__ == "__main__":
    main()
