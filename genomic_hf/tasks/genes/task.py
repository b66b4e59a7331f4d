"""The gene task's record."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DataOptions, EvaluateOptions, PredictOptions
from genomic_hf.common.ranks import note_once
from genomic_hf.data.corpus import Regions, training_corpus
from genomic_hf.data.readers import reader_of
from genomic_hf.data.window_dataset import window_datasets
from genomic_hf.genome.labels import EXAMPLE_FASTA, LabelledGenome, label_genome
from genomic_hf.inference.evaluating import evaluate_and_report, report_on
from genomic_hf.inference.genomes import leak_warnings, regions_to_evaluate, spans_to_predict
from genomic_hf.inference.journal import Journal
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_folder
from genomic_hf.inference.report import Outcome
from genomic_hf.inference.tiling import Tiler
from genomic_hf.tasks.genes.evaluation import by_sequence, compare, found_genes, reference_genes
from genomic_hf.tasks.genes.finder import GeneFinder, Settings
from genomic_hf.tasks.genes.labels import GeneLabeller
from genomic_hf.tasks.genes.model import Evo2ForGenePrediction
from genomic_hf.tasks.genes.prediction import OUTPUTS, write_prediction
from genomic_hf.tasks.genes.reference import Locus, masking_note, read_loci, within
from genomic_hf.tasks.genes.trainer import GeneTrainer
from genomic_hf.training.task import Task, TaskData, fasta_flag


def read_data(options: DataOptions, config: Evo2Config) -> TaskData:
    corpus, window = training_corpus(options), options.window or config.default_window
    loci = _loci(corpus.genomes)
    note = masking_note([locus for its_loci in loci.values() for locus in its_loci])
    trained = [
        locus.labelled
        for index, labelled in enumerate(corpus.genomes)
        for locus in within(
            loci[labelled.name], [span for span in corpus.splits["train"] if span.genome == index]
        )
    ]
    if not any(trained):
        raise InputError(
            f"The train split holds no whole gene that can be labelled. {note} Only the standard "
            "genetic code is known."
        )
    if trained.count(None) > len(trained) / 2:
        note = f"Warning: most genes are masked; is the genetic code the standard one? {note}"
    reference_genes(corpus.regions("test"), loci, "test split")
    dataset = window_datasets(corpus, window, GeneLabeller(loci))
    return TaskData(dataset, window, [*corpus.summary(), note], fasta_flag(options), corpus)


def test(trainer: GeneTrainer, data: TaskData) -> Outcome:
    regions, loci = data.regions("test"), reader_of(data.dataset["test"]).labeller.loci
    return compare(found_genes(trainer.finder(), regions), by_sequence(regions, loci), regions)


def predict(request: ModelRequest, options: PredictOptions) -> None:
    genome, spans = spans_to_predict(options)
    with output_folder(options, "predictions", OUTPUTS) as output:
        model = request.load(Evo2ForGenePrediction)
        journal = request.journal(output.progress, model, options.no_bigwig)
        finder = replace(_finder(request, model, journal), with_track=not options.no_bigwig)
        write_prediction(finder, genome, spans, output, options)


def evaluate(request: ModelRequest, options: EvaluateOptions) -> None:
    regions = _regions(options)
    reference = reference_genes(regions, _loci(regions.genomes), "sequence to score")

    def score(model: Any, journal: Journal) -> Outcome:
        return compare(found_genes(_finder(request, model, journal), regions), reference, regions)

    warnings = leak_warnings(request.stored.training, regions)
    evaluate_and_report(request, Evo2ForGenePrediction, options, warnings, score)


def evaluate_file(path: Path, options: EvaluateOptions) -> None:
    """For the genes that any tool predicted."""
    if options.genomes:
        raise InputError("A file of genes is scored on one genome. Give --fasta and --annotation.")
    regions = _regions(options)
    reference = reference_genes(regions, _loci(regions.genomes), "sequence to score")
    fasta, name = options.fasta or EXAMPLE_FASTA, regions.genomes[0].name
    theirs = label_genome(fasta, path, "cds", options.aliases, options.skip_assembly_check, name)
    note_once(*(f"{path.name}: {text}" for text in theirs.notes))
    outcome = compare(by_sequence(regions, _loci([theirs])), reference, regions)
    report_on(outcome, "genes", path.name, options)


def _loci(genomes: list[LabelledGenome]) -> dict[str, list[Locus]]:
    return {labelled.name: read_loci(labelled) for labelled in genomes}


def _regions(options: EvaluateOptions) -> Regions:
    if options.feature == "exon":
        raise InputError("Genes are scored by their coding sequence. Leave --feature out.")
    return regions_to_evaluate(replace(options, feature="cds"))


def _finder(request: ModelRequest, model: Any, journal: Journal) -> GeneFinder:
    settings = Settings.of(model.config)
    size = request.batch_size(model, settings.window)
    return GeneFinder(Tiler(model, request.device, settings.window, size, journal), settings)


TASK = Task(Evo2ForGenePrediction, read_data, GeneTrainer, test, predict, evaluate)
