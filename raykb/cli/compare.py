"""`raykb compare`: its options and its output."""

from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing


def compare(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Class folders, manifests, tar shards or Parquet."),
    ],
    encoder: Annotated[
        list[str] | None,
        Option(help="Repeat for more.  [default: siglip2-b16, dinov2-s, both, clip-vit-b32]"),
    ] = None,
    limit: Annotated[int, Option(help="The most images to use.")] = 500,
    label_depth: options.LabelDepth = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    images: options.Images = None,
    json: options.Json = False,
) -> None:
    """Try encoders on some of your images: how accurate is each, and how fast?"""
    with printing.progress() as progress:
        result = raykb.compare(
            sources,
            encoders=encoder,
            limit=limit,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=images,
            progress=progress,
        )
    if json:
        return printing.as_json(result.to_dict())
    rows = (
        (
            each.encoder,
            each.precision,
            f"{each.balanced_accuracy:.1%} ± {100 * each.standard_error:.1f}",
            f"{each.scored:,}",
            f"{each.images_a_second:,.0f}",
        )
        for each in result.encoders
    )
    printing.table(
        ["Encoder", "Precision", "Balanced accuracy", "Scored", "Images a second"], rows, numbers=3
    )
    printing.rejections(result.rejected)
    print(
        f"\nOn {result.images:,} images in {result.classes:,} classes, each left out in turn. "
        "A gap of under twice the ± may be chance."
    )
