"""Keeping the vectors of different encoders apart."""

import typing
from collections.abc import Sequence
from dataclasses import replace

from raykb import encoders
from raykb.encoders import DEFAULT, NONE, Fingerprint, names
from raykb.encoders.fingerprint import FAST, FLOAT
from raykb.errors import RaykbError
from raykb.io.images import Fit
from raykb.sources import Archive, SourceOptions


def source_options_for(options: SourceOptions, encoder: str | None) -> SourceOptions:
    """Of a table with both paths and embeddings, a bank without an encoder takes the embeddings."""
    return replace(options, vectors_only=encoder == NONE)


def for_adding(
    stored: Fingerprint | None,
    name: str | None,
    precision: str | None,
    fit: Fit | None,
    files: Sequence[Archive],
) -> Fingerprint:
    """The fingerprint that an `add` works with. `files` are its sources of vectors."""
    fingerprint = stored or _for_new_bank(name, precision, fit, files)
    if stored and name and not _is_called(stored, name):
        raise RaykbError(
            f"The bank's encoder is {stored.name}, not {name}, and their vectors don't mix. "
            "Leave out --encoder, make another bank, or switch with: raykb reindex"
        )
    if fingerprint.name == NONE and (fit or precision):
        raise RaykbError(
            "A bank with --encoder none takes only vectors, "
            f"so {'--fit' if fit else '--precision'} has no effect. Leave it out."
        )
    if any(fit not in (None, each.fit) for each in fingerprint.singles):
        fits = " and ".join(dict.fromkeys(each.fit for each in fingerprint.singles))
        raise RaykbError(
            f"The bank's images are made square by {fits}. "
            "Leave out --fit, or switch with: raykb reindex"
        )
    if precision and precision != fingerprint.precision:
        raise RaykbError(
            f"The bank's precision is {fingerprint.precision}. "
            "Leave out --precision, or switch with: raykb reindex"
        )
    for file in files:
        if not file.fingerprint and not name and fingerprint.name != NONE:
            raise _unnamed(file, fingerprint.name)
        check_vectors(file, fingerprint)
    return fingerprint


def _is_called(stored: Fingerprint, name: str) -> bool:
    return names.canonical(name) == names.canonical(stored.name)


def _for_new_bank(
    name: str | None, precision: str | None, fit: Fit | None, files: Sequence[Archive]
) -> Fingerprint:
    if name == NONE:
        if not files:
            raise RaykbError("--encoder none takes only Parquet files with a vector column.")
        return Fingerprint(NONE, files[0].dimension or 0)
    if files and (described := files[0].fingerprint) and (not name or _is_called(described, name)):
        return replace(described, precision=precision or described.precision)
    if files and not name:
        raise _unnamed(files[0], "clip-vit-b32")
    return encoders.describe(name or DEFAULT, fit, precision)


def for_reindexing(
    stored: Fingerprint, name: str, precision: str | None, fit: Fit | None
) -> Fingerprint:
    """The fingerprint that a `reindex` switches to. A fit that a user chose goes along."""
    kept_fit = stored.fit if stored.fit_is_chosen else None
    described = encoders.describe(name, fit or kept_fit, precision or stored.precision)
    if fit or stored.model_differences(described):
        return described
    # The same model goes on seeing the same part of each picture.
    return replace(
        described,
        fit=stored.fit,
        width=stored.width,
        crop_pct=stored.crop_pct,
        fill=stored.fill,
        parts=stored.parts,
    )


def _unnamed(file: Archive, likely: str) -> RaykbError:
    if file.lacks_files:
        return RaykbError(
            f"The images that {file.address} lists were not found. Put them back, or name their "
            "folder with --images. To add its vectors instead, as new samples, name the model "
            "that made them with --encoder, or use --encoder none for a bank of vectors only."
        )
    return RaykbError(
        f"{file.address} does not say which encoder made its vectors. Name it, as in "
        f"--encoder {likely}, or use --encoder none for a bank that takes only vectors."
    )


def check_vectors(file: Archive, fingerprint: Fingerprint) -> None:
    # A fast bank has a GPU's float vectors beside a CPU's int8 ones anyway.
    if file.fingerprint and file.fingerprint.precision == FLOAT:
        fingerprint = replace(fingerprint, precision=FLOAT)
    # Scaling matters only to images of over 8 bits, so it keeps no exported file out.
    if file.fingerprint:
        fingerprint = replace(fingerprint, scaling=file.fingerprint.scaling)
    if file.fingerprint and (differences := fingerprint.differences(file.fingerprint)):
        raise RaykbError(
            f"{file.address} has vectors of {file.fingerprint.name}, which differs from the "
            f"bank's {fingerprint.name} in: {', '.join(differences)}. Use the images instead."
        )
    if file.dimension != fingerprint.dimension:
        raise RaykbError(
            f"{file.address} has vectors of length {file.dimension}, but those of the bank's "
            f"encoder ({fingerprint.name}) have length {fingerprint.dimension}."
        )


def check_precision(precision: str | None) -> None:
    if precision not in (None, FLOAT, FAST):
        raise RaykbError(f"There is no precision {precision!r}. Choose float or fast.")


def check_fit(fit: str | None) -> None:
    if fit not in (None, *typing.get_args(Fit)):
        raise RaykbError(f"There is no fit {fit!r}. Choose crop, pad or squash.")


def check_takes_images(fingerprint: Fingerprint) -> None:
    if fingerprint.name == NONE:
        raise RaykbError(
            "This bank has no encoder, so it takes vectors, not images. "
            "To use images, make the bank with --encoder set to the model behind its vectors."
        )
