"""cut_power.py MOUNT_POINT IMAGE: shuts down the ext4 on IMAGE without flushing its journal."""

import fcntl
import os
import struct
import sys
from pathlib import Path

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2

mount_point, image = sys.argv[1:]
# On any other file system this would take the machine's own disk away. So the very descriptor
# that gets the call must be on a loop device, and that device on the image.
descriptor = os.open(mount_point, os.O_RDONLY | os.O_DIRECTORY)
device = os.fstat(descriptor).st_dev
backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
if not backing.exists() or not os.path.samefile(backing.read_text().removesuffix("\n"), image):
    sys.exit(f"{mount_point!r} is not a mount of {image!r}")
fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
