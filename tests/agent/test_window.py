from pytest import approx

from agent_service.model.window import Window


def test_it_widens_a_little_with_the_number_of_streams():
    widths = [Window(range(streams)).seconds(0) for streams in (1, 24, 25, 50, 5000)]
    assert widths == approx([0.05, 0.05, 0.06, 0.07, 0.07])


def test_it_widens_further_only_while_turns_arrive_late():
    window = Window(range(500))
    window.note_arrival("a", sent=100, now=100)
    window.note_arrival("a", sent=101, now=101.2)
    assert window.seconds(101.2) == approx(0.07)

    window.note_arrival("a", sent=102, now=107)

    assert window.seconds(107) == approx(0.47)
    assert window.seconds(120) == approx(0.07, abs=0.001)


def test_clocks_that_differ_drift_or_start_anew_are_no_overload():
    window = Window(range(500))
    for now in range(0, 100_000, 100):
        window.note_arrival("behind", sent=now * 0.9999 - 5, now=now)
        window.note_arrival("ahead", sent=now + 5, now=now)
        window.note_arrival("rebooted", sent=now % 30_000, now=now)
        assert window.seconds(now) == approx(0.07)
