"""Runs seeds in a row until they have made enough steps."""

import time
from collections import Counter

import click

from tests.simulation.world import World


@click.command()
@click.option("--seed", default=0, help="The first seed.")
@click.option("--steps", default=5_000_000, help="Begin no more seeds after this many steps.")
def main(seed, steps):
    first, done, inputs, seen = seed, 0, 0, Counter()
    while done < steps:
        world = World(seed)
        try:
            world.run()
        except Exception:
            for now, id, input in world.trace:
                print(f"{now:.3f} {id}", " ".join(str(input).split())[:300])
            raise
        seed, done, inputs = seed + 1, done + world.steps, inputs + world.inputs
        seen += world.seen
        if seed % 100 == 0:
            print(f"{done:,} steps before seed {seed}", flush=True)
    for name, count in sorted(seen.items(), key=lambda item: item[0].lower()):
        print(f"{count:>10,}  {name}")
    print(
        f"Seeds {first} to {seed - 1}: {done:,} steps, {inputs:,} inputs to the rules, "
        f"no promise broken, {time.process_time():.0f} s of CPU."
    )


main()
