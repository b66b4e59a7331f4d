"""`genomic-hf variants`."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from genomic_hf.common import files
from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import is_main, note_once, progress_bar
from genomic_hf.common.tables import write_table
from genomic_hf.data.windows import batches
from genomic_hf.genome import vcf
from genomic_hf.genome.genome import Genome
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.genome.names import NameMatcher
from genomic_hf.inference.journal import Journal, Record, resumable
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_file
from genomic_hf.models.pretrained import class_of
from genomic_hf.tasks.variants.heat_map import MOST_BASES, heat_map
from genomic_hf.tasks.variants.likelihood import LikelihoodScorer
from genomic_hf.tasks.variants.options import VariantOptions
from genomic_hf.tasks.variants.sites import SCORED, Site, sites_of, substitutions, survey
from genomic_hf.tasks.variants.splicing import SpliceScorer

_ENDING = re.compile(r"\.(vcf|vcf\.gz|tsv)$", re.IGNORECASE)
_UNSCORED = {"unscored": ("String", "Why genomic_hf did not score the allele")}
Scored = Iterator[tuple[Site, np.ndarray]]  # with a row of values for each allele that is scored


class Source(NamedTuple):
    variants: Callable[[], Iterable[vcf.Variant]]
    header: list[bytes]
    key: Any  # changes with the variants


def score_variants(name: str, options: VariantOptions, device: DeviceOptions) -> None:
    _check(options)
    matcher = NameMatcher(Genome.from_fasta(options.fasta or EXAMPLE_FASTA), options.aliases)
    request = ModelRequest(name, device)
    task, window = _task_and_window(request, options)
    picture = _ENDING.sub(".svg", Path(str(options.output)).name)
    with (
        output_file(options, [picture] if options.saturate else []) as output,
        _source(options, matcher) as source,
    ):
        origin = options.vcf or options.saturate
        count, notes = survey(sites_of(source.variants(), matcher, window), matcher, origin)
        note_once(
            *([] if options.fasta else ["No --fasta was given, so this is the example."]), *notes
        )
        model = request.load(class_of(task))
        scorer = (
            SpliceScorer(model, options.distance) if task == "genes" else LikelihoodScorer(model)
        )
        size = device.batch_size or max(request.batch_size(model, window) // 2, 1)
        aliases = options.aliases and files.file_digest(Path(options.aliases).expanduser())
        genome = matcher.genome.checksum, matcher.genome.headers, aliases
        work = source.key, genome, window, options.distance, size
        journal = request.journal(output.progress, model, *work)
        sites = batches(sites_of(source.variants(), matcher, window), size)
        scored = _scored(sites, scorer, matcher.genome, journal, count)
        if not is_main():
            deque(scored, maxlen=0)
            return
        with output.staged() as staged:
            if options.saturate:
                scored = _drawing(scored, staged / picture, options.saturate, task)
            _write(staged / output.path.name, source.header, scorer.fields, scored)
    print(f"Wrote {' and '.join(str(output.folder / name) for name in output.names)}.")


def _check(options: VariantOptions) -> None:
    if bool(options.vcf) == bool(options.saturate):
        raise InputError("Give either --vcf or --saturate.")
    if options.vcf and not options.fasta:
        raise InputError("Give the genome that the variants are on with --fasta.")
    if not _ENDING.search(options.output or ""):
        raise InputError("--output must be given, and end in .vcf, .vcf.gz or .tsv.")


def _task_and_window(request: ModelRequest, options: VariantOptions) -> tuple[str, int]:
    task = request.stored.task or "next_base"
    if task not in ("next_base", "genes"):
        raise InputError(
            f"{request.name} is trained for {task}. Variants need a language model, such as its "
            "base, or a gene finder."
        )
    own = (request.stored.settings.get("task_settings") or {}).get("window")
    window, context = (
        options.window or own or request.config.default_window,
        request.config.max_position_embeddings,
    )
    if window > max(context, own or 0):
        note_once(
            f"Warning: --window is above the {context:,} bases that the model was trained on."
        )
    return task, window


@contextmanager
def _source(options: VariantOptions, matcher: NameMatcher) -> Iterator[Source]:
    if options.vcf:
        with vcf.open_variants(options.vcf) as file:
            yield Source(file.variants, file.header(), files.file_digest(file.sites))
        return
    span, *others = matcher.spans(str(options.saturate))
    if others or not matcher.genome.known_bases(span):
        raise InputError("--saturate takes one region, which is not all N.")
    if span.length > MOST_BASES:
        note_once(f"The heat map will show the first {MOST_BASES:,} bases.")
    yield Source(lambda: substitutions(matcher, span), [vcf.FORMAT_LINE, vcf.COLUMNS], span)


def _scored(
    groups: Iterator[list[Site]], scorer: Any, genome: Genome, journal: Journal, count: int
) -> Scored:
    def start(sites: list[Site]) -> Callable[[], list[Record]]:
        wanted = [site for site in sites if site.window]
        rows = [site.sequences(genome.fetch(*site.window[2:])) for site in wanted if site.window]
        results: Any = scorer.start(wanted, rows) if wanted else list

        def collect() -> list[Record]:
            values = iter(results())
            return [{"values": next(values) if site.window else np.zeros((0, 1))} for site in sites]

        return collect

    with progress_bar("Scoring", count, "record") as bar:
        for site, record in resumable(groups, start, journal):
            yield site, record["values"]
            bar.update()


def _drawing(scored: Scored, path: Path, region: str, task: str) -> Scored:
    drawn: list[tuple[vcf.Variant, list[float]]] = []
    for site, values in scored:
        if not drawn or site.variant.position - drawn[0][0].position < MOST_BASES:
            drawn.append((site.variant, values[:, :4].max(1).tolist()))
        yield site, values
    what = "largest change of a splice site" if task == "genes" else "log-likelihood ratio"
    path.write_text(heat_map(f"{region}: {what}", drawn), encoding="utf-8")


def _write(path: Path, header: list[bytes], fields: dict[str, Any], scored: Scored) -> None:
    def cells(site: Site, values: np.ndarray) -> Iterator[list[Any]]:
        rows = iter(values.tolist())
        for status in site.statuses:
            row = next(rows) if status == SCORED else [None] * len(fields)
            pairs = zip(row, fields.values(), strict=True)
            yield [int(x) if kind == "Integer" and x is not None else x for x, (kind, _) in pairs]

    def info(site: Site, values: np.ndarray) -> dict[str, list[str]]:
        found = {}
        if site.window:
            columns = zip(*cells(site, values), strict=True)
            found = {key: list(map(_as_text, x)) for key, x in zip(fields, columns, strict=True)}
        if set(site.statuses) - {SCORED}:
            found["unscored"] = ["." if status == SCORED else status for status in site.statuses]
        return found

    if path.suffix.lower() != ".tsv":
        records = ((site.variant, info(site, values)) for site, values in scored)
        vcf.write_vcf(path, header, fields | _UNSCORED, records)
        return
    rows = (
        (*site.variant[:4], allele, *row, status)
        for site, values in scored
        for allele, row, status in zip(
            site.variant.alternates, cells(site, values), site.statuses, strict=True
        )
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        write_table(file, ["chrom", "pos", "id", "ref", "alt", *fields, "status"], rows)


def _as_text(value: float | None) -> str:
    return "." if value is None else str(value) if isinstance(value, int) else f"{value:.6f}"
