"""The exon task's record."""

from __future__ import annotations

from typing import Any

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.options import DataOptions, EvaluateOptions, PredictOptions
from genomic_hf.data.corpus import training_corpus
from genomic_hf.data.window_dataset import window_datasets
from genomic_hf.inference.evaluating import evaluate_and_report
from genomic_hf.inference.genomes import leak_warnings, regions_to_evaluate, spans_to_predict
from genomic_hf.inference.journal import Journal
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_folder
from genomic_hf.inference.report import Outcome
from genomic_hf.tasks.exons.dataset import exon_labels
from genomic_hf.tasks.exons.evaluation import evaluate_regions
from genomic_hf.tasks.exons.model import Evo2ForExonClassification
from genomic_hf.tasks.exons.prediction import OUTPUTS, write_prediction
from genomic_hf.tasks.exons.predictor import Predictor, calibration_of
from genomic_hf.tasks.exons.trainer import ExonTrainer
from genomic_hf.training.task import Task, TaskData, fasta_flag


def read_data(options: DataOptions, config: Evo2Config) -> TaskData:
    corpus, window = training_corpus(options), options.window or config.default_window
    dataset = window_datasets(corpus, window, exon_labels)
    settings = {"num_labels": 1}
    return TaskData(dataset, window, corpus.summary(), fasta_flag(options), corpus, settings)


def test(trainer: ExonTrainer, data: TaskData) -> Outcome:
    calibration = trainer.model.config.exon_calibration
    return evaluate_regions(trainer.predictor(), calibration, data.regions("test"))


def predict(request: ModelRequest, options: PredictOptions) -> None:
    genome, spans = spans_to_predict(options)
    with output_folder(options, "predictions", OUTPUTS) as output:
        model = request.load(Evo2ForExonClassification)
        predictor, calibration = _predictor(request, model, request.journal(output.progress, model))
        write_prediction(predictor, calibration, genome, spans, output, options)


def evaluate(request: ModelRequest, options: EvaluateOptions) -> None:
    training = request.stored.training
    options.feature = options.feature or training.get("feature") or "exon"
    regions = regions_to_evaluate(options)

    def score(model: Any, journal: Journal) -> Outcome:
        return evaluate_regions(*_predictor(request, model, journal), regions)

    warnings = leak_warnings(training, regions)
    evaluate_and_report(request, Evo2ForExonClassification, options, warnings, score)


def _predictor(request: ModelRequest, model: Any, journal: Journal) -> tuple[Predictor, dict]:
    calibration = calibration_of(model.config)
    window, pos_weight = calibration["window"], model.config.pos_weight
    size = request.batch_size(model, window)
    return Predictor(model, request.device, window, size, journal, pos_weight), calibration


TASK = Task(Evo2ForExonClassification, read_data, ExonTrainer, test, predict, evaluate)
