"""Tests whether a judge can be trusted, on turns whose flaws are known. This package is not part of the public API."""
