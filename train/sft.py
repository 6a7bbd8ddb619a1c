"""accelerate launch train/sft.py RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.sft import main

if __name__ == "__main__":
    main()
