from types import SimpleNamespace

from raykb.pipelines.chunks import Size, write_in_chunks


def test_a_written_chunk_does_not_wait_for_the_next_news():
    passed = []

    def parts():
        yield "news", Size(1)
        for number in range(5):
            passed.append(number)
            yield None

    def start_writing(chunk):
        return SimpleNamespace(is_ready=lambda: len(passed) >= 2, get=lambda: "written")

    written = write_in_chunks(parts(), start_writing, seconds=0, at_once=4)
    assert (next(written), passed) == ((["news"], "written"), [0, 1])
