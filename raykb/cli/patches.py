"""The commands of the patch classifier."""

from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing
from raykb.cli.classify import print_answers
from raykb.cli.eval import print_scores
from raykb.cli.printing import printable

_UNCALIBRATED = "No confidence is given: that takes a model fitted on 50 images or more."
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A file from raykb patches fit.")]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE", help="Folders, manifests, tar shards or Parquet.")
]


def fit(
    sources: Sources,
    out: Annotated[str, Option(metavar="MODEL", help="The file to write, local or on S3.")],
    side: Annotated[int, Option(help="The working size of the images, in pixels.")] = 32,
    patch: Annotated[int, Option(help="The side of a patch, in pixels.")] = 6,
    entries: Annotated[int, Option(help="Patches in the dictionary.")] = 2048,
    whiten: Annotated[bool, Option(help="Compare patches by Mahalanobis distance.")] = True,
    head: Annotated[str, Option(metavar="linear|hidden")] = "linear",
    width: Annotated[
        int | None, Option(help="Of the head's first layer.  [default: 128; 2048 for hidden]")
    ] = None,
    epochs: Annotated[int | None, Option(help="[default: 10; up to 30 for few images]")] = None,
    mirror: Annotated[
        bool, Option("--mirror", help="Also learn from mirror images, if they keep their class.")
    ] = False,
    fit: Annotated[
        str, Option(metavar="crop|pad|squash", help="How images become square.")
    ] = "crop",
    seed: int = 0,
    label_depth: options.LabelDepth = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Fit a model to labelled images. Repeat the command to resume it."""
    with printing.progress() as progress:
        fitted = raykb.PatchModel(out, engine=engine, ray_address=address, progress=progress).fit(
            sources,
            side=side,
            patch=patch,
            entries=entries,
            whiten=whiten,
            head=head,
            width=width,
            epochs=epochs,
            mirror=mirror,
            fit=fit,
            seed=seed,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=images,
        )
    if json:
        return printing.as_json(fitted.to_dict())
    printing.table(
        ["Label", "Images"], ((n, f"{c:,}") for n, c in fitted.labels.items()), numbers=1
    )
    printing.rejections(fitted.rejected)
    print(f"\nWrote {out}, with {fitted.entries:,} patches from {fitted.samples:,} images.")
    if fitted.held_out_accuracy is None:
        printing.note(_UNCALIBRATED)
    else:
        print(f"Accuracy {fitted.held_out_accuracy:.1%} on {fitted.held_out:,} held-out images.")


def eval(
    model: ModelPath,
    sources: Sources,
    label: options.Label = None,
    label_depth: options.LabelDepth = None,
    label_separator: options.LabelSeparator = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Measure accuracy on labelled images."""
    with printing.progress() as progress:
        scores = raykb.PatchModel(
            model, engine=engine, ray_address=address, progress=progress
        ).eval(
            sources,
            label=label,
            label_depth=label_depth,
            label_separator=label_separator,
            path_column=path_column,
            label_column=label_column,
            images=images,
        )
    print_scores(scores, json=json, classifier="model")
    if not json and scores.calibration_error is not None:
        print(f"The calibration error is {scores.calibration_error:.3f}.")


def classify(
    model: ModelPath,
    sources: Sources,
    out: options.Answers = None,
    path_column: options.PathColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Label images."""
    with printing.progress() as progress:
        opened = raykb.PatchModel(model, engine=engine, ray_address=address, progress=progress)
        answers = opened.classify_each(sources, out=out, path_column=path_column, images=images)
        print_answers(answers, json=json, out=out, uncalibrated=_UNCALIBRATED)


def explain(
    model: ModelPath,
    image: Annotated[str, Argument(metavar="IMAGE")],
    out: Annotated[str | None, Option(metavar="FILE.png", help="Where to draw it.")] = None,
    label: Annotated[
        str | None, Option(help="The class to explain.  [default: the answer]")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show where in an image the evidence for a class lies."""
    found = raykb.PatchModel(model).explain(image, label=label, out=out)
    if json:
        return printing.as_json(found.to_dict())
    print(
        f"{printable(found.label)}: score {found.score:.2f}, "
        f"from evidence {found.evidence.sum():+.2f} and bias {found.bias:+.2f}"
    )
    printing.note(f"Wrote {out}" if out else "--out FILE.png draws the evidence over the image.")
