"""Score a trained model against an annotation, and write test_results.json and report.html."""

from dataclasses import dataclass
from pathlib import Path

from genomic_hf.data.corpus import Regions, annotated_genomes, named_spans
from genomic_hf.files import read_json, write_json
from genomic_hf.flags import parse_flags, take
from genomic_hf.options import (
    TRAINED_MODEL,
    AnnotatedGenomeOptions,
    DeviceOptions,
    OutputOptions,
    flag,
)
from genomic_hf.score_tables import score_table


@dataclass(kw_only=True)
class Options(OutputOptions, AnnotatedGenomeOptions):
    feature: str = flag(None, "Default: what the model was trained on.", choices=["exon", "cds"])
    chromosomes: str | None = flag(
        None, "Names or name:start-end. Default: all that are annotated."
    )


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options, DeviceOptions], __doc__, TRAINED_MODEL)
    options, device, name = take(Options, given), take(DeviceOptions, given), given["model"]
    from genomic_hf.inference.evaluation import evaluate_regions, leak_warnings
    from genomic_hf.inference.loading import load_predictor
    from genomic_hf.inference.report import write_report
    from genomic_hf.models import sources
    from genomic_hf.ranks import is_main, note_once

    training = sources.described(name).get("exon_training") or {}
    options.feature = options.feature or training.get("feature") or "exon"
    corpus = annotated_genomes(options)
    if options.chromosomes:
        spans = named_spans(corpus, options.chromosomes)
    else:
        spans = [span for index, each in enumerate(corpus.genomes) for span in each.spans(index)]
    corpus.splits, test = {"test": spans}, Regions(corpus.genomes, spans)
    folder = options.folder("evaluation", ("test_results.json", "report.html"))
    notes = leak_warnings(training, test)
    note_once(*corpus.summary(), *notes)
    predictor, config = load_predictor(name, device)
    assert config.exon_calibration is not None
    evaluation = evaluate_regions(predictor, config.exon_calibration, test)
    if is_main():
        notes += [sources.DEMO_NOTICE] * (training.get("base_model") == sources.DEMO)
        state = Path(name, "trainer_state.json")
        history = read_json(state).get("log_history", []) if state.is_file() else []
        write_json(folder / "test_results.json", evaluation.results() | {"notes": notes})
        write_report(folder, evaluation, Path(name).resolve().name, notes, history)
        print(*score_table(evaluation.results()), f"Report: {folder / 'report.html'}", sep="\n")
