"""Tensor parallelism, under mpirun. On a GPU the ranks share it, and sum through MPI."""

import json
import os
import re
import subprocess
import sys

import pytest
from seq2seq import prompts, tiny

BATCH = prompts(3, 70, 18)
SEARCHES = [
    {"num_beams": 1, "max_new_tokens": 12, **options}
    for options in [{}, {"num_beams": 4, "no_repeat_ngram_size": 2}, {"do_sample": True, "seed": 3}]
]


def mpirun(ranks, *command):
    environment = os.environ | {
        "SNUGRT_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    # Shared memory alone: nothing is gained by probing the network.
    transport = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    line = ["mpirun", "--oversubscribe", *transport, "-np", str(ranks), *map(str, command)]
    return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=120)


def run_script(ranks, folder, device, body):
    start = f"""
import json, os, snugrt
generator = snugrt.Generator({str(folder)!r}, {device!r}, precision="fp32")
batch, searches = {BATCH}, {SEARCHES}
"""
    return mpirun(ranks, sys.executable, "-c", start + body)


def compare_with_one_rank(folder, counts, device, tmp_path):
    """For each count of ranks, the largest share of the weights that one of them holds."""
    body = f"""
results = [generator.generate(batch, **options) for options in searches]
unseeded = generator.generate(batch, **searches[2] | dict(seed=None))
weights = sum(row.bytes for row in snugrt.memory(generator.device).rows if row.purpose == "weights")
with open(f"{tmp_path}/{{generator.rank}}.json", "w") as file:
    json.dump([results, unseeded, weights], file)
"""

    def reports_of(count):
        run = run_script(count, folder, device, body)
        assert run.returncode == 0, run.stdout + run.stderr
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(count)]

    ((expected, _, whole),) = reports_of(1)
    shares = []
    for reports in map(reports_of, counts):
        for results, unseeded, _ in reports:
            assert results == expected
            assert unseeded == reports[0][1]
        shares.append(max(weights for _, _, weights in reports) / whole)
    return shares


@pytest.mark.parametrize(("name", "ranks", "share"), [("flan", 4, 2 / 6), ("bart", 2, 1 / 2)])
def test_ranks_give_the_tokens_of_one_with_a_share_of_the_weights(
    name, ranks, share, device, tmp_path
):
    model, folder = tiny(name)
    sizes = {key: weight.numel() for key, weight in model.named_parameters()}
    unshared = sum(sizes[key] for key in sizes if re.search("norm|bias|positions", key))
    # Four ranks share six heads unevenly, and packing pads such small matrices by a few percent.
    most = 1.05 * share + unshared / sum(sizes.values())
    assert compare_with_one_rank(folder, [ranks], device, tmp_path)[0] < most


@pytest.mark.full_size
@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "google/flan-t5-base",
        "facebook/bart-large-cnn",
    ],
)
def test_ranks_give_the_tokens_of_one_for_pretrained_models(name, tmp_path):
    of_two, of_four = compare_with_one_rank(name, [2, 4], "cpu", tmp_path)
    assert of_two < 1 / 2 + 0.1
    assert of_four < 1 / 4 + 0.1


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("generator.rank and os.kill(os.getpid(), 9)", "signal 9"),
        ("assert generator.rank == 0", "another rank has closed"),
        ("batch[0][0] += generator.rank", "different requests"),
    ],
)
def test_a_rank_that_fails_ends_the_job(mishap, message):
    body = f"generator.generate(batch)\n{mishap}\ngenerator.generate(batch)"
    run = run_script(2, tiny("t5")[1], "cpu", body)
    assert run.returncode != 0
    assert message in run.stdout + run.stderr


def test_the_command_line_prints_once(cli):
    command = ["generate", tiny("t5")[1], "5 6 7", "--ids", "--device", "cpu"]
    run = mpirun(2, cli.path, *command)
    assert (run.returncode, run.stdout) == (0, cli(*command).stdout), run.stderr
