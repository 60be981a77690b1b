"""The engine cache, and engines saved for one device and loaded on another."""

import os

import numpy as np
import pytest
from stack import Stack, cache_entries, finish, in_new_process, start

import snugrt

RUN = """
path, device, cache = sys.argv[1:]
engine = snugrt.compile(open(path, "rb").read(), device, cache_dir=cache)
report(hit=engine.cache_hit, y=engine.run({"x": np.ones((2, 64), np.float32)})["y"].tolist())
"""


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def on_ones(engine):
    return engine.run({"x": np.ones((2, 64), np.float32)})["y"].tolist()


def test_a_changed_weight_reuses_the_program_and_changes_the_output(stack, cache, device):
    assert not snugrt.compile(stack.path, device, cache_dir=cache).cache_hit
    then = stack.path.stat()
    stack.weights["w1"] *= -1
    stack.save()
    os.utime(stack.path, ns=(then.st_atime_ns, then.st_mtime_ns))
    engine = snugrt.compile(stack.path, device, cache_dir=cache)
    assert engine.cache_hit
    stack.check(engine)
    [entry] = cache_entries(cache)
    assert stack.weights["w0"].tobytes() not in entry.read_bytes()


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (("4", "5"), {}, "no entry"),
        (("float", "double"), {}, "no entry"),
        (("0.1", "0.2"), {}, "no entry"),
        (("{2}", "{3}"), {}, "no entry"),
        (("", ""), {"precision": "fp32"}, "precision"),
        (("", ""), {"shapes": {"x": (9, 4)}}, "shapes"),
        (("", ""), {"fusion": False}, "options"),
        (("", ""), {"target": "sm_86"}, "for cpu"),
    ],
)
def test_different_programs_never_share_an_entry(change, options, reason, write_model, cache):
    graph = """g (float[n, 4] x) => (float[n, 4] y) <float scale = {2}> {
        leaky = LeakyRelu<alpha = 0.1>(x)  y = Mul(leaky, scale)
    }"""
    snugrt.compile(write_model(graph), "cpu", cache_dir=cache)
    path = write_model(graph.replace(*change))
    device = "auto" if "target" in options else "cpu"
    assert reason in snugrt.compile(path, device, cache_dir=cache, **options).cache_miss_reason
    assert snugrt.compile(path, device, cache_dir=cache, **options).cache_hit


def test_eight_processes_share_an_empty_cache_and_a_ninth_compiles_nothing(stack, cache, device):
    expected = on_ones(snugrt.compile(stack.path, device, cache=False))
    for process in [start(RUN, stack.path, device, cache) for _ in range(8)]:
        assert finish(process)["y"] == expected
    moved = stack.path.rename(stack.path.with_name("moved.onnx"))
    assert in_new_process(RUN, moved, device, cache) == {"hit": True, "y": expected}
    assert len(list(cache.glob("engines/*/*"))) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 4]) + data[-8:],
    ],
    ids=["empty", "cut", "flipped"],
)
def test_a_damaged_entry_is_rebuilt(damage, stack, cache):
    snugrt.compile(stack.path, "cpu", cache_dir=cache)
    [entry] = cache_entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    engine = snugrt.compile(stack.path, "cpu", cache_dir=cache)
    assert "damaged" in engine.cache_miss_reason
    stack.check(engine)
    assert snugrt.compile(stack.path, "cpu", cache_dir=cache).cache_hit


def test_a_folder_that_cannot_be_written_does_not_stop_the_run(stack, device):
    stack.check(snugrt.compile(stack.path, device, cache_dir=stack.path / "not-a-folder"))


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_killed_writer_leaves_no_bad_entry(killed, stack, cache):
    # Past the limit a write fails, and raises a signal that Python ignores unless told otherwise.
    limit = f"""
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
"""
    process = start(limit + RUN, stack.path, "cpu", cache)
    process.communicate()
    assert (process.returncode < 0) if killed else (process.returncode == 0)
    assert len(list(cache.glob("engines/*/*.part"))) == killed
    assert not cache_entries(cache)
    stack.check(snugrt.compile(stack.path, "cpu", cache_dir=cache))


def test_the_cache_keeps_to_its_limit_and_to_its_own_files(stack, cache, monkeypatch):
    def compile_for(rows):
        return snugrt.compile(stack.path, "cpu", cache_dir=cache, shapes={"x": (rows, 64)})

    compile_for(1)
    size = cache_entries(cache)[0].stat().st_size
    mine = cache / "engines" / "mine.snug"
    mine.write_bytes(bytes(10 * size))
    monkeypatch.setenv("SNUGRT_CACHE_LIMIT", str(int(3.5 * size)))
    for rows in range(2, 8):
        assert compile_for(1).cache_hit, "the entry in use was pruned"
        compile_for(rows)
    assert len(cache_entries(cache)) == 3
    assert mine.exists()


def test_a_saved_engine_gives_the_same_bits_in_a_new_process(stack, device, tmp_path):
    engine = snugrt.compile(stack.path, device)
    engine.save(tmp_path / "stack.snug")
    script = RUN.replace('compile(open(path, "rb").read()', "load(path")
    loaded = in_new_process(script, tmp_path / "stack.snug", device, tmp_path / "empty")
    assert loaded == {"hit": True, "y": on_ones(engine)}


def test_an_engine_for_another_gpu_is_compiled_again(stack, cache, device, tmp_path):
    target = "sm_80" if snugrt.compile(stack.path, device).target != "sm_80" else "sm_86"
    snugrt.compile(stack.path, target=target).save(tmp_path / "other.snug")
    engine = snugrt.load(tmp_path / "other.snug", device, cache_dir=cache)
    assert target in engine.cache_miss_reason
    assert engine.target in engine.cache_miss_reason
    stack.check(engine)
    assert snugrt.load(tmp_path / "other.snug", device, cache_dir=cache).cache_hit


def test_an_engine_can_be_saved_over_its_own_file(stack, tmp_path):
    path = tmp_path / "stack.snug"
    snugrt.compile(stack.path, "cpu").save(path)
    engine = snugrt.load(path, "cpu")
    for _ in range(2):
        engine.save(path)
    stack.check(snugrt.load(path, "cpu"))


def test_saving_keeps_a_private_file_private_and_never_replaces_a_pipe(stack, tmp_path):
    engine = snugrt.compile(stack.path, "cpu")
    private, pipe = tmp_path / "private.snug", tmp_path / "pipe"
    private.touch(0o600)
    engine.save(private)
    assert private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with pytest.raises(snugrt.Error, match="not a regular file"):
        engine.save(pipe)
    assert pipe.is_fifo()


def test_saving_writes_through_a_link(stack, tmp_path):
    target, link = tmp_path / "v1.snug", tmp_path / "latest.snug"
    target.touch()
    link.symlink_to(target)
    snugrt.compile(stack.path, "cpu").save(link)
    assert link.is_symlink()
    stack.check(snugrt.load(target, "cpu"))


def test_a_malformed_cache_limit_is_named(stack, cache, monkeypatch):
    monkeypatch.setenv("SNUGRT_CACHE_LIMIT", "lots")
    with pytest.raises(snugrt.Error, match="SNUGRT_CACHE_LIMIT: 'lots'"):
        snugrt.compile(stack.path, "cpu", cache_dir=cache)


def test_a_tuned_entry_serves_requests_for_no_more_tuning(stack, cache, device):
    def hits(seconds):
        return snugrt.compile(stack.path, device, cache_dir=cache, tuning_seconds=seconds).cache_hit

    assert [hits(seconds) for seconds in (0, 0.2, 0.2, 0)] == [False, device == "cpu", True, True]
