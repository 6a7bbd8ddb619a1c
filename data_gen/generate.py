"""python data_gen/generate.py RECIPE [--out DIR] [key=value ...], the same as `mulligan generate`."""

import sys

from mulligan.cli.main import app

if __name__ == "__main__":
    app(["generate", *sys.argv[1:]])
