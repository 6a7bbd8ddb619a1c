"""accelerate launch -m mulligan.train.dpo RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.launch import launch


def main() -> None:
    launch("dpo")


if __name__ == "__main__":
    main()
