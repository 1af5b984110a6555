"""A file system of a chosen size, on a loop device. It needs root."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNS = 0x20000


def enter_private_mounts() -> None:
    """From here on, mounts end with this process and its children, however they end."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextlib.contextmanager
def mounted(source: Path, point: Path, *options: str) -> Iterator[Path]:
    point.mkdir()
    subprocess.run(["mount", *options, source, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", point], check=False)


@contextlib.contextmanager
def mounted_image(scratch: Path, size: int) -> Iterator[Path]:
    image = scratch / "image"
    with image.open("wb") as file:
        file.truncate(size)
    # Or the kernel would write the inode tables during the first minutes of use.
    eager = ["-E", "lazy_itable_init=0"]
    subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-m", "0", *eager, image], check=True)
    with mounted(image, scratch / "mounted", "-t", "ext4", "-o", "loop") as point:
        yield point


def bypass_page_cache(point: Path) -> None:
    """Makes the image's device write straight to the disk, as a real one does."""
    find = ["findmnt", "--noheadings", "--output=SOURCE", str(point)]
    device = subprocess.check_output(find, text=True).strip()
    subprocess.run(["losetup", "--direct-io=on", device], check=True)
