"""Six unlike sets of images, each written out as class folders in train/ and test/."""

import random
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

TRAIN = 24  # Images a class. Banks are drawn from these, and peers are tuned on the rest.
_PCB_DEFECTS = ["open", "short", "mousebite", "spur", "copper", "pin-hole"]


def in_folders(root, count):
    """The first so many files of each class folder, by label."""
    folders = sorted(each for each in root.iterdir() if each.is_dir())
    return {folder.name: sorted(folder.iterdir())[:count] for folder in folders}


def some_of(by_label, count):
    return {label: random.Random(0).sample(each, count) for label, each in by_label.items()}


def class_folders(root, tests):
    return in_folders(root / "train", TRAIN), in_folders(root / "test", tests)


def aerial(root):
    """Neighboring files show one place, so the training images are taken at random."""
    return some_of(in_folders(root / "data/train", None), TRAIN), in_folders(root / "data/test", 20)


def steel(root):
    by_label = defaultdict(list)
    for file in sorted((root / "IMAGES").glob("*.jpg")):
        by_label[file.stem.rpartition("_")[0]].append(file)
    chosen = some_of(by_label, TRAIN + 50).items()
    return {n: each[:TRAIN] for n, each in chosen}, {n: each[TRAIN:] for n, each in chosen}


def blood(root):
    """Each cell is cut out by its box. The set's own split keeps a photo's cells together."""

    def cells(split, count):
        by_label = defaultdict(list)
        for name in (root / f"BCCD/ImageSets/Main/{split}.txt").read_text().split():
            for cell in ElementTree.parse(root / f"BCCD/Annotations/{name}.xml").iter("object"):
                box = [int(cell.findtext(f"bndbox/{n}")) for n in ("xmin", "ymin", "xmax", "ymax")]
                if box[2] > box[0] and box[3] > box[1]:
                    photo = root / f"BCCD/JPEGImages/{name}.jpg"
                    by_label[cell.findtext("name")].append((photo, box))
        return some_of(by_label, count)

    return cells("trainval", TRAIN), cells("test", 50)


def circuits(root):
    """Each defect is cut out by its box."""

    def defects(split, count):
        by_label = defaultdict(list)
        for line in (root / f"PCBData/{split}.txt").read_text().splitlines():
            photo, boxes = (root / "PCBData" / name for name in line.split())
            for row in boxes.read_text().splitlines():
                *box, kind = map(int, row.split())
                by_label[_PCB_DEFECTS[kind - 1]].append(
                    (photo.with_stem(f"{photo.stem}_test"), box)
                )
        return some_of(by_label, count)

    return defects("trainval", TRAIN), defects("test", 50)


# By the name of its folder, how to find a set's training and test images.
SETS = {
    "cifar-100": lambda root: class_folders(root, tests=20),
    "clothing": lambda root: class_folders(root, tests=8),
    "aerial": aerial,
    "steel": steel,
    "blood": blood,
    "circuits": circuits,
}


def write(by_label, folder: Path):
    """Each image is a file, which is linked, or a file and a box in it."""
    for label, images in by_label.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images):
            is_file = isinstance(image, Path)
            target = folder / label / f"{number:03}{image.suffix if is_file else '.png'}"
            if target.exists():
                continue
            if is_file:
                target.symlink_to(image.resolve())
            else:
                Image.open(image[0]).crop(image[1]).save(target)
    return folder


def prepared(name, sets: Path, work: Path):
    """The folders of one set's training and test images."""
    train, test = SETS[name](sets / name)
    return write(train, work / name / "train"), write(test, work / name / "test")
