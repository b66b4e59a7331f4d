"""A random gene set, and how each tool would write it."""

from itertools import pairwise

ALL = ("place", "exons", "cds", "gene", "phase", "is_pseudogene")
# What each form can say of a transcript.
FORMS = {
    **dict.fromkeys(("gtf", "placeholder gtf", "gff3", "tair", "gtf2bed"), ALL),
    **dict.fromkeys(("gff2", "ontology", "bed12"), ALL[:3]),
    **dict.fromkeys(("snap", "augustus"), ("place", "cds", "phase")),
}


def row(kind, start, end, attributes="Parent=t", strand="+", name="c", phase="."):
    return f"{name}\tsource\t{kind}\t{start}\t{end}\t.\t{strand}\t{phase}\t{attributes}\n"


def random_genes(rng):
    for number in range(rng.randint(2, 12)):
        edges = sorted(rng.sample(range(0, 400, 10), 2 * rng.randint(1, 4)))
        exons = list(pairwise(edges))[::2]
        first, last = edges[0] + rng.randrange(3), edges[-1] - rng.randrange(3)
        yield {
            "place": (rng.choice("xyz"), rng.choice([1, -1])),
            "gene": f"gène{number}",
            "exons": exons,
            "cds": [(max(a, first), min(b, last)) for a, b in exons],
            "phase": rng.randrange(3),
            "is_pseudogene": rng.random() < 0.3,
        }


def written(genes, form):
    lines = [line for gene in genes for line in _lines(gene, form)]
    if form != "gtf2bed":
        return lines
    cells = (line.rstrip("\n").split("\t") for line in lines)
    return [
        "\t".join([c[0], str(int(c[3]) - 1), c[4], "id", *c[5:7], *c[1:3], *c[7:]]) + "\n"
        for c in cells
    ]


def _lines(gene, form):
    (sequence, strand), name = gene["place"], gene["gene"]
    sign, whole = "+" if strand > 0 else "-", [(gene["exons"][0][0], gene["exons"][-1][1])]
    coding = gene["cds"][::strand]

    def rows(kinds, blocks, attributes):
        kinds = [kinds] * len(blocks) if isinstance(kinds, str) else kinds
        phase = gene["phase"]
        for kind, (start, end) in zip(kinds, blocks, strict=True):
            yield row(kind, start + 1, end, attributes, sign, sequence, phase)
            phase = (phase - (end - start)) % 3

    def by_place(single, first, inner, last):
        return [single] if len(coding) == 1 else [first, *[inner] * (len(coding) - 2), last]

    if form == "bed12":
        sizes = ",".join(str(b - a) for a, b in gene["exons"])
        starts = ",".join(str(a - whole[0][0]) for a, _ in gene["exons"])
        thick = gene["cds"][0][0], gene["cds"][-1][1]
        cells = sequence, *whole[0], name, 0, sign, *thick, 0, len(coding), sizes, starts
        yield "\t".join(map(str, cells)) + "\n"
    elif form == "snap":
        yield from rows(by_place("Esngl", "Einit", "Exon", "Eterm"), coding, name)
    elif form == "augustus":
        yield from rows("transcript", whole, f"{name}.t1")
        kinds = by_place("single", "initial", "internal", "terminal")
        yield from rows(kinds, coding, f'transcript_id "{name}.t1"; gene_id "{name}";')
    elif form in ("gff2", "ontology"):
        group = f'Transcript "{name}"' if form == "gff2" else f"Parent={name}"
        yield from rows("Exon" if form == "gff2" else "interior_exon", gene["exons"], group)
        yield from rows("cds" if form == "gff2" else "SO:0000316", coding, group)
    elif form in ("gff3", "tair"):
        yield from rows("pseudogene" if gene["is_pseudogene"] else "gene", whole, f"ID={name}")
        yield from rows("mRNA", whole, f"ID=t%2C{name};Parent={name}")
        yield from rows("exon", gene["exons"], f"Note=a%3Bb;Parent=t%2C{name}")
        second = f",{name}-Protein;" if form == "tair" else ""
        yield from rows("CDS", coding, f"ID=c{name};Parent=t%2C{name}{second}")
        yield from rows("match", whole, f"ID=m{name}")
    else:
        transcript = "unknown_transcript_1" if form == "placeholder gtf" else f"t{name}"
        both = f'gene_id "{name}"; transcript_id "{transcript}";'
        start, end = coding[-1]
        stop, last = (end - 3, end), (start, end - 3)
        if strand < 0:
            stop, last = (start, start + 3), (start + 3, end)
        yield from rows("gene", whole, f'gene_id "{name}"; transcript_id "";')
        yield from rows("exon", gene["exons"], both)
        pseudo = ' pseudo "true";' if gene["is_pseudogene"] else ""
        yield from rows("CDS", [*coding[:-1], last], both + pseudo)
        yield from rows("stop_codon", [stop], both)
