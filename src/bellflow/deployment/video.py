"""Filming an environment's episodes."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bellflow.errors import UsageError, missing_extra
from bellflow.io.files import make_folder, writing
from bellflow.io.rig import Rig

_DEFAULT_FRAME_RATE = 30


def require_filmable(path: Path) -> None:
    if path.suffix.lower() != ".mp4":
        raise UsageError(f"The video's name must end in .mp4, not {path.name!r}.")
    if path.exists():
        raise UsageError(f"{path} exists, and is never overwritten. Choose another name.")
    try:
        import imageio_ffmpeg  # noqa: F401
    except ImportError as error:
        raise missing_extra("A video", "video") from error


@contextmanager
def filming(rig: Rig, path: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that adds the environment's present frame. Frames go straight to the file."""
    import imageio.v2 as imageio

    if getattr(rig.env, "render_mode", None) != "rgb_array":
        raise UsageError('A video needs an environment whose render_mode is "rgb_array".')
    rate = (getattr(rig.env, "metadata", {}).get("render_fps") or _DEFAULT_FRAME_RATE) / rig.action_repeat
    make_folder(path.parent)
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")  # else it forks, which JAX's threads make unsafe
    # An absolute path is never taken for a URL or an option.
    writer = imageio.get_writer(path.absolute(), format="FFMPEG", fps=rate, macro_block_size=2)

    def shoot() -> None:
        frame = rig.render()
        with writing(path):
            writer.append_data(frame)

    with closing(writer):
        yield shoot
