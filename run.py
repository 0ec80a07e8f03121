"""The `slicebeam` command, straight from a checkout: python run.py export job.yaml"""

from slicebeam.pipeline._cli import program

if __name__ == "__main__":
    program()
