"""accelerate launch -m mulligan.train.sft RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.rank import run_rank


def main() -> None:
    run_rank("sft")


if __name__ == "__main__":
    main()
