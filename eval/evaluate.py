"""python eval/evaluate.py RECIPE [--out DIR] [key=value ...], the same as `mulligan eval`."""

import sys

from mulligan.cli.main import app

if __name__ == "__main__":
    app(["eval", *sys.argv[1:]])
