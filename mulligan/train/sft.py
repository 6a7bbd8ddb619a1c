"""accelerate launch -m mulligan.train.sft RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.launch import launch


def main() -> None:
    launch("sft")


if __name__ == "__main__":
    main()
