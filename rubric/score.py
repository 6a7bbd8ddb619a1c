"""python rubric/score.py RECIPE [--out DIR] [key=value ...], the same as `mulligan score`."""

import sys

from mulligan.cli.main import app

if __name__ == "__main__":
    app(["score", *sys.argv[1:]])
