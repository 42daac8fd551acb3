"""Find the speech in a WAV file with Silero VAD.

    python demos/voice_activity.py silero_vad.onnx recording.wav

One jit loop awaits chunks of sound, calls the model and yields each segment as soon as it ends.
The model is `silero_vad/data/silero_vad.onnx` in the silero-vad wheel:

    pip download --no-deps silero-vad
"""

import argparse
import wave

import numpy as np
import trio

import anabranch as ab

#: Speech starts above the first probability, and may end below the second.
STARTS, ENDS = 0.5, 0.35
SHORTEST_PAUSE, SHORTEST_SPEECH = 0.2, 0.1  # Seconds.


class Recording:
    """A WAV file as mono chunks of 32 ms, at a rate that the model knows."""

    def __init__(self, file: wave.Wave_read) -> None:
        if file.getsampwidth() != 2:
            raise wave.Error("only 16-bit samples are supported")
        self.file = file
        self.rate = 8000 if file.getframerate() == 8000 else 16_000
        self.chunk = self.rate * 32 // 1000
        self._chunks_read = 0

    async def next(self) -> np.ndarray | None:
        """The next chunk, the last one padded with silence, and then None."""
        self._chunks_read += 1
        end = self._chunks_read * self.chunk * self.file.getframerate() // self.rate
        frames = end - self.file.tell()
        data = await trio.to_thread.run_sync(self.file.readframes, frames)
        channels = self.file.getnchannels()
        if not (read := len(data) // (2 * channels)):
            return None
        mono = np.frombuffer(data, "<i2", read * channels).reshape(read, channels).mean(axis=1)
        places = np.arange(self.chunk) * frames / self.chunk
        return (np.interp(places, np.arange(read), mono, right=0) / 32768).astype(np.float32)


def detector(vad: ab.Program):
    @ab.jit
    async def segments(recording, rate, size):
        """Yield (start, end) in seconds for each stretch of speech."""
        state = np.zeros((2, 1, 128), np.float32)
        # The model wants the last eighth of the chunk before in front of each chunk.
        context = np.zeros(size // 8, np.float32)
        chunks, start, end, speaking = 0, 0.0, 0.0, False
        while (chunk := await recording.next()) is not None:
            window = np.concatenate((context, chunk))
            probability, state = await vad(input=window[None], state=state, sr=rate)
            context = chunk[-(size // 8) :]
            chunks += 1
            now = chunks * size / rate
            if probability[0, 0] >= (ENDS if speaking else STARTS):
                if not speaking:
                    start, speaking = now - size / rate, True
                end = now
            elif speaking and now - end >= SHORTEST_PAUSE:
                speaking = False
                if end - start >= SHORTEST_SPEECH:
                    yield start, end
        if speaking and end - start >= SHORTEST_SPEECH:
            yield start, end

    return segments


async def report(segments, recording: Recording) -> None:
    async with segments.iterate(recording, recording.rate, recording.chunk) as found:
        async for start, end in found:
            print(f"speech from {start:.2f} s to {end:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the speech in a WAV file.")
    parser.add_argument("model", help="the path of silero_vad.onnx")
    parser.add_argument("wav", help="a 16-bit WAV file")
    arguments = parser.parse_args()
    try:
        segments = detector(ab.onnx.load(arguments.model))
        with wave.open(arguments.wav) as file:
            trio.run(report, segments, Recording(file))
    except (OSError, EOFError, wave.Error, ab.Error) as error:
        parser.exit(1, f"{parser.prog}: {str(error) or 'the WAV file is cut short'}\n")


if __name__ == "__main__":
    main()
