"""The libraries that gaussx is compared with, any of which may be missing."""

from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType

from benchmarks.peers.programs import get_armadillo_version, get_mclust_version

_PACKAGES = (
    "scikit-learn",
    "pomegranate",
    "studenttmixture",
    "pycircstat2",
    "astroML",
    "pyGMMis",
    "gmmx",
    "mlpack",
)
_PROGRAMS = {"Armadillo": get_armadillo_version, "mclust": get_mclust_version}


class MissingPeerError(Exception):
    """Raised with the name of a peer that is not installed, to skip the case that needs it."""


def get_peer_version(peer: str) -> str | None:
    if peer in _PROGRAMS:
        return _PROGRAMS[peer]()
    try:
        return metadata.version(peer)
    except metadata.PackageNotFoundError:
        return None


def import_peer(module: str) -> ModuleType:
    package = module.partition(".")[0]
    if not find_spec(package):
        raise MissingPeerError(package)
    return import_module(module)


def describe_peers() -> list[str]:
    versions = {peer: get_peer_version(peer) for peer in (*_PACKAGES, *_PROGRAMS)}
    installed = [
        f"{peer} {version_text}" for peer, version_text in versions.items() if version_text
    ]
    missing = [peer for peer, version_text in versions.items() if not version_text]
    return [
        f"peers: {', '.join(installed) or 'only NumPy and SciPy'}",
        f"missing, so skipped: {', '.join(missing) or 'none'}",
    ]
