"""Build a dataset from Python, and see what blind retrying scores. Usage: python examples/python_api.py DIR"""

import sys

from mulligan import Run

run = Run("smoke", out=sys.argv[1], overrides=["generate.student_samples=0"])
run.generate()
run.score()
print("SFT rows:", run.build()["sft_rows"])
for name, metrics in run.evaluate(["reference", "retry"]).items():
    print(f"{name}: Pass@1 {metrics['pass_at_1']['value']:.2f}")
