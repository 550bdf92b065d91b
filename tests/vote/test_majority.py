from raykb.vote.majority import majority


def test_most_votes_win_whatever_the_order():
    assert majority(["a", "b", "b", "c"]) == [("b", 0.5), ("a", 0.25), ("c", 0.25)]


def test_a_tie_goes_to_the_class_with_the_nearest_member():
    assert majority(["c", "z", "a", "a", "z"])[0] == ("z", 0.4)
