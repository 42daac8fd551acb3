"""Downloaded models against ONNX Runtime: make test-models"""

import json
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import anabranch as ab
from benchmarks import downloads
from benchmarks.models import COMPARISONS, REAL, magika_feed, minilm_feed, silero_feed
from tests.onnx.conformance import assert_same
from tests.onnx.helpers import assert_matches, judge, load, normal

pytestmark = pytest.mark.models
ROOT = Path(__file__).parents[2]


def piper_feed(phonemes, noise=0.0):
    table = json.loads(downloads.piper(".json").read_text("utf-8"))["phoneme_id_map"]
    ids = [table[symbol][0] for symbol in "^_" + "_".join(phonemes) + "_$"]
    scales = np.float32([noise, 1, noise])
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


SENTENCE = "ðə ɹˈɪvɚ lˈiːvz ænd kˈʌmz bˈæk ɐɡˈɛn."  # noqa: RUF001


def test_silero(processors):
    feeds = (silero_feed(batch, rate) for batch in (1, 3) for rate in (16_000, 8000))
    assert_matches(downloads.silero(), *feeds, processors=processors)


def test_minilm(processors):
    padded = minilm_feed(3, 17)
    padded["attention_mask"][1, 9:] = 0
    feeds = (minilm_feed(1, 128), padded, minilm_feed(1, 1))
    assert_matches(downloads.minilm(), *feeds, processors=processors)


def test_magika(processors):
    assert_matches(downloads.magika(), *map(magika_feed, (1, 2, 5)), processors=processors)


def test_a_speech_synthesiser_with_its_noise_turned_off(processors):
    feeds = (piper_feed(SENTENCE), piper_feed(SENTENCE[:9]))
    assert_matches(downloads.piper(), *feeds, processors=processors, tolerance=2e-3)


@pytest.mark.parametrize("name", REAL)
def test_a_real_model_needs_only_table_ops_and_so_can_be_saved(name, tmp_path):
    path, feed = (make() for make in REAL[name])
    ab.onnx.load(path).save(tmp_path / "model.abp")
    results = ab.load(tmp_path / "model.abp").run_sync(**feed)
    assert_same(results, judge(path).run(None, feed), 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["loop", "silero_clip", "network"])
def test_both_sides_of_a_benchmark_agree(name):
    both = COMPARISONS[name]()
    assert_same(both.ours(), both.theirs(), 1e-3, 1e-4)


def test_the_demo_finds_two_sentences_between_silences(tmp_path):
    rate = 22_050
    speech = judge(downloads.piper()).run(None, piper_feed(SENTENCE))[0].ravel()
    silence = np.zeros(rate)
    sound = np.concatenate([silence, speech, silence, speech])
    with wave.open(str(tmp_path / "two.wav"), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())
    command = [
        sys.executable,
        ROOT / "demos/voice_activity.py",
        downloads.silero(),
        tmp_path / "two.wav",
    ]
    times = list(map(float, re.findall(r"\d+\.\d+", subprocess.check_output(command, text=True))))
    length = len(speech) / rate
    np.testing.assert_allclose(times, [1, 1 + length, 2 + length, 2 + 2 * length], atol=0.35)


def test_kokoro_on_either_side_of_its_spectrogram(processors):
    """Its phases hang on the signs of rounding errors, so the second half is given the judge's."""
    proto = onnx.load(downloads.kokoro())
    (stft,) = (node for node in proto.graph.node if node.op_type == "STFT")
    name = proto.graph.output.add(name=stft.output[0]).name
    feed = {"input_ids": np.arange(50, 62)[None], "style": normal(1, 256) / 10}
    feed["speed"] = np.float32([1])
    sound, spectra = judge(proto).run(None, feed)
    proto.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [1, "T", 11, 2]))
    stft.output[0] = proto.graph.output[1].name = "own"
    program = load(proto, processors)
    assert not program.code.kernels
    ours = program.run_sync(**feed, **{name: spectra})
    assert_same(ours[0], sound, 0, 1e-3 * abs(sound).max())
    assert_same(ours[1], spectra, 0, 2e-2)
    assert np.isfinite(program.run_sync(**feed, **{name: ours[1]})[0]).all()
