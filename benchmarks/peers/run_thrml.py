"""Updates a second, and a trace of states, from thrml's compiled block Gibbs sampler: IN.npz OUT.npz."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from thrml import Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram, hinton_init

given = np.load(sys.argv[1])
couplings, colours, d = given["couplings"], given["colours"], len(given["couplings"])
nodes, (r, s) = [SpinNode() for _ in range(d)], np.nonzero(np.triu(couplings))
edges = [(nodes[a], nodes[b]) for a, b in zip(r, s)]
model = IsingEBM(nodes, edges, jnp.zeros(d), jnp.array(couplings[r, s]), jnp.array(1.0))
blocks = [Block([nodes[j] for j in np.flatnonzero(colours == colour)]) for colour in np.unique(colours)]
program = IsingSamplingProgram(model, blocks, clamped_blocks=[])


def compiled(chains, sweeps, kept):
    schedule = SamplingSchedule(n_warmup=sweeps, n_samples=kept, steps_per_sample=1)
    start = hinton_init(jax.random.key(0), model, blocks, (chains,))
    keys = jax.random.split(jax.random.key(1), chains)
    run = jax.jit(
        jax.vmap(lambda key, state: sample_states(key, program, schedule, state, [], [Block(nodes)]))
    )
    return lambda: np.asarray(run(keys, start)[0])


rates = []
for chains in (16, 128, 1024):  # the best of these counts
    sweeps = max(20_000_000 // (chains * d), 20)
    run = compiled(chains, sweeps, 1)
    for _ in range(3):  # the first call compiles
        begin = time.perf_counter()
        run()
        rates.append(chains * sweeps * d / (time.perf_counter() - begin))
np.savez(sys.argv[2], rate=max(rates), trace=2 * compiled(128, 300, 400)().swapaxes(0, 1).astype(np.int8) - 1)
