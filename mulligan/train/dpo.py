"""accelerate launch -m mulligan.train.dpo RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.rank import run_rank


def main() -> None:
    run_rank("dpo")


if __name__ == "__main__":
    main()
