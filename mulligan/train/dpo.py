"""Trains DPO on one rank. Start it as: accelerate launch -m mulligan.train.dpo RECIPE [--out DIR] [key=value ...]"""

from mulligan.train.rank import run_rank

if __name__ == "__main__":
    run_rank("dpo")
