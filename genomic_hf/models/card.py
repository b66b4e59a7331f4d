"""The model card, written from a saved folder's configs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from genomic_hf.files import read_json
from genomic_hf.models import sources
from genomic_hf.score_tables import SCORE_TITLES, format_score

_EXON_USAGE = """```python
from transformers import pipeline

import genomic_hf  # registers the model and the pipeline

find_exons = pipeline("exon-classification", model={name})
print(find_exons("ATGGCTTCTTCTATGCTCTCTTCCGCTACTATGGTTGCCTCTCCGGCTCAGGCCACTATGGTCGCTCCT" * 4))
```

For a whole genome, run `genomic-hf predict` with this model and `--fasta`."""
_NEXT_BASE_USAGE = """```python
import genomic_hf

model = genomic_hf.Evo2ForCausalLM.from_pretrained({name})
tokenizer = genomic_hf.Evo2Tokenizer()
print(tokenizer.decode(model.generate(**tokenizer("ACGT", return_tensors="pt"), max_new_tokens=8)))
```"""


def model_card(folder: Path, repo_id: str | None = None) -> str:
    """Without a `repo_id`, the snippet is for running inside the folder."""
    config = sources.stored_config(folder)
    training = config.get("exon_training") or {}
    for_exons = sources.is_exon_model(folder)
    base, kind = training.get("base_model"), "model"
    if sources.is_adapter(folder) or sources.is_head(folder):
        named = read_json(sources.base_file(folder)).get("base_model_name_or_path")
        base = sources.public_name(named, config.get("release"))
        kind = "LoRA adapter" if sources.is_adapter(folder) else "head on frozen embeddings"
    data = ModelCardData(
        base_model=base,
        library_name="peft" if sources.is_adapter(folder) else "transformers",
        license="apache-2.0",
        pipeline_tag="token-classification" if for_exons else "text-generation",
        tags=["evo2", "genomics", "dna", "genomic_hf"],
    )
    purpose = (
        "marks each base of a DNA sequence as exon or not"
        if for_exons
        else "predicts the next base"
    )
    origin = f"Its base model is `{base}`." if base else "It names no public base model."
    parts = [
        f"---\n{data.to_yaml()}\n---",
        f"# Evo 2 {'exon' if for_exons else 'next-base'} {kind}",
        f"This {kind} {purpose}. It was made with `genomic_hf`. {origin}",
        *[sources.DEMO_NOTICE] * (base == sources.DEMO),
        "## Use",
        (_EXON_USAGE if for_exons else _NEXT_BASE_USAGE).format(name=f'"{repo_id or "."}"'),
        *_data_section(training),
        *_metrics_section(training.get("metrics") or {}),
        "## Licence",
        "Apache-2.0, as Evo 2 is. The training data may have terms of its own.",
    ]
    return "\n\n".join(parts) + "\n"


def _data_section(training: dict[str, Any]) -> list[str]:
    if not training.get("splits"):
        return []
    rows = ["| Split | Sequences | Bases | Exonic |", "| --- | --- | --- | --- |"]
    for name in filter(training["splits"].get, ("train", "validation", "test")):
        split = training["splits"][name]
        share = split["exonic"] / max(split["bases"] - split["unknown"], 1)
        cells = (
            name,
            _as_text(split["names"]),
            f"{split['bases']:,}",
            f"{share:.1%}" if share else "-",
        )
        rows.append(f"| {' | '.join(cells)} |")
    files = ", ".join(map(_as_text, training["files"]))
    settings = [
        f"{k} {_as_text(str(training[k]))}" for k in ("feature", "quantize") if training.get(k)
    ]
    return ["## Data", f"From {'; '.join([files, *settings])}.", "\n".join(rows)]


def _metrics_section(metrics: dict[str, Any]) -> list[str]:
    titles = {
        name: title for name, title in (SCORE_TITLES | {"loss": "loss"}).items() if name in metrics
    }
    if not titles:
        return []
    rows = titles.values(), ["---"] * len(titles), [format_score(metrics[name]) for name in titles]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return ["## Results on the test split", table, "Other species may score much lower."]


def _as_text(text: str) -> str:
    """Character references, so that a sequence's or a file's name cannot become markup."""
    markup = r"[^\w ,.:/-]|:(?=/)|(?<=www)\.|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])"
    return re.sub(markup, lambda match: f"&#{ord(match[0])};", text)
