"""python data_gen/build.py RECIPE [--out DIR] [key=value ...], the same as `mulligan build`."""

import sys

from mulligan.cli.main import app

if __name__ == "__main__":
    app(["build", *sys.argv[1:]])
