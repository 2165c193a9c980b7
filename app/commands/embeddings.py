"""`heedmap train embeddings`"""

from pathlib import Path
from typing import Any

import click

from heedmap.app.commands.terminal import header_option, read_options_in, reading_options, tell_reading


@click.command()
@click.option("--data", required=True, type=click.Path(path_type=Path), help="A file of plain text.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The word2vec text file to write.")
@click.option("--width", default=64, show_default=True, help="Numbers in each vector.")
@click.option("--window", default=5, show_default=True, help="The furthest that a context word can be.")
@click.option("--negatives", default=5, show_default=True, help="Random words set against each real pair.")
@click.option("--epochs", default=5, show_default=True)
@click.option("--min-count", default=3, show_default=True, help="Rarer words get no vector.")
@click.option("--vocabulary", default=20_000, show_default=True, help="The most words that get a vector.")
@click.option("--pairs", type=click.Path(path_type=Path), help="Rated word pairs to score the vectors on.")
@reading_options
@header_option
@click.option("--device", default="auto", show_default=True)
@click.option("--seed", default=0, show_default=True)
def train(data: Path, out: Path, pairs: Path | None, device: str, **flags: Any) -> None:
    """Learn word vectors from plain text by skip-gram."""
    from heedmap.attribution.errors import InputError
    from heedmap.attribution.storage import existing_paths, require_safe_output
    from heedmap.models.data.files.source import read_text
    from heedmap.models.data.vectors import write_vectors
    from heedmap.models.embeddings.similarity import agreement, read_pairs
    from heedmap.models.settings import changed
    from heedmap.models.training.skipgram import SkipGramSettings, train_skipgram

    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as {out / 'vectors.txt'}.")
    require_safe_output(out, existing_paths([data, pairs]))
    options = read_options_in(flags)
    if rated := pairs and read_pairs(pairs, options):
        tell_reading(rated.reading)
    text = read_text(data, options.encoding)
    table = train_skipgram(text, changed(SkipGramSettings(), flags), name=out.name, device=device)
    write_vectors(table, out)
    click.echo(f"Wrote {len(table):,} vectors to {out}. {' '.join(table.notes)}")
    if rated:
        found = agreement(table, rated.pairs)
        click.echo(f"Spearman {found.spearman:.3f} on the {len(found.covered):,} of {found.pairs:,} pairs covered.")
