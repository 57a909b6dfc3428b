"""Pictures with a folder for each class. Those may be inside a folder for each split."""

import os
from collections import Counter
from collections.abc import Collection

from cnn_cli.data.datasets.classes import LabelledPaths, composed, make_listing, split_called
from cnn_cli.data.datasets.dataset import SPLITS, UNSURE, Listing
from cnn_cli.errors import CnnError
from cnn_cli.io.files.results import left_out
from cnn_cli.io.files.walk import Folder, suffix_of
from cnn_cli.progress import Notify

_UNREAD_PICTURES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
    *(".dcm", ".exr", ".jp2", ".jxl", ".npy", ".psd", ".svg", ".tga"),
}


def list_folders(name: str, root: Folder, for_training: bool, notify: Notify) -> Listing:
    for folder in root.walk():
        if folder.problem:
            raise folder.problem
        for path in folder.results:
            notify(left_out(path))
    top = root
    while not (folders := _split_folders(top, notify)) and _is_wrapper(top):
        top = top.filled[0]
        notify(f"Reading {top.path}, the only folder there with pictures.")
    splits: dict[str, tuple[str, LabelledPaths]] = {}
    known: set[str] = set()
    for split, folder in (folders or {"train": top}).items():
        while folders and _is_wrapper(folder) and composed(folder.filled[0].name) not in known:
            folder = folder.filled[0]
        if splits and _is_unlabelled(folder, known):
            notify(f"Left out {folder.path}: its pictures are not in a folder a class.")
            continue
        if not folder.filled:
            raise _no_classes(folder, top)
        splits[split] = folder.path, _labelled(folder, notify)
        # Without a training split, one class with folders inside cannot be told from a wrapper.
        known |= {composed(each.name) for each in folder.filled}
        if split == "train":
            for empty in (each for each in folder.folders if not each.count):
                notify(f"Left out {empty.path}: it has no pictures.")
    return make_listing(name, splits, for_training)


def _is_wrapper(folder: Folder) -> bool:
    """Whether it merely holds another folder, as after unpacking. An empty folder is a class."""
    has_empty = any(not (it.others or it.folders or it.count) for it in folder.folders)
    if has_empty or len(folder.filled) != 1:
        return False
    inner = folder.filled[0]
    return len(inner.filled) > bool(inner.pictures)


def _split_folders(top: Folder, notify: Notify) -> dict[str, Folder]:
    """Each split's folder, in order. Empty if the folders are classes, as `train` may be."""
    called = {
        split: [it for it in top.filled if split_called(it.name) == split] for split in SPLITS
    }
    splits = {split: folders[0] for split, folders in called.items() if folders}
    others = [folder for folder in top.filled if not split_called(folder.name)]
    train = splits.get("train")
    has_classes = train is not None and 2 * len(train.pictures) < train.count
    if not has_classes and (others or len(splits) < len(top.filled)):
        return {}
    for split, folders in called.items():
        if len(folders) > 1:
            raise CnnError(
                f"{folders[0].name} and {folders[1].name} could each be the {split} split",
                "Merge them, or move one away.",
            )
    classes = {composed(each.name) for each in train.filled} if train else set()
    for other in others:
        assert train
        if len(splits) == 1 and classes.isdisjoint(composed(it.name) for it in other.filled):
            raise CnnError(
                f"{train.name} has folders inside as a split does, but {other.name} is no split",
                f"Name {train.path} to use it alone; if it is a class, flatten it.",
            )
        notify(f"Left out {other.path}: splits are called train, val and test.")
    return splits


def _is_unlabelled(folder: Folder, known: Collection[str]) -> bool:
    """Competitions ship test pictures loose, or in one folder such as `unknown`."""
    names = [composed(each.name).casefold() for each in folder.filled]
    placeholders = "unknown", "unlabeled", "unlabelled", "images", folder.name.casefold()
    is_placeholder = len(names) == 1 and (names[0] in placeholders or split_called(names[0]))
    return not names or bool(is_placeholder and composed(folder.filled[0].name) not in known)


def _labelled(folder: Folder, notify: Notify) -> LabelledPaths:
    if folder.pictures:
        count, example = len(folder.pictures), folder.pictures[0]
        notify(f"Left out pictures that are in no class's folder: {count:,}, as {example}.")
    if unread := _unread(folder):
        notify(f"Left out pictures in {folder.path} that cnn does not read: {unread}.")
    labels = [(composed(each.name), each) for each in folder.filled if each.name != UNSURE]
    if len(labels) < len(folder.filled):
        notify(f"Left out {os.path.join(folder.path, UNSURE)}: its pictures have no label.")
    return [(path, label) for label, top in labels for it in top.walk() for path in it.pictures]


def _unread(folder: Folder) -> str:
    suffixes = Counter(suffix_of(path) for each in folder.walk() for path in each.others)
    return ", ".join(
        f"{n:,} {suffix}" for suffix, n in suffixes.items() if suffix in _UNREAD_PICTURES
    )


def _no_classes(folder: Folder, top: Folder) -> CnnError:
    tables = [path for path in top.others + folder.others if suffix_of(path) in (".csv", ".tsv")]
    likeliest = min(tables, key=lambda it: "train" not in os.path.basename(it), default=None)
    hint = f"If {likeliest} has the labels, name that file." if likeliest else ""
    if folder.count:
        return CnnError(
            f"the pictures in {folder.path} are not in a folder a class",
            hint or "Sort them into folders such as cat/ and dog/, or name the folder above.",
        )
    if unread := _unread(folder):
        return CnnError(f"cnn does not read its pictures ({unread})", "Save them as PNG or JPEG.")
    if any(os.path.basename(it) == "data_batch_1" for each in top.walk() for it in each.others):
        return CnnError(
            "these CIFAR batches are pickles, which could run code when loaded",
            "Use the binary version, or 'cifar10' to download it.",
        )
    return CnnError("it holds no pictures, IDX files or CIFAR batches", hint)
