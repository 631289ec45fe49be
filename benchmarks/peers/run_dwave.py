"""Updates a second, and a trace of states, from dwave-samplers at a fixed temperature: IN.npz OUT.npz."""

import sys
import time

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler

given = np.load(sys.argv[1])
couplings, d = given["couplings"], len(given["couplings"])
edges = {(r, s): -couplings[r, s] for r, s in np.argwhere(np.triu(couplings)).tolist()}
model = dimod.BinaryQuadraticModel.from_ising(dict.fromkeys(range(d), 0.0), edges)


def run(chains, sweeps, seed, start=None):
    found = SimulatedAnnealingSampler().sample(
        model,
        num_reads=chains,
        beta_schedule_type="custom",
        beta_schedule=np.ones(sweeps),
        proposal_acceptance_criteria=str(given["rule"]),
        initial_states=None if start is None else (start, list(range(d))),
        seed=seed,
    )
    return found.record.sample[:, np.argsort(list(found.variables))]


rates, sweeps = [], 2_000_000 // d
for seed in range(3):
    begin = time.perf_counter()
    run(16, sweeps, seed)
    rates.append(16 * sweeps * d / (time.perf_counter() - begin))
trace = [run(128, 300, 3)]
for seed in range(4, 403):
    trace.append(run(128, 1, seed, trace[-1]))
np.savez(sys.argv[2], rate=max(rates), trace=np.array(trace))
