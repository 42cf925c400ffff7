import numpy as np
import pytest

import recordkit as rk
from recordkit import media
from tests.conversion.helpers import make_files, write_lines
from tests.media.files import sound, tone

NOISY = tone(4) + np.random.default_rng(0).normal(0, 0.05, 64000).astype(np.float32)


def decoded(files, **options):
    return media.decode_audio(rk.LoDTensor.from_list(files, "bytes"), **options)


@pytest.mark.parametrize(
    ("format", "subtype", "tolerance"),
    [
        ("WAV", "PCM_16", 1e-4),
        ("WAV", "FLOAT", 1e-9),
        ("FLAC", "PCM_24", 1e-6),
        ("OGG", "VORBIS", 0.02),
        ("OGG", "OPUS", 0.02),
        ("MP3", None, 0.03),
    ],
)
def test_each_format_gives_its_samples(format, subtype, tolerance):
    waves = decoded([sound(tone(seconds), format, subtype=subtype) for seconds in (1, 0.5)])
    assert (waves.type, waves.lengths.tolist()) == ("float32[*]", [16000, 8000])
    assert np.abs(waves[0] - tone()).mean() < tolerance


def test_channels_are_averaged_and_resampling_is_antialiased():
    stereo = np.stack([tone(rate=44100), tone(rate=44100, pitch=12000)], axis=1)
    (wave,) = decoded([sound(stereo, rate=44100)], rate=16000)
    assert len(wave) == 16000 and np.abs(wave - tone() / 2)[200:-200].max() < 1e-3


def test_different_rates_are_kept_with_a_warning():
    with pytest.warns(rk.RecordKitWarning, match="8000 and 16000 samples a second"):
        assert decoded([sound(tone()), sound(tone(rate=8000), rate=8000)]).lengths.tolist() == [16000, 8000]


def test_unusual_but_whole_files_decode():
    wav = sound(tone())
    piped = wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]
    assert decoded([piped, sound(tone(0))], rate=8000).lengths.tolist() == [8000, 0]
    assert decoded([]).tolist() == []


def without_first_frame(mp3):
    return mp3[mp3.index(mp3[:2], 100) :]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((sound(NOISY, format)[:9000], "broken|length") for format in ("WAV", "FLAC", "OGG", "MP3", "AIFF", "NIST")),
        (sound(NOISY)[:40] + bytes(4) + sound(NOISY)[44:], "never finished"),
        (without_first_frame(sound(NOISY, "MP3")), "does not state its length"),
        (sound(NOISY, rate=1), "1,024,000,000 samples, and the limit"),
        *((sound(NOISY, format) * 2, "joined end to end") for format in ("OGG", "MP3")),
        (b"RIFF....WAVE", "broken"),
        (b"text", "starts with b'text'"),
    ],
    ids=range(13),
)
def test_a_broken_sound_is_named_by_file_and_record(tmp_path, content, cause):
    rk.convert([{"audio": sound(tone())}, {"audio": content}], tmp_path / "a.rio")
    with pytest.raises(rk.RecordKitError, match=rf"a\.rio, record 1, field 'audio': .*(?:{cause})"):
        media.decode_audio(rk.open(tmp_path / "a.rio").take([1, 0])["audio"], 16000)


def test_a_manifest_becomes_padded_waveforms_batched_by_duration(tmp_path):
    durations = (np.random.default_rng(0).integers(1, 40, 60) / 100).tolist()
    make_files(tmp_path, {f"clips/{n}.flac": sound(tone(each), "FLAC") for n, each in enumerate(durations)})
    rows = [{"audio_filepath": f"clips/{n}.flac", "text": str(n), "duration": each} for n, each in enumerate(durations)]
    rk.convert(write_lines(tmp_path / "manifest.json", rows), tmp_path / "a.rio", load="audio_filepath")
    seen = []
    for batch in rk.open(tmp_path / "a.rio").stream(max_tokens=1.5, length_of="duration", by_length=True, shuffle=True):
        waves = media.decode_audio(batch["audio_filepath_bytes"], rate=8000)
        assert waves.to_padded().shape == waves.mask().shape and waves.mask().size <= 1.5 * 8000
        assert waves.mask().sum(axis=1).tolist() == np.round(batch["duration"].data * 8000).tolist()
        seen += map(int, batch["text"])
    assert sorted(seen) == list(range(60))
