import tuner


def test_every_public_name_can_be_had():
    assert [getattr(tuner, name).__name__.rpartition(".")[2] for name in tuner.__all__] == tuner.__all__
