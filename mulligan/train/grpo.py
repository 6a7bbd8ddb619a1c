"""accelerate launch -m mulligan.train.grpo RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.rank import run_rank


def main() -> None:
    run_rank("grpo")


if __name__ == "__main__":
    main()
