"""The command line. It only parses: everything heavy is imported by the command that needs it."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from slidebag.dataset_names import DATASETS
from slidebag.errors import exit_on_error
from slidebag.startup import collect_garbage_rarely

app = typer.Typer(
    help="From whole-slide images to results tables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


Dataset = StrEnum("Dataset", list(DATASETS))  # type: ignore[misc]
Slides = Annotated[list[Path], Argument(help="Slide files, or folders of them.", metavar="SLIDE...")]
Out = Annotated[Path, Option(help="The folder to write to.")]
SlideMpp = Annotated[float | None, Option(help="The slides' own µm per pixel, in place of what they record.")]
Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Your own aggregator or encoder.")]
Cpu = Annotated[bool, Option("--cpu", help="Use the CPU even if there is a GPU.")]


def show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"slidebag {version('slidebag')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[bool, Option("--version", callback=show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


@app.command(
    options_metavar="[TARGET...] [OPTIONS]",
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["-h", "--help"]},
)
def run(context: typer.Context) -> None:
    """Build the targets of ./config.yaml or, without one, the demo.

    A TARGET is `all`, or a file such as results/tables/main.csv. Options are Snakemake's; `snakemake --help` has all.

    \b
    --configfile FILE          Another config.
    --cores N                  The most cores to use. Default: all.
    --resources gpu=N          The most GPUs to use; 0 keeps to the CPU.
    --workflow-profile slurm   Submit the jobs to SLURM.
    --dry-run                  Only list what would be done.
    --forcerun RULE            Redo a rule's jobs, and all after them.
    --verbose                  Show Snakemake's own output.
    """
    from slidebag.commands.run import run_workflow

    run_workflow(context.args)


@app.command()
def init(slides: Annotated[Path | None, Option(help="List this folder's slides in the sheet.")] = None) -> None:
    """Write a config.yaml and a samples.csv to start from."""
    from slidebag.commands.init import start_project

    start_project(slides)


@app.command()
def check(config: Annotated[Path, Argument()] = Path("config.yaml")) -> None:
    """Report everything that would go wrong, before any job."""
    from slidebag.commands.check import check_project

    check_project(config)


@app.command()
def fetch(
    dataset: Dataset,
    to: Annotated[Path, Option(help="The folder to download to, or that holds a copy.")],
    limit: Annotated[int | None, Option(min=1, help="Take only this many slides, from all classes and splits.")] = None,
    download: Annotated[bool, Option("--download", help="Complete an existing copy; do not just index it.")] = False,
    jobs: Annotated[int, Option(min=1, max=32, help="Parallel downloads.")] = 4,
    mirror: Annotated[str | None, Option(help="Another address for the bucket or the API.")] = None,
) -> None:
    """Download or index a public data set, and write its sheet."""
    from slidebag.commands.fetch import fetch_dataset

    fetch_dataset(dataset.value, to, limit, download, jobs, mirror)


class WithComponents(TyperCommand):
    """Finds their names only when its help is shown."""

    def format_epilog(self, context: Any, formatter: Any) -> None:
        from slidebag.encoders.base import ENCODERS
        from slidebag.transforms.base import STAINS

        formatter.write_paragraph()
        formatter.write_text(f"Encoders: {', '.join(ENCODERS)}. The default is {ENCODERS.default.name}.")
        formatter.write_text(f"Stain normalisers: {', '.join(STAINS)}.")


@app.command(cls=WithComponents)
def encode(
    slides: Slides,
    out: Out,
    encoder: Annotated[
        str | None, Option(help="One of those below, a timm name, transformers:owner/name, or a plug-in's.")
    ] = None,
    weights: Annotated[Path | None, Option(help="A local checkpoint for that encoder.")] = None,
    normalization: Annotated[
        str | None, Option(help="imagenet, own, or three means and three stds, such as 0.5,0.5,0.5/0.2,0.2,0.2.")
    ] = None,
    pooling: Annotated[str | None, Option(help="class, or class_mean to join the mean of the patch tokens.")] = None,
    input_size: Annotated[int | None, Option(help="The side to which tiles are resized for the encoder.")] = None,
    mpp: Annotated[float, Option(help="The tiles' µm per pixel.")] = 0.5,
    size: Annotated[int | None, Option(help="The tiles' side, in pixels. Default: the encoder's, or 256.")] = None,
    overlap: Annotated[int, Option(help="In pixels.")] = 0,
    tissue: Annotated[str, Option(help="solid or cytology.")] = "solid",
    stain: Annotated[str, Option(help="none, or one of the normalisers below.")] = "none",
    precision: Annotated[
        str, Option(help="mixed (half precision where it is fast), fp32 or int8 (on the CPU).")
    ] = "mixed",
    slide_mpp: SlideMpp = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files made with other settings.")] = False,
    cpu: Cpu = False,
    plugins: Plugins = None,
) -> None:
    """Write OUT/<name>.h5 with each slide's tile features."""
    from slidebag.commands.encode import encode_slides

    tiles = {"mpp": mpp, "overlap": overlap, "tissue": tissue} | ({} if size is None else {"size": size})
    settings: dict[str, Any] = {"encoder": encoder, "weights": weights, "stain": stain, "precision": precision}
    settings |= {"normalization": normalization, "pooling": pooling, "input_size": input_size}
    encode_slides(slides, out, tiles, settings, slide_mpp, overwrite, gpu=not cpu, plugins=plugins or [])


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A folder such as results/models/baseline.")],
    slides: Annotated[list[Path], Argument(help="Slides or feature files, or folders of them.", metavar="SLIDE...")],
    out: Out,
    behind: Annotated[Path | None, Option("--slides", help="The slides of those feature files, for heatmaps.")] = None,
    patients: Annotated[Path | None, Option(help="A sample sheet that gives each slide's patient_id.")] = None,
    slide_mpp: SlideMpp = None,
    cpu: Cpu = False,
    plugins: Plugins = None,
) -> None:
    """Score new slides or patients: predictions, heatmaps and GeoJSON."""
    from slidebag.commands.predict import predict_slides

    predict_slides(model, slides, out, behind, patients, slide_mpp, gpu=not cpu, plugins=plugins or [])


@app.command()
def encoders(plugins: Plugins = None) -> None:
    """List the named encoders, with their recipes and licences."""
    from slidebag.commands.encoders import list_encoders

    list_encoders(plugins or [])


@app.command()
def export(
    experiment: Annotated[str, Argument(help="The experiment whose features to write.")],
    tool: Annotated[str, Option("--format", help="CLAM, TRIDENT or STAMP.")],
    out: Out,
    config: Annotated[Path, Option(help="The config that defines it.")] = Path("config.yaml"),
    seed: Annotated[int | None, Option(help="Where seeds have encoders of their own.")] = None,
    fold: Annotated[int | None, Option(help="Where folds do. The first is 0.")] = None,
) -> None:
    """Write a cohort's stored features as another tool reads them."""
    from slidebag.commands.export import export_features

    export_features(config, experiment, tool, out, seed, fold)


@app.command()
def prune(
    configs: Annotated[list[Path], Argument(help="Every config whose results you want to keep.", metavar="CONFIG...")],
    delete: Annotated[bool, Option("--delete", help="Delete what is listed.")] = False,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Keep nothing for outputs whose data is missing.")
    ] = False,
) -> None:
    """List the results that none of these configs reaches."""
    from slidebag.commands.prune import prune_results

    prune_results(configs, delete, skip_missing)


def main() -> None:
    collect_garbage_rarely()
    with exit_on_error():
        app()
