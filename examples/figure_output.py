"""Save the examples' figures in the build directory."""

from pathlib import Path


def save_figure(figure, name):
    path = Path("build", f"{name}.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
