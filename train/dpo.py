"""accelerate launch train/dpo.py RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.dpo import main

if __name__ == "__main__":
    main()
