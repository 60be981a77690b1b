"""Requests come and go, within the memory that there is."""

import gc
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from seq2seq import prompts, tiny

import snugrt

ROW_BYTES = 3 * 2 * 6 * 64 * 4  # A token's keys and values in the three layers of "flan".
MIB = 1 << 20


def lasting(count):
    return {"min_new_tokens": count, "max_new_tokens": count}


def held(device, purpose):
    return sum(row.bytes for row in snugrt.memory(device).rows if row.purpose == purpose)


@pytest.fixture
def generator(device):
    gc.collect()
    with snugrt.Generator(tiny("flan")[1], device, precision="fp32") as opened:
        yield opened
    snugrt.set_budget(None, device)


def leave_room(device, room):
    snugrt.trim(device)
    budget = snugrt.memory(device).used_bytes + room
    snugrt.set_budget(budget, device)
    snugrt.reset_peak(device)
    return budget


def test_a_request_overtakes_one_in_flight_which_streams_and_can_be_cancelled(generator, device):
    first, second = prompts(9, 30)
    expected = generator.generate([first, second], **lasting(10))
    slow = generator.submit(first, **lasting(20_000))
    stream = iter(slow)
    assert [next(stream) for _ in range(10)] == expected[0]
    assert generator.generate(second, **lasting(10)) == expected[1]
    assert not slow.done()
    assert 0 < held(device, "KV pages") < 20_000 * ROW_BYTES / 2

    slow.cancel()
    assert slow.reason == "cancelled"
    assert list(stream) == slow.tokens[10:]
    assert held(device, "KV pages") == 0


def test_dropping_a_request_cancels_it(generator, device):
    (prompt,) = prompts(5)
    next(iter(generator.submit(prompt, **lasting(20_000))))
    generator.generate(prompt)
    assert held(device, "KV pages") == 0


def test_threads_with_random_requests_get_what_they_would_alone(generator):
    def request(seed):
        pick = random.Random(seed)
        (prompt,) = prompts(pick.randint(1, 90), seed=seed)
        search = pick.choice([{}, {"num_beams": 3}, {"do_sample": True, "seed": seed}])
        options = {
            "max_new_tokens": pick.randint(1, 30),
            "no_repeat_ngram_size": pick.randint(0, 2),
        }
        return generator.generate(prompt, **search, **options)

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(request, range(48)))
    assert together == list(map(request, range(48)))


def test_requests_queue_for_memory(generator, device):
    batch = prompts(*100 * [100])
    expected = generator.generate(batch, **lasting(8))
    room = 32 * MIB
    assert room < 100 * 100 * ROW_BYTES / 2
    budget = leave_room(device, room)
    assert generator.generate(batch, **lasting(8)) == expected
    assert budget - room / 2 < snugrt.memory(device).peak_bytes <= budget


def test_requests_resume_when_their_memory_was_taken(generator, device):
    batch = prompts(*8 * [4])
    options = {"do_sample": True, "seed": 0, **lasting(600)}
    expected = generator.generate(batch, **options)
    budget = leave_room(device, 8 * 604 * ROW_BYTES + 24 * MIB)
    generations = [generator.submit(prompt, **options) for prompt in batch]
    next(iter(generations[-1]))
    snugrt.set_budget(budget - 36 * MIB, device)
    assert [generation.tokens for generation in generations] == expected


def test_beams_share_their_past(generator, device):
    (prompt,) = prompts(1000)
    snugrt.trim(device)
    before = snugrt.memory(device).used_bytes
    snugrt.reset_peak(device)
    generator.generate(prompt, num_beams=16, **lasting(300))
    assert snugrt.memory(device).peak_bytes - before < 16 * 300 * ROW_BYTES + 1000 * ROW_BYTES


def test_a_request_that_can_never_fit_is_refused_and_the_others_go_on(generator, device):
    short, long = prompts(5, 5000)
    leave_room(device, 32 * MIB)
    running = generator.submit(short, **lasting(300))
    figures = r"5000 tokens.* needs 4\d\.\d MiB of KV pages.*budget.*weights take"
    with pytest.raises(snugrt.OutOfBudget, match=figures):
        generator.submit(long)
    assert len(running.tokens) == 300


def test_a_refusal_at_load_quotes_all_the_weights(device):
    gc.collect()
    snugrt.trim(device)
    before, others = snugrt.memory(device).used_bytes, held(device, "weights")
    with snugrt.Generator(tiny("flan")[1], device):
        weights = held(device, "weights") - others
    snugrt.set_budget(before + weights * 3 // 4, device)
    snugrt.reset_peak(device)
    try:
        with pytest.raises(snugrt.OutOfBudget, match=rf"\({weights} bytes\).*for weights"):
            snugrt.Generator(tiny("flan")[1], device)
        assert snugrt.memory(device).peak_bytes == before
    finally:
        snugrt.set_budget(None, device)


def test_streamed_weights_give_the_same_tokens(generator, device):
    batch, options = prompts(5, 40), {"precision": "fp32", "resident_weight_bytes": 600_000}
    with snugrt.Generator(tiny("flan")[1], device, **options) as streamed:
        assert streamed.generate(batch, **lasting(8)) == generator.generate(batch, **lasting(8))


def test_a_length_of_none_is_no_limit_of_its_own(generator):
    unset = {"max_length": None, "min_length": None}
    assert len(generator.generate([5, 6], **unset, **lasting(30))) == 30
    assert generator.generate([5, 6], **unset, max_new_tokens=None) == generator.generate([5, 6])


def test_cancelling_stops_the_encoder_half_way():
    with snugrt.Generator(tiny("flan")[1], "cpu") as generator:
        expected = generator.generate([5, 6])
        long = generator.submit(prompts(6000)[0])
        while held("cpu", "KV pages") == 0:
            time.sleep(0.001)
        long.cancel()
        assert (long.reason, long.tokens) == ("cancelled", [])  # A whole step would give a token.
        assert generator.generate([5, 6]) == expected


def test_idle_pages_of_the_cache_do_not_count_as_scratch(generator, device):
    snugrt.trim(device)
    generator.generate(prompts(1000), max_new_tokens=2)
    assert held(device, "idle") >= 1000 * ROW_BYTES


def test_memory_goes_back_after_a_large_batch_and_on_closing(generator, device):
    snugrt.trim(device)
    idle = snugrt.memory(device).used_bytes
    snugrt.reset_peak(device)
    generator.generate(prompts(*200 * [100]), max_new_tokens=2)
    assert snugrt.memory(device).peak_bytes > idle + 200 * 100 * ROW_BYTES
    assert snugrt.memory(device).used_bytes == idle

    running = generator.submit([5], **lasting(20_000))
    generator.close()
    assert snugrt.memory(device).used_bytes < idle
    for use in (running.result, lambda: generator.submit([5])):
        with pytest.raises(snugrt.Error, match="closed"):
            use()
