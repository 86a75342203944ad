"""Computer vision: corners, keypoints and their descriptors, matching, and the homography between two pictures."""

import sys as _sys

from ndfuse._core.naming import claim_classes as _claim_classes
from ndfuse._numpy.calls import entry as _entry
from ndfuse.vision._corners import fast, harris, susan
from ndfuse.vision._features import Features
from ndfuse.vision._homography import Homography, find_homography
from ndfuse.vision._matching import Neighbors, hamming_match, match_descriptors, nearest_neighbors
from ndfuse.vision._orb import orb
from ndfuse.vision._responses import difference_of_gaussians, harris_response
from ndfuse.vision._sift import gloh, sift
from ndfuse.vision._templates import match_template

__all__ = [
    "Features",
    "Homography",
    "Neighbors",
    "difference_of_gaussians",
    "fast",
    "find_homography",
    "gloh",
    "hamming_match",
    "harris",
    "harris_response",
    "match_descriptors",
    "match_template",
    "nearest_neighbors",
    "orb",
    "sift",
    "susan",
]

_claim_classes(globals())

_entry.install(_sys.modules[__name__], __name__)
