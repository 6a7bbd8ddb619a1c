"""accelerate launch train/grpo.py RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.grpo import main

if __name__ == "__main__":
    main()
