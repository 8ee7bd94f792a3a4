"""`python -m bench_lib` is the `dlbench` command."""

from .cli import main

if __name__ == "__main__":
    main()
